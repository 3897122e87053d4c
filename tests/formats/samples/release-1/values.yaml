image: {repository: gpupool, tag: '', pullPolicy: IfNotPresent}
imagePullSecrets: []
runtimeClassName: ''
placement: {nodePolicy: priced, cardPolicy: priced, computeFloorPercent: 5, oversubscriptionRatio: 2}
preemption: {enabled: true, cpuOnlyVictims: false, maxGraceSeconds: 600}
limits:
  computeMode: cap
  watchdog: {policy: report, toleranceMiB: 128, graceSeconds: 5}
elastic: {idleSeconds: 30, waitSeconds: 300, parking: false, hostMarginMiB: 1024}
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
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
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
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
  - {operator: Exists}
