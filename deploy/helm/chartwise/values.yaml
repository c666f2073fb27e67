image:
  # Build deploy/Dockerfile, and push it to a registry that the cluster can reach.
  repository: chartwise
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

keys:
  # A Secret whose entry holds scope:key,… If empty, the chart makes a key for each scope, and keeps
  # them across upgrades. Name a Secret if you render with `helm template`, as Argo CD does: it
  # cannot see the cluster, so it would make new keys each time.
  existingSecret: ""
  entry: api-keys

database:
  # A Secret whose entry holds postgresql://… If empty, SQLite on the volume.
  existingSecret: ""
  entry: url

artifacts:
  # s3://bucket/prefix. If empty, a folder on the volume.
  url: ""
  # A Secret of variables: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL…
  existingSecret: ""

alertWebhook:
  # A Secret whose entry holds the URL that gets a message when an alarm fires.
  existingSecret: ""
  entry: url
  # Or the URL itself, if it holds no secret.
  url: ""

# Used unless both the database and the artifacts are elsewhere. It outlives the release.
# SQLite needs block storage: do not use NFS.
volume:
  size: 10Gi
  # The cluster's default, if empty.
  storageClass: ""
  existingClaim: ""

# Settings of `chartwise serve --help`, for servers and workers alike, such as `max_rows: 5000000`.
# They replace what the chart derives from the memory limit.
settings: {}
# Further variables, in the form of a container's `env`.
extraEnv: []

server:
  # More than one needs PostgreSQL and S3.
  replicas: 1
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    # Of the CPU request.
    cpuPercent: 70
  # Threads follow the CPU limit, or else the request. The model cache, request bodies and fits
  # share out the memory limit, which is at least 2Gi.
  resources:
    requests:
      cpu: 1
      memory: 2Gi
    limits:
      cpu: 2
      memory: 4Gi
  # After SIGTERM, a server accepts requests for drainSeconds, while load balancers notice, then
  # waits up to shutdownSeconds for those in progress. The grace period follows from the two.
  drainSeconds: 10
  shutdownSeconds: 25
  # How many servers a node drain may take at once, where there are several.
  maxUnavailable: 1
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  # Each worker runs one fit at a time. With none, the servers fit. Workers need PostgreSQL and S3.
  replicas: 0
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    cpuPercent: 50
  resources:
    requests:
      cpu: 2
      memory: 4Gi
    limits:
      memory: 4Gi
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}

serviceAccount:
  # Such as a cloud role that may use the bucket.
  annotations: {}

# Set these three ids to null where the cluster assigns its own, as OpenShift does.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

monitoring:
  # These two need the Prometheus Operator. Add the labels by which your Prometheus selects them.
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboards:
    enabled: false
    labels:
      grafana_dashboard: "1"
