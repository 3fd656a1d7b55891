# proxy, forward-auth or envoy.
mode: proxy

# The gateway's TOML, as text: --set-file config=weir.toml. In envoy mode it is optional, and has no limits.
config: ""
# For envoy mode, the text of each rule file: --set-file rules.shop=shop.yaml
rules: {}
# Files that the config names, beside it: --set-file 'files.plans\.csv=plans.csv'
files: {}
# The same from your own Secrets and ConfigMaps, such as [{ secret: { name: weir-tokens } }].
filesFrom: []
# Keeps `config` and `files` in a Secret, for when they hold API keys or a webhook.
configInSecret: false

redis:
  # With false, each pod counts for itself, and so admits the whole limit.
  enabled: true
  # A Secret of yours, with the keys `url` (WEIR_REDIS_URL) and `secret` (WEIR_SECRET).
  secretName: weir-redis

image:
  repository: registry.example.com/weir-gateway
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:0123..., to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Not used with autoscaling.
replicas: 3
autoscaling:
  # It needs metrics-server.
  enabled: false
  minReplicas: 3
  maxReplicas: 12
  # Of resources.requests.cpu.
  cpuPercent: 70
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# No CPU limit: throttling would add its pauses to every request.
resources:
  requests: { cpu: 500m, memory: 128Mi }
  limits: { memory: 512Mi }

service:
  type: ClusterIP
  # By default 80, or 8081 in envoy mode. The pods' ports are the config's `listen` and `admin`.
  # port: 80
  # Gives each pod's address in DNS, for a proxy that balances by itself.
  headless: false
  # Local keeps the client's address, for a LoadBalancer or a NodePort.
  externalTrafficPolicy: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Who may send requests, as NetworkPolicy peers. Needed.
  clients: []
  # Who may reach the admin port, such as Prometheus. Needed.
  scrapers: []
  egress:
    # With true, pods reach only DNS and what these NetworkPolicy egress rules allow.
    enabled: false
    redis: []
    upstream: []
    # A webhook, a JWT key server, or a mesh's control plane.
    other: []

monitoring:
  # For the Prometheus operator. Without it, the pods have prometheus.io annotations.
  podMonitor:
    enabled: false
    interval: 15s
  # A PrometheusRule, which looks only at this release's job.
  alerts:
    enabled: false
  # A ConfigMap for Grafana's sidecar. One shows all releases.
  dashboard:
    enabled: false
    labels: { grafana_dashboard: "1" }
  # On the PodMonitor and the PrometheusRule, for your Prometheus to select them by.
  labels: {}
  # The metrics' job label. By default NAMESPACE/NAME.
  job: ""
  # Put in front of `docs/` in each alert's runbook_url.
  docsUrl: ""

# In place of RELEASE-weir-gateway.
fullnameOverride: ""
logFormat: json
# More variables, as in a container's env.
env: []
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# By default the pods are spread over the nodes, where that is possible.
topologySpreadConstraints: []
