global: {registry: ''}
platform: auto
hooks: {labelNamespace: auto, cleanUp: true}
image: {repository: gpupool, tag: '', pullPolicy: IfNotPresent}
imagePullSecrets: []
runtimeClassName: ''
pool:
  driver: {enabled: true, repository: nvcr.io/nvidia, image: driver, version: 595.91.07}
  toolkit: {enabled: true, repository: nvcr.io/nvidia/k8s, image: container-toolkit,
    version: v1.20.0}
  upgrade: {automatic: true, maxParallel: 1, maxUnavailable: 25%}
  mig: {strategy: single}
  validation: {enabled: true}
placement: {nodePolicy: priced, cardPolicy: priced, computeFloorPercent: 5, oversubscriptionRatio: 2}
preemption: {enabled: true, cpuOnlyVictims: false, maxGraceSeconds: 600}
limits:
  computeMode: cap
  watchdog: {policy: report, toleranceMiB: 128, graceSeconds: 5}
elastic: {idleSeconds: 30, waitSeconds: 300, parking: false, hostMarginMiB: 1024}
remote:
  enabled: false
  engine: {serverImage: 'ghcr.io/lupinemachines/lupine-server:v1.0.0-cuda-12.4.1-ubuntu22.04',
    clientImage: 'ghcr.io/lupinemachines/lupine-client:v1.0.0-cuda-12.4.1-ubuntu22.04-slim'}
  network: ''
  serverResources:
    requests: {cpu: '0', memory: '0'}
  serverTolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  tunnelResources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {cpu: '1', memory: 192Mi}
dialects: {sharesPerCard: 4, aliyunMemoryUnit: GiB, hamiMemoryFactor: 1, volcanoMemoryFactor: 1,
  orionResource: virtaitech.com/gpu}
admission:
  refuseUnmeteredAccess: false
  exemptNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]
portal:
  enabled: true
  existingSecret: ''
  tlsSecret: ''
  service:
    type: ClusterIP
    port: 80
    annotations: {}
monitoring:
  prometheusUrl: ''
  serviceMonitors:
    enabled: auto
    interval: 15s
    labels: {}
  alerts:
    enabled: auto
    labels: {}
    idleHours: 4
    pendingMinutes: 30
    turnMinutes: 4
    guaranteeMinutes: 5
  dashboards:
    enabled: true
    namespace: ''
    labels: {grafana_dashboard: '1'}
    annotations: {}
controller:
  replicas: 1
  affinity: {}
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
migration: {mode: none}
scheduler:
  name: gpupool
  aliases: []
  image: {repository: registry.k8s.io/kube-scheduler, tag: ''}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
agent:
  driverDelivery: auto
  driverRoot: ''
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpupool
  oldKubelets: false
  health:
    recoverySeconds: 120
    ignoredXids: []
  migConfigs: {}
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
  - {operator: Exists}
