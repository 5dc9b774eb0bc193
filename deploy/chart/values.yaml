# values.schema.json refuses any key that is not here. docs/deployment.md is the manual.

image:
  repository: probe  # Built from deploy/Dockerfile.
  tag: ""  # Empty: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

# How many servers. Each has a disk of its own, and takes the ranks that equal its number modulo this.
replicas: 1
port: 59208

tls:
  # Secrets with ca.crt, tls.crt and tls.key, and perhaps crl.pem. Empty: RELEASE-server-tls and so on.
  secrets:
    server: ""
    worker: ""
    admin: ""  # Only for backups.
    # The chart itself mounts neither of these two.
    client: ""  # For training jobs. It may only upload.
    operator: ""  # For whoever runs `probe`. It may also read every run, recheck and give orders.
  certManager:
    enabled: false  # Has cert-manager issue those five.
    # A CA issuer. Without a name, the chart makes an authority of its own.
    issuer: {name: "", kind: Issuer}

storage:
  size: 100Gi  # Of each server.
  className: ""  # Empty: the cluster's default. It must be a block device, not NFS.
  accessMode: ReadWriteOnce
  # Empty for none; see docs/storage.md.
  quota: ""
  keepSize: ""
  keepTensors: ""
  keepRuns: ""

server:
  config: {}  # The server's config file: lists of operators, and thresholds.
  # A Secret whose key `url` is the webhook to which findings are posted; see docs/notifications.md.
  webhookSecret: ""
  webhookPort: 443  # With that Secret, the NetworkPolicy lets servers dial this port anywhere.
  stopSeconds: 20  # What open calls get after SIGTERM.
  startSeconds: 600  # What opening the store may take.
  extraArgs: []
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {cpu: "4", memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

workers:
  replicas: 2  # Without autoscaling.
  processes: 1  # In each pod.
  imageTag: ""  # Empty: the servers'.
  benchDevice: cpu
  gpu: {count: 0, resource: nvidia.com/gpu}
  callSeconds: 600
  extraArgs: []  # Such as --load-library, of a file in an extra volume.
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {cpu: "2", memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  autoscaling:
    # "none"; "hpa", where an adapter serves probe_backlog_calls as an external metric; or "keda".
    kind: none
    minReplicas: 1
    maxReplicas: 16
    backlogPerPod: 2000  # Calls that wait for a verdict.
    prometheusAddress: ""  # For KEDA.

metrics:
  port: 9464
  annotations: true  # prometheus.io/scrape on the servers' pods.
  serviceMonitor: {enabled: false, labels: {}}  # For the Prometheus operator.

networkPolicy:
  enabled: true
  # Who may reach the servers, besides the chart's own pods, and who their metrics.
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

backup:
  enabled: false
  schedule: "0 3 * * *"
  claim: ""  # An existing claim, with room for `keep` + 1 copies of every store.
  keep: 3
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {cpu: "2", memory: 1Gi}
