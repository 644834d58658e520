# Generated from charts/shardwright by `make generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardwright
  namespace: "shardwright-system"
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardedclusters.shardwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: shardwright.dev
  scope: Namespaced
  names:
    kind: ShardedCluster
    listKind: ShardedClusterList
    plural: shardedclusters
    singular: shardedcluster
    shortNames:
    - shc
    categories:
    - shardwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.placement.shards
        statusReplicasPath: .status.shardCount
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Shards
      type: integer
      jsonPath: .spec.placement.shards
    - name: Buckets
      type: integer
      jsonPath: .spec.logicalShards
    - name: Available
      type: string
      jsonPath: .status.conditions[?(@.type=="Available")].status
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: To-Move
      type: integer
      jsonPath: .status.plan.buckets
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Way-Back
      type: string
      jsonPath: .status.wayBack.until
      priority: 1
    - name: Schema
      type: string
      jsonPath: .status.schema.applied
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A sharded PostgreSQL database that is resharded online.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              logicalShards:
                default: 64
                description: 'Number of buckets: the units that move, and so the most shards the cluster can have.
                  It cannot be changed.'
                maximum: 4096
                minimum: 1
                type: integer
                x-kubernetes-validations:
                - message: 'logicalShards cannot be reduced, because buckets never merge: put the old value back,
                    and lower placement.shards to use fewer servers'
                  rule: self >= oldSelf
                - message: 'logicalShards cannot be raised, because buckets cannot be split: put the old value back,
                    and raise placement.shards to use more servers'
                  rule: self <= oldSelf
              key:
                properties:
                  column:
                    description: Column that holds the key in every sharded table, such as tenant_id.
                    maxLength: 63
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: 'PostgreSQL''s names have at most 63 bytes: give the column''s name as the tables
                        have it'
                      rule: size(bytes(self)) <= 63
                  type:
                    default: bigint
                    description: Type of the key. bigint stands for integers of any width.
                    enum:
                    - bigint
                    - uuid
                    - text
                    type: string
                  strategy:
                    default: hash
                    description: How a key is given its bucket. hash is PostgreSQL's own partition hash.
                    type: string
                    enum:
                    - hash
                required:
                - column
                type: object
                description: The shard key. It cannot be changed.
                x-kubernetes-validations:
                - message: 'key cannot be changed, because it decides where every row lives: put the old values
                    back, or create another ShardedCluster and load the data into it'
                  rule: self == oldSelf
              placement:
                properties:
                  shards:
                    description: Number of physical shards, at most logicalShards. Change it, or use kubectl scale,
                      to reshard.
                    maximum: 256
                    minimum: 1
                    type: integer
                  algorithm:
                    default: balanced
                    description: How buckets are given their shards. balanced moves the fewest buckets that even
                      out the counts.
                    type: string
                    enum:
                    - balanced
                required:
                - shards
                type: object
                description: How buckets are spread over physical shards.
              schema:
                properties:
                  migrations:
                    description: SQL files, written as for one ordinary database and applied in name order to every
                      bucket.
                    items:
                      properties:
                        configMap:
                          description: ConfigMap in the same namespace whose *.sql keys are migrations.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - configMap
                      type: object
                    maxItems: 64
                    type: array
                type: object
                default: {}
                description: The application's tables.
              postgres:
                properties:
                  instances:
                    default: 2
                    description: Pods per shard, the primary included. Above 1, replication is synchronous and failover
                      automatic.
                    maximum: 9
                    minimum: 1
                    type: integer
                  image:
                    maxLength: 512
                    pattern: ^\S+$
                    type: string
                    description: Image with PostgreSQL 15 to 18 and Patroni 4. Without it, the operator's default.
                      A change replaces the pods one at a time, and must keep PostgreSQL's major version.
                  imagePullSecrets:
                    description: Secrets for pulling the images of the PostgreSQL and mover pods.
                    items:
                      properties:
                        name:
                          description: Name of a Secret in the same namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  resources:
                    properties:
                      requests:
                        properties:
                          cpu:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Cores, such as 2 or 500m.
                          memory:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Memory, such as 4Gi.
                          ephemeral-storage:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Local scratch space, such as 1Gi.
                        type: object
                        description: What each pod is guaranteed.
                      limits:
                        properties:
                          cpu:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Cores, such as 2 or 500m.
                          memory:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Memory, such as 4Gi.
                          ephemeral-storage:
                            maxLength: 24
                            minimum: 0
                            pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                            x-kubernetes-int-or-string: true
                            description: Local scratch space, such as 1Gi.
                        type: object
                        description: The most that each pod may use.
                    type: object
                    default: {}
                    description: CPU and memory of each PostgreSQL pod. A change replaces the pods one at a time.
                    x-kubernetes-validations:
                    - message: 'a request is above its limit: lower the request or raise the limit'
                      rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.cpu) || !has(self.limits.cpu)
                        || !quantity(string(self.requests.cpu)).isGreaterThan(quantity(string(self.limits.cpu)))'
                    - message: 'a request is above its limit: lower the request or raise the limit'
                      rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.memory) || !has(self.limits.memory)
                        || !quantity(string(self.requests.memory)).isGreaterThan(quantity(string(self.limits.memory)))'
                    - message: 'a request is above its limit: lower the request or raise the limit'
                      rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.ephemeral__dash__storage)
                        || !has(self.limits.ephemeral__dash__storage) || !quantity(string(self.requests.ephemeral__dash__storage)).isGreaterThan(quantity(string(self.limits.ephemeral__dash__storage)))'
                  parameters:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: 'PostgreSQL settings, such as `work_mem: 16MB`. Put quotes around values such as
                      "off" and "1.1". Servers are restarted when a setting needs it. Settings that the operator
                      depends on are refused.'
                    maxProperties: 200
                    type: object
                    x-kubernetes-validations:
                    - message: a parameter's name may hold only letters, digits, '_' and '.'
                      rule: self.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_.]*$'))
                    - message: 'a parameter is set by the operator, which depends on it: remove it'
                      messageExpression: '''%s is set by the operator, which depends on it: remove it''.format([self.filter(name,
                        name.lowerAscii() in [''archive_command'', ''archive_library'', ''archive_mode'', ''cluster_name'',
                        ''config_file'', ''data_directory'', ''default_transaction_read_only'', ''fsync'', ''full_page_writes'',
                        ''hba_file'', ''hot_standby'', ''ident_file'', ''include'', ''include_dir'', ''include_if_exists'',
                        ''listen_addresses'', ''max_active_replication_origins'', ''max_logical_replication_workers'',
                        ''max_prepared_transactions'', ''max_replication_slots'', ''max_wal_senders'', ''max_worker_processes'',
                        ''password_encryption'', ''port'', ''primary_conninfo'', ''primary_slot_name'', ''recovery_min_apply_delay'',
                        ''restore_command'', ''session_replication_role'', ''ssl'', ''ssl_ca_file'', ''ssl_cert_file'',
                        ''ssl_key_file'', ''synchronous_commit'', ''synchronous_standby_names'', ''unix_socket_directories'',
                        ''wal_level'', ''wal_log_hints'', ''wal_retrieve_retry_interval''])[0]])'
                      rule: '!self.exists(name, name.lowerAscii() in [''archive_command'', ''archive_library'',
                        ''archive_mode'', ''cluster_name'', ''config_file'', ''data_directory'', ''default_transaction_read_only'',
                        ''fsync'', ''full_page_writes'', ''hba_file'', ''hot_standby'', ''ident_file'', ''include'',
                        ''include_dir'', ''include_if_exists'', ''listen_addresses'', ''max_active_replication_origins'',
                        ''max_logical_replication_workers'', ''max_prepared_transactions'', ''max_replication_slots'',
                        ''max_wal_senders'', ''max_worker_processes'', ''password_encryption'', ''port'', ''primary_conninfo'',
                        ''primary_slot_name'', ''recovery_min_apply_delay'', ''restore_command'', ''session_replication_role'',
                        ''ssl'', ''ssl_ca_file'', ''ssl_cert_file'', ''ssl_key_file'', ''synchronous_commit'', ''synchronous_standby_names'',
                        ''unix_socket_directories'', ''wal_level'', ''wal_log_hints'', ''wal_retrieve_retry_interval''])'
                  storage:
                    properties:
                      size:
                        default: 10Gi
                        description: Size of each pod's volume, for data and WAL together; at least 256Mi.
                        maxLength: 24
                        minimum: 0
                        pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: 'must be at least 256Mi: give a size with its unit, such as 10Gi'
                          rule: '!quantity(string(self)).isLessThan(quantity(''256Mi''))'
                      storageClass:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: StorageClass of the volumes. Without it, the Kubernetes cluster's default.
                    type: object
                    default: {}
                    description: Each pod's volume. It cannot be changed.
                    x-kubernetes-validations:
                    - message: 'storage cannot be changed: put the old values back, and for more room raise placement.shards
                        or expand the PersistentVolumeClaims themselves'
                      rule: self == oldSelf
                type: object
                default: {}
                description: The PostgreSQL servers of every shard.
              resharding:
                properties:
                  rollbackWindow:
                    default: 15m
                    description: How long a moved bucket's old copy follows the new one, so that going back copies
                      nothing. With 0s it is dropped at once.
                    pattern: ^([0-9]{1,6}(h|m|s)){1,3}$
                    type: string
                  paused:
                    default: false
                    description: Holds resharding where it is. Traffic is not affected.
                    type: boolean
                  maxConcurrentMoves:
                    default: 2
                    description: Moves that may run at once. The others wait their turn.
                    maximum: 16
                    minimum: 1
                    type: integer
                  maxBytesPerSecond:
                    maxLength: 24
                    minimum: 0
                    pattern: ^([0-9]{1,15}(\.[0-9]{1,6})?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$
                    x-kubernetes-int-or-string: true
                    description: Limit on the rate of copying for the whole cluster, such as 50Mi. Without it there
                      is none.
                    x-kubernetes-validations:
                    - message: 'must be at least 1Ki: give a rate such as 50Mi, or remove the field for no limit'
                      rule: '!quantity(string(self)).isLessThan(quantity(''1Ki''))'
                type: object
                default: {}
                description: How buckets move when placement changes.
            required:
            - key
            - placement
            type: object
            x-kubernetes-validations:
            - fieldPath: .placement.shards
              message: 'placement.shards cannot exceed logicalShards, since every shard needs a bucket: lower placement.shards'
              rule: self.placement.shards <= self.logicalShards
            description: The cluster as it should be.
          status:
            properties:
              observedGeneration:
                default: -1
                description: Generation of the spec that this status is about; -1 until the operator has seen the
                  resource.
                type: integer
              conditions:
                description: The state of the cluster, in brief.
                items:
                  properties:
                    type:
                      description: Available (every bucket is served), Ready (the cluster matches the spec), Reconciling,
                        Stalled (a person is needed) or Degraded (a primary has no synchronous standby).
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      default: ''
                      description: The cause, in plain words.
                      type: string
                    observedGeneration:
                      description: Generation of the spec that the condition is about.
                      type: integer
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              shards:
                description: The physical shards.
                items:
                  properties:
                    name:
                      description: Name of the shard, such as main-0.
                      type: string
                    buckets:
                      default: 0
                      description: Number of buckets that it owns; the last known one while it does not answer.
                      type: integer
                    primary:
                      type: string
                      description: Pod that is its primary.
                    readyInstances:
                      default: 0
                      description: Number of its pods that are ready.
                      type: integer
                    synchronous:
                      default: false
                      description: Whether a standby has every acknowledged write and can take over.
                      type: boolean
                    draining:
                      default: false
                      description: Whether it is being emptied, to be removed.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              shardCount:
                default: 0
                description: Number of physical shards, for the scale subresource.
                type: integer
              selector:
                type: string
                description: Label selector of the PostgreSQL pods, for the scale subresource.
              plan:
                properties:
                  id:
                    description: 'A digest of where the buckets end up: the id that `shardwright plan` prints.'
                    type: string
                  buckets:
                    default: 0
                    description: Number of buckets left to move.
                    type: integer
                  bytes:
                    default: 0
                    description: Size of those that are being moved now.
                    type: integer
                  moves:
                    description: What is left to move, by source and target.
                    items:
                      properties:
                        source:
                          description: Shard that the buckets leave.
                          type: string
                        target:
                          description: Shard that the buckets go to.
                          type: string
                        buckets:
                          description: Ids of the buckets.
                          items:
                            type: integer
                          type: array
                      required:
                      - source
                      - target
                      - buckets
                      type: object
                    type: array
                required:
                - id
                type: object
                description: What must still move for the cluster to match the spec.
              wayBack:
                properties:
                  state:
                    description: Open while the old copies follow the new ones, so that going back copies nothing.
                    enum:
                    - Open
                    - Interrupted
                    type: string
                  until:
                    format: date-time
                    type: string
                    description: When the old copies are dropped.
                  buckets:
                    default: 0
                    description: Number of buckets that have an old copy.
                    type: integer
                required:
                - state
                type: object
                description: Whether recent moves can be undone without a copy.
              schema:
                properties:
                  applied:
                    type: string
                    description: Name of the last migration file that every bucket has.
                type: object
                description: Progress of the migrations.
            type: object
            default: {}
            description: The operator's report. The ledgers on the shards are the truth.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 40 lower-case letters, digits and '-', and start with a letter, because
            Services and StatefulSets are named after it
          rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardmoves.shardwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: shardwright.dev
  scope: Namespaced
  names:
    kind: ShardMove
    listKind: ShardMoveList
    plural: shardmoves
    singular: shardmove
    shortNames:
    - shm
    categories:
    - shardwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Cluster
      type: string
      jsonPath: .spec.cluster
    - name: Source
      type: string
      jsonPath: .spec.source
    - name: Target
      type: string
      jsonPath: .spec.target
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Moved
      type: integer
      jsonPath: .status.bucketsMoved
    - name: Copied
      type: integer
      jsonPath: .status.bytesCopied
    - name: Lag
      type: integer
      jsonPath: .status.lagBytes
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Way-Back
      type: string
      jsonPath: .status.wayBack.until
      priority: 1
    - name: Blocker
      type: string
      jsonPath: .status.blocker
      priority: 1
    schema:
      openAPIV3Schema:
        description: Some buckets going from one shard to another. The operator creates these; users only read them.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              cluster:
                description: Name of the ShardedCluster.
                maxLength: 40
                minLength: 1
                type: string
              source:
                description: Shard that the buckets leave, such as main-0.
                maxLength: 63
                minLength: 1
                type: string
              target:
                description: Shard that the buckets go to.
                maxLength: 63
                minLength: 1
                type: string
              buckets:
                description: Ids of the buckets.
                items:
                  minimum: 0
                  type: integer
                maxItems: 4096
                minItems: 1
                type: array
            required:
            - cluster
            - source
            - target
            - buckets
            type: object
            x-kubernetes-validations:
            - message: source and target must be different shards
              rule: self.source != self.target
            - message: 'a move cannot be changed: edit the ShardedCluster''s placement instead'
              rule: self == oldSelf
            description: What moves. It cannot be changed.
          status:
            properties:
              phase:
                default: Pending
                description: What the move is doing.
                enum:
                - Pending
                - Checking
                - Copying
                - Indexing
                - Streaming
                - Verifying
                - Flipping
                - Paused
                - Completed
                - Cancelled
                - Refused
                type: string
              bucketsMoved:
                default: 0
                description: Number of buckets that the target now serves.
                type: integer
              bytesTotal:
                default: 0
                description: Size of the buckets.
                type: integer
              bytesCopied:
                default: 0
                description: Bytes copied so far.
                type: integer
              lagBytes:
                type: integer
                description: WAL that the target has yet to apply.
              blocker:
                type: string
                description: What the move is waiting for.
              message:
                type: string
                description: The latest news, in plain words.
              wayBack:
                properties:
                  state:
                    description: Open while the old copies follow the new ones, so that going back copies nothing.
                    enum:
                    - Open
                    - Interrupted
                    type: string
                  until:
                    format: date-time
                    type: string
                    description: When the old copies are dropped.
                  buckets:
                    default: 0
                    description: Number of buckets that have an old copy.
                    type: integer
                required:
                - state
                type: object
                description: Whether this move can be undone without a copy.
              startedAt:
                format: date-time
                type: string
                description: When the move began.
              completedAt:
                format: date-time
                type: string
                description: When the move ended.
            type: object
            default: {}
            description: Progress, as the mover records it in the ledger.
        required:
        - spec
        type: object
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardwright
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [shardwright.dev]
    resources: [shardedclusters]
    verbs: [get, list, watch]
  - apiGroups: [shardwright.dev]
    resources: [shardmoves]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [shardwright.dev]
    resources: [shardedclusters/status, shardmoves/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # Only Patroni patches pods, but one can grant only what one has.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  # Why a pod was refused is told only in Events.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shardwright
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardwright}
subjects:
  - {kind: ServiceAccount, name: shardwright, namespace: "shardwright-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardwright-lease
  namespace: "shardwright-system"
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardwright-lease
  namespace: "shardwright-system"
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardwright-lease}
subjects:
  - {kind: ServiceAccount, name: shardwright, namespace: "shardwright-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: shardwright-metrics
  namespace: "shardwright-system"
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: shardwright
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
  ports:
    - {name: metrics, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardwright
  namespace: "shardwright-system"
  labels:
    app.kubernetes.io/name: shardwright
    app.kubernetes.io/instance: "shardwright"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  # Traffic does not need the operator, so two of its versions need never run at once.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: shardwright
      app.kubernetes.io/instance: "shardwright"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: shardwright
        app.kubernetes.io/name: shardwright
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: shardwright
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "shardwright/operator:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: SHARDWRIGHT_MOVER_IMAGE, value: "shardwright/operator:0.1.0"}
            - {name: SHARDWRIGHT_POSTGRES_IMAGE, value: "shardwright/postgres:0.1.0"}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: shardwright
                    app.kubernetes.io/instance: "shardwright"
                    app.kubernetes.io/component: operator
