{{- define "shardwright.name" -}}
{{- $name := ternary .Release.Name (printf "%s-shardwright" .Release.Name) (contains "shardwright" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "shardwright.selector" -}}
app.kubernetes.io/name: shardwright
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "shardwright.labels" -}}
{{ include "shardwright.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "shardwright.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "shardwright.postgresImage" -}}
{{ .Values.postgresImage.repository }}:{{ .Values.postgresImage.tag | default .Chart.AppVersion }}
{{- end }}
