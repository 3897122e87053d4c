global:
  # For an air-gapped site, such as mirror.example.com:5000/gpu. It replaces the registry of every image.
  registry: ""

# auto, kubernetes, openshift, k3s or rke2. Name it where the chart is rendered with no cluster, as in GitOps.
platform: auto

hooks:
  # Let privileged pods into the namespace, by its Pod Security labels. auto is true on OpenShift, k3s and RKE2.
  labelNamespace: auto
  # After `helm uninstall`, remove gpupool's labels and cordons from the Nodes; see docs/reference/chart.md.
  cleanUp: true

image:
  # Build it with the Dockerfile, and push it where your nodes can pull it.
  repository: gpupool
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Set on the agent, and on GPU pods that have none. Usually empty; see docs/reference/chart.md.
runtimeClassName: ""

# The spec of the GpuPool, which brings nodes up. docs/reference/nodes.md lists its other fields.
pool:
  driver:
    # Only on nodes that have a card, and no driver from the host or a GPU Operator.
    enabled: true
    repository: nvcr.io/nvidia
    image: driver
    # A change starts a rolling upgrade.
    version: "595.91.07"
  toolkit:
    enabled: true
    repository: nvcr.io/nvidia/k8s
    image: container-toolkit
    version: v1.20.0
  upgrade:
    automatic: true
    maxParallel: 1
    maxUnavailable: 25%
  mig:
    # none, single or mixed; see docs/reference/mig.md.
    strategy: single
  validation:
    enabled: true

placement:
  # priced, pack or spread; see docs/reference/placement.md. A pod's own annotation wins.
  nodePolicy: priced
  cardPolicy: priced
  # Compute left unbooked on a card that has a share with no compute figure.
  computeFloorPercent: 5
  # A card's elastic shares may add up to this many times what is not reserved; see docs/reference/oversubscription.md.
  oversubscriptionRatio: 2

preemption:
  # By PriorityClass, and to take back a lent guarantee; see docs/reference/teams.md.
  enabled: true
  # Also evict pods of lower priority that hold no card and use gpupool's scheduler, for their CPU and RAM.
  cpuOnlyVictims: false
  # A victim gets its own grace period, up to this.
  maxGraceSeconds: 600

limits:
  # cap: a share never exceeds its compute. lend: it may while the card has idle time.
  computeMode: cap
  watchdog:
    # For a container that holds more memory than its Grant: report or evict.
    policy: report
    toleranceMiB: 128
    graceSeconds: 5

# Shares that hold their cards only while in use; see docs/reference/elastic.md.
elastic:
  # An unused share is lent out after this long.
  idleSeconds: 30
  # A CUDA call waits this long for its turn, and then fails with out of memory.
  waitSeconds: 300
  # Move idle programs' GPU state to host memory. Needs driver 570, and has not been tried on a real card.
  parking: false
  # Memory that a parking must leave available on the node. Keep it above the kubelet's eviction threshold.
  hostMarginMiB: 1024

# Cards on other nodes; see docs/reference/remote.md.
remote:
  # The engine stands in for NVIDIA's library, so check NVIDIA's licence terms first.
  enabled: false
  # LUPINE. The two images must be of one build.
  engine:
    serverImage: ghcr.io/lupinemachines/lupine-server:v1.0.0-cuda-12.4.1-ubuntu22.04
    clientImage: ghcr.io/lupinemachines/lupine-client:v1.0.0-cuda-12.4.1-ubuntu22.04-slim
  # A Multus network for the tunnel, as NAME or NAMESPACE/NAME. Default: the pod network.
  network: ""
  # With no requests, a node that has no CPU left can still lend its cards.
  serverResources:
    requests: {cpu: "0", memory: "0"}
  # Beside the tenant's own.
  serverTolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  tunnelResources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {cpu: "1", memory: 192Mi}

# Match these to the system that the manifests were written for.
dialects:
  # A share that names no size gets 1/sharesPerCard of a card's memory.
  sharesPerCard: 4
  aliyunMemoryUnit: GiB
  hamiMemoryFactor: 1
  volcanoMemoryFactor: 1
  orionResource: virtaitech.com/gpu

admission:
  # Refuse pods that could reach a card without a Grant; see docs/reference/agent.md.
  refuseUnmeteredAccess: false
  # The release's own namespace is always exempt.
  exemptNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]

portal:
  enabled: true
  # A Secret with the keys `password` and `token`. Default: gpupool-portal, generated.
  existingSecret: ""
  # A kubernetes.io/tls Secret. Without one the portal speaks plain HTTP.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 80
    annotations: {}

monitoring:
  # For the portal's history and `gpupool report`, such as http://prometheus-operated.monitoring:9090.
  prometheusUrl: ""
  # enabled: true, false, or auto, which is true where the Prometheus Operator is installed.
  serviceMonitors:
    enabled: auto
    interval: 15s
    labels: {}
  alerts:
    enabled: auto
    labels: {}
    idleHours: 4
    pendingMinutes: 30
    # How long an elastic share may wait for its turn, and a namespace for its guarantee.
    turnMinutes: 4
    guaranteeMinutes: 5
  # ConfigMaps that Grafana's sidecar finds by these labels.
  dashboards:
    enabled: true
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

controller:
  # With two, one stands by, and a disruption budget keeps either up. See docs/reference/availability.md.
  replicas: 1
  # Replaces the default, which prefers different nodes and zones.
  affinity: {}
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

migration:
  # Beside another GPU stack. observe: only report. takeover: serve the Nodes and Namespaces that are labelled
  # gpupool.io/stack=gpupool, and report on the rest. none: gpupool is the only stack. See docs/migrate.md.
  mode: none

scheduler:
  name: gpupool
  # More names to answer to, for pods that ask for no GPU yet name a scheduler that you have removed.
  aliases: []
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version, less any vendor suffix.
    tag: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

agent:
  # Who puts the driver's files into containers: auto, runtime, cdi or agent.
  driverDelivery: auto
  # Default: /run/nvidia/driver if a driver is there, else /.
  driverRoot: ""
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpupool
  # True if any kubelet is older than 1.33 while the control plane is not. It widens the agent's rights.
  oldKubelets: false
  health:
    # How long a card stays out after an Xid. Doubles with each relapse.
    recoverySeconds: 120
    ignoredXids: []
  # Layouts that a node's nvidia.com/mig.config label can name, as under `mig-configs` in mig-parted's file.
  migConfigs: {}
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # gpupool leaves other nodes alone. The agent leaves a node that turns out to have no card.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
