{{- $service := .Values.metrics.service -}}
{{- if $service.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardwright.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "shardwright.labels" . | fromYaml) ($service.labels | default dict) | toYaml | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "shardwright.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: http}
{{- end }}
