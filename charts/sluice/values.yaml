# envoy:        a gateway of plain Envoy.
# istio:        a gateway that Istio 1.28 or later runs for Sluice alone.
# istio-attach: a virtual host on an Istio gateway that exists in this namespace.
mode: envoy

# The text of sluice.yaml. The chart fills in the addresses and tokens of its `sidecar` section.
policy: {}

# Existing Secrets whose keys are the variables that the policy names, such as OPENAI_API_KEY.
keySecrets: []

# An existing Secret with the keys SLUICE_SIDECAR_TOKEN and SLUICE_ADMIN_TOKEN. Without one, the chart makes both
# tokens at install and keeps them on upgrade. That needs a cluster: with `helm template` or Argo CD, name one.
tokenSecret: ""

# Built from the Dockerfile. The default tag is the chart's appVersion.
image:
  repository: sluice
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# In mode istio-attach, only `accessLog` applies.
gateway:
  # Istio brings its own.
  envoyImage: envoyproxy/envoy:v1.40.2
  replicas: 2
  # Each worker thread has its own copy of the filter.
  workers: 2
  # How long requests may go on in a pod that is being replaced.
  drainSeconds: 900
  # One line of JSON for each attempt, on standard output.
  accessLog: true
  service:
    # Whoever reaches the gateway with a valid identity spends the providers' keys.
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    # Enough for the full queues of all built-in classes; see docs/limits.md.
    limits: {memory: 5Gi}
  pod:
    labels: {}
    annotations: {}
    # More fields of the pod's spec, such as nodeSelector, affinity or volumes.
    spec: {}
    volumeMounts: []

istio:
  # Mode istio: the Gateway's class, and its listener apart from the port.
  gatewayClassName: istio
  listener:
    name: http
    protocol: HTTP
  # Mode istio-attach.
  attach:
    # The labels of the gateway's pods.
    selector: {}
    # The hosts that Sluice answers. No VirtualService or HTTPRoute of this port may have them.
    # With `callers`, none may hold `*`.
    hosts: []
    # The port in the Gateway.
    port: 80
    # The port in its pods. Needed with `callers`.
    targetPort: null
    # Either `url` and `sha256`, as scripts/package prints them, or the `path` of a file in the gateway's pods.
    module: {url: "", sha256: "", path: ""}
  # With any of these, an AuthorizationPolicy denies Sluice to every caller that matches none.
  callers:
    principals: []
    namespaces: []
    requestPrincipals: []
    ipBlocks: []

sidecar:
  # One is active and the others stand by. More than one needs Valkey.
  replicas: 1
  valkey:
    # redis://HOST, redis+sentinel://HOST,…/MASTER or redis+cluster://HOST,…; `rediss` for TLS.
    url: ""
    # A key of an existing Secret.
    password: {name: "", key: password}
  # For SQLite, which is used when there is no Valkey. The claim outlives the release.
  volume:
    size: 5Gi
    storageClassName: ""
    existingClaim: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  pod:
    labels: {}
    annotations: {}
    spec: {}
    volumeMounts: []

networkPolicy:
  enabled: true
  # Who may reach the gateway: by default, the pods of this namespace.
  callers:
    - podSelector: {}
  # Who may reach the metrics, the dashboard and the admin API.
  operators:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # Objects of the Prometheus Operator.
  podMonitors: false
  rules: false
  # A ConfigMap with the label grafana_dashboard.
  dashboard: false
  # For each of them.
  labels: {}
  # A viewer's token for the sidecar's /metrics, as a key of an existing Secret. The default is the admin token.
  token: {name: "", key: token}
