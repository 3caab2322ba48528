# sidecar: a training Job with the daemon beside the trainer. pool: replicas that trainers reach over TCP.
shape: sidecar

# Built from deploy/Dockerfile.
image:
  repository: ""  # required
  tag: ""         # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: volumes and URLs by name. A volume is mounted read-only. Specs reach each as root://NAME/...
#   data: {persistentVolumeClaim: {claimName: scans, readOnly: true}}
#   lake: {url: "s3://bucket/prefix"}
roots: {}
# Groups that may read them, if not everyone may.
supplementalGroups: []

# How the daemon gets into buckets. With none of these it is anonymous.
credentials:
  envSecret: ""            # a Secret whose keys become variables, such as AWS_ACCESS_KEY_ID or AZURE_STORAGE_SAS_TOKEN
  fileSecret: ""           # a Secret to mount at /etc/patchfeed/credentials, such as a service account's key
  env: {}                  # variables that are no secret, such as AWS_ENDPOINT_URL or GOOGLE_APPLICATION_CREDENTIALS
  serviceAccountName: ""   # for the pod, where the cluster turns that into a cloud identity
  instanceMetadata: false  # lets it ask the metadata server, as GKE's workload identity needs

# The daemon's budget.
memory: 2Gi
# A container is charged for the page cache too, so its limit lies above the budget. It is also the request.
# The daemon runs one worker for each CPU that it requests: by default 2, or in a sidecar 2 for each of the trainer's
# GPUs. Unless cache.volume is elsewhere, it also requests ephemeral-storage: cache.size and 1Gi.
resources:
  limits: {memory: 4Gi}
cache:
  size: 20Gi
  volume: {}  # by default an emptyDir
# More flags for patchfeedd, such as --io=pread.
extraArgs: []
# Serves /metrics on port 9464, and annotates the pods for Prometheus.
metrics: true

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

# The sidecar shape.
trainer:
  image: ""    # required
  command: []  # by default the image's
  env: []
  resources: {}
  sharedMemory: 2Gi  # /dev/shm, through which NCCL's ranks talk; 0 leaves the runtime's 64 MiB
  runAsUser: 1000
  runAsGroup: 1000
  volumes: []
  volumeMounts: []
  backoffLimit: 3

# The pool shape. It needs tlsSecret with tokenSecret or clientCaSecret, or else insecure.
pool:
  tlsSecret: ""       # a Secret with tls.crt and tls.key
  tokenSecret: ""     # a Secret with token
  clientCaSecret: ""  # a Secret with ca.crt
  insecure: false
  replicas: 2         # with autoscaling, the fewest
  autoscaling:
    enabled: true
    maxReplicas: 8
    cpuPercent: 70    # of resources.requests.cpu
