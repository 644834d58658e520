# The operator's image, which also runs the mover Jobs. None is published: build it from images/operator.
image:
  repository: shardwright/operator
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent

# The default for a ShardedCluster's spec.postgres.image. Build it from images/postgres.
postgresImage:
  repository: shardwright/postgres
  tag: "" # the chart's appVersion

# For the operator's own pods, as in [{name: registry-login}].
imagePullSecrets: []

# Manage this namespace only, with no cluster-wide rights. Empty means all namespaces.
watchNamespace: ""

# 1 or 2. Replicas share a Lease: one works, and the other waits to take over.
replicas: 1

crds:
  # Install and upgrade the CRDs with the release. Uninstalling keeps them.
  install: true

metrics:
  # A Service, RELEASE-metrics, for /metrics on port 8080.
  service:
    enabled: true
    annotations: {}
    labels: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# By default, replicas prefer different nodes.
affinity: {}
priorityClassName: ""
