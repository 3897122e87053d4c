apiVersion: v1
kind: Pod
metadata:
  name: elastic
  namespace: test-fbe5df
  uid: 2cf49e7d-a563-49cf-a964-82eb46015373
  annotations: {gpupool.io/elastic: 'true', gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"elastic":true,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":null}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":2048}],"cards":{},"node_policy":null,"card_policy":null,"elastic":true,"remote":false,"tunnelled":false}'}
spec:
  nodeName: node1
  schedulerName: gpupool
  containers:
  - name: main
    resources:
      limits: {gpupool.io/memory: 2Gi, gpupool.io/vgpu: '1'}
      requests: {gpupool.io/memory: 2Gi, gpupool.io/vgpu: '1'}
---
apiVersion: v1
kind: Pod
metadata:
  name: fraction-55f8cc796b-8xt7c
  namespace: test-fbe5df
  uid: c6805a6a-dc2e-45a1-baeb-8b350cd04c99
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-39174d3e-e346-a72e-767c-dfdcb6d4c536","memory_mib":1497,"compute_percent":10}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"main","dialect":"nvidia","gpus":1,"memory_percent":10.0,"compute_percent":10}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":false,"tunnelled":false}', gpupool.io/rewritten: 'true'}
spec:
  nodeName: node1
  schedulerName: gpupool
  containers:
  - name: main
    resources:
      limits: {gpupool.io/millicards: '100', gpupool.io/vgpu: '1'}
      requests: {gpupool.io/millicards: '100', gpupool.io/vgpu: '1'}
---
apiVersion: v1
kind: Pod
metadata:
  name: several
  namespace: test-fbe5df
  uid: 4922dc43-630a-430a-8df3-a87c5caeffed
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"setup","role":"init","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":512,"compute_percent":null}]},{"container":"side","role":"sidecar","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":256,"compute_percent":null}]},{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-39174d3e-e346-a72e-767c-dfdcb6d4c536","memory_mib":1497,"compute_percent":null},{"uuid":"GPU-bb2d3ff4-0a30-1d29-60c4-a56427343186","memory_mib":1497,"compute_percent":null}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"setup","role":"init","gpus":1,"memory_mib":512},{"container":"side","role":"sidecar","gpus":1,"memory_mib":256},{"container":"main","dialect":"hami","gpus":2,"memory_percent":10}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":false,"tunnelled":false}'}
spec:
  nodeName: node1
  schedulerName: gpupool
  initContainers:
  - name: setup
    resources:
      limits: {gpupool.io/memory: 512Mi, gpupool.io/vgpu: '1'}
      requests: {gpupool.io/memory: 512Mi, gpupool.io/vgpu: '1'}
  - name: side
    resources:
      limits: {gpupool.io/memory: 256Mi, gpupool.io/vgpu: '1'}
      requests: {gpupool.io/memory: 256Mi, gpupool.io/vgpu: '1'}
    restartPolicy: Always
  containers:
  - name: main
    resources:
      limits: {gpupool.io/vgpu: '2', nvidia.com/gpumem-percentage: '10'}
      requests: {gpupool.io/vgpu: '2', nvidia.com/gpumem-percentage: '10'}
---
apiVersion: v1
kind: Pod
metadata:
  name: share
  namespace: test-fbe5df
  uid: e025ced5-3476-44c4-a2a4-ce309ce8997d
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}]}', gpupool.io/models: T4, gpupool.io/policy: pack, gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":2048,"compute_percent":30}],"cards":{"models":["T4"]},"node_policy":"pack","card_policy":"pack","elastic":false,"remote":false,"tunnelled":false}'}
spec:
  nodeName: node1
  schedulerName: gpupool
  containers:
  - name: main
    resources:
      limits: {gpupool.io/compute: '30', gpupool.io/memory: 2Gi, gpupool.io/vgpu: '1'}
      requests: {gpupool.io/compute: '30', gpupool.io/memory: 2Gi, gpupool.io/vgpu: '1'}
---
apiVersion: v1
kind: Pod
metadata:
  name: waiting
  namespace: test-fbe5df
  uid: 1d3912be-fc9e-416e-a65a-8fcf9d849255
  annotations: {gpupool.io/models: A100, gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":14000}],"cards":{"models":["A100"]},"node_policy":null,"card_policy":null,"elastic":false,"remote":false,"tunnelled":false}'}
spec:
  schedulerName: gpupool
  containers:
  - name: main
    resources:
      limits: {gpupool.io/memory: 14000Mi, gpupool.io/vgpu: '1'}
      requests: {gpupool.io/memory: 14000Mi, gpupool.io/vgpu: '1'}
---
apiVersion: v1
kind: Pod
metadata:
  name: being-resized
  annotations: {gpupool.io/epoch: db19f995.0, gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}]}', gpupool.io/resizing: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}],"id":"70b215081d421f9b"}'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fraction, namespace: test-fbe5df, uid: b880ca5b-05a2-4e7c-ad7f-7c8b5d956989}
spec:
  template:
    metadata:
      annotations: {gpupool.io/rewritten: 'true'}
    spec:
      schedulerName: default-scheduler
      containers:
      - name: main
        resources:
          limits: {gpupool.io/millicards: '100'}
---
apiVersion: gpupool.io/v1alpha1
kind: GpuNode
metadata: {name: node1, uid: b6cc936d-53b4-4671-b260-0424d6c59312}
status:
  agentVersion: 0.1.0
  cardCount: 4
  cards:
  - cordoned: false
    healthy: true
    index: 0
    links: [X, PIX, SYS, SYS]
    memoryMiB: 14972
    model: Tesla T4
    numaNode: 0
    outsiders: []
    unaccountedMiB: 0
    unhealthyReason: null
    uuid: GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba
  - cordoned: false
    healthy: true
    index: 1
    links: [PIX, X, SYS, SYS]
    memoryMiB: 14972
    model: Tesla T4
    numaNode: 0
    outsiders: []
    unaccountedMiB: 0
    unhealthyReason: null
    uuid: GPU-8bbb9494-5201-daac-f5ab-c80aa4f35eb4
  - cordoned: false
    healthy: true
    index: 2
    links: [SYS, SYS, X, PIX]
    memoryMiB: 14972
    model: Tesla T4
    numaNode: 1
    outsiders: []
    unaccountedMiB: 0
    unhealthyReason: null
    uuid: GPU-39174d3e-e346-a72e-767c-dfdcb6d4c536
  - cordoned: true
    healthy: true
    index: 3
    links: [SYS, SYS, PIX, X]
    memoryMiB: 14972
    model: Tesla T4
    numaNode: 1
    outsiders: []
    unaccountedMiB: 0
    unhealthyReason: null
    uuid: GPU-bb2d3ff4-0a30-1d29-60c4-a56427343186
  conditions:
  - {lastTransitionTime: '2027-01-01T01:03:22Z', message: the host provides it, reason: Host, status: 'True', type: DriverReady}
  - {lastTransitionTime: '2027-01-01T01:03:22Z', message: the host provides it, reason: Host, status: 'True', type: ToolkitReady}
  - {lastTransitionTime: '2027-01-01T01:03:29Z', message: '', reason: Serving, status: 'True', type: AgentReady}
  - {lastTransitionTime: '2027-01-01T01:03:50Z', message: '', reason: Passed, status: 'True', type: Validated}
  - {lastTransitionTime: '2027-01-01T01:03:50Z', message: '', reason: Passed, status: 'True', type: Ready}
  driverDelivery: cdi
  driverVersion: 595.45.04
  findings:
  - cause: The evidence that they need could not be read, so a fault may be hidden.
    evidence: ['/proc/modules: it does not exist', 'runc vulnerabilities: no version in /var/lib/dpkg/status']
    fix: Mend or supply what is named, and run the doctor again. On a node, run it as root.
    id: not-checked
    severity: notice
    title: Some checks could not be made
  healthyCardCount: 4
  message: ''
  models: Tesla T4
  ready: true
  stage: Ready
  stageMessage: ''
  tenants:
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 2cf49e7d-a563-49cf-a964-82eb46015373, resize: null, state: active, wanted: null}
  - {container: setup, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 4922dc43-630a-430a-8df3-a87c5caeffed, resize: null, state: null, wanted: null}
  - {container: side, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 4922dc43-630a-430a-8df3-a87c5caeffed, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 4922dc43-630a-430a-8df3-a87c5caeffed, resize: null, state: null, wanted: null}
  - {container: main, layer: card, mustLeave: null, note: null, overrun: null, podUID: 7125f541-13e9-436c-a4f7-5ea5c3f57a4b, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 932c77c1-d24d-47b0-a733-4020d7eb3325, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: c6805a6a-dc2e-45a1-baeb-8b350cd04c99, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: d8c9e393-35a8-4c39-9fc5-6f40624d9d5e, resize: null, state: active, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: da843c4e-f9dd-43df-b64c-0e1848106230, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: e025ced5-3476-44c4-a2a4-ce309ce8997d, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: f8d43fb4-ad57-402e-b38f-5dd078ad963d, resize: null, state: null, wanted: null}
---
apiVersion: gpupool.io/v1alpha1
kind: GpuQuota
metadata: {name: gpus, namespace: test-fbe5df, uid: b363ecf8-ac20-47ef-aba3-cbea56163a39}
spec:
  ceiling: {cards: 3, memory: 40Gi}
  guarantee: {cards: 1}
status:
  borrowed: {cards: 0, compute: 0, memory: 0Mi}
  message: ''
  pendingPods: 1
  summary: {ceiling: '3 cards, 40 GiB', guarantee: 1 card, used: '0.87 cards, 8.8 GiB, 86% compute'}
  used: {cards: 0.87, compute: 86, memory: 9099Mi}
---
apiVersion: gpupool.io/v1alpha1
kind: GpuResize
metadata: {name: r, namespace: test-fbe5df, uid: 5dea6c1b-9437-4e32-b210-6ebb7b5de4c7}
spec: {compute: 40, pod: share}
status: {finishedAt: '2027-01-01T01:04:38Z', message: 'main has 2 GiB, 40% compute; it had 2 GiB, 30% compute.', phase: Succeeded, reason: Resized}
---
apiVersion: gpupool.io/v1alpha1
kind: GpuPool
metadata:
  name: default
  uid: 817677e2-6843-4153-b1a6-f8de4a8f5fd5
  labels: {app.kubernetes.io/name: gpupool}
  annotations: {gpupool.io/chart-values: '{"values":{"driver":{"enabled":true,"image":"driver","repository":"nvcr.io/nvidia","version":"595.91.07"},"mig":{"strategy":"single"},"toolkit":{"enabled":true,"image":"container-toolkit","repository":"nvcr.io/nvidia/k8s","version":"v1.20.0"},"upgrade":{"automatic":true,"maxParallel":1,"maxUnavailable":"25%"},"validation":{"enabled":true}},"version":1}'}
spec:
  driver: {enabled: true, image: driver, repository: nvcr.io/nvidia, version: 595.91.07}
  mig: {strategy: single}
  toolkit: {enabled: true, image: container-toolkit, repository: nvcr.io/nvidia/k8s, version: v1.20.0}
  upgrade: {automatic: true, maxParallel: 1, maxUnavailable: 25%}
  validation: {enabled: true}
status:
  conditions:
  - {lastTransitionTime: '2027-01-01T01:03:50Z', message: '', reason: Ready, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-01T01:02:59Z', message: '', reason: UpToDate, status: 'False', type: Upgrading}
  failedNodes: 0
  message: ''
  nodes: 1
  observedGeneration: 1
  outdatedNodes: 0
  readyNodes: 1
  state: Ready
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: gpupool-controller-85d95cdd8-5g8c4
  namespace: gpupool-system
  uid: fa096e1d-278e-4cd8-86a8-60922d1f988e
  labels: {app.kubernetes.io/component: controller, app.kubernetes.io/name: gpupool}
spec: {holderIdentity: gpupool-controller-85d95cdd8-5g8c4, leaseDurationSeconds: 8, renewTime: '2027-01-01T01:04:50.377146Z'}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: gpupool-scheduler, namespace: gpupool-system, uid: ecbad191-87c0-419c-bc8f-59f633e6facc}
spec: {acquireTime: '2027-01-01T01:02:57.288569Z', holderIdentity: gpupool-controller-85d95cdd8-5g8c4_0d4d330b-7b9e-4ec0-a0d2-90ea70958cda, leaseDurationSeconds: 12, leaseTransitions: 1, renewTime: '2027-01-01T01:04:50.726667Z'}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: node1
  namespace: gpupool-system
  uid: 69e4d2ae-328a-482a-81bb-6da18e98220d
  labels: {app.kubernetes.io/component: agent, app.kubernetes.io/name: gpupool}
spec: {holderIdentity: node1, leaseDurationSeconds: 8, renewTime: '2027-01-01T01:04:50.761385Z'}
---
apiVersion: v1
kind: Node
metadata:
  name: node1
  uid: 88845ecf-ae1b-498b-9fb4-595cdc31275b
  labels: {gpupool.io/mig-strategy: single, gpupool.io/stage: Ready, gpupool.io/validated: 'true', nvidia.com/cuda.driver-version.full: 595.45.04, nvidia.com/cuda.driver-version.major: '595', nvidia.com/cuda.driver-version.minor: '45', nvidia.com/cuda.driver-version.revision: '04', nvidia.com/cuda.driver.major: '595', nvidia.com/cuda.driver.minor: '45', nvidia.com/cuda.driver.rev: '04', nvidia.com/cuda.runtime-version.full: '13.2', nvidia.com/cuda.runtime-version.major: '13', nvidia.com/cuda.runtime-version.minor: '2', nvidia.com/cuda.runtime.major: '13', nvidia.com/cuda.runtime.minor: '2', nvidia.com/gpu.compute.major: '7', nvidia.com/gpu.compute.minor: '5', nvidia.com/gpu.count: '4', nvidia.com/gpu.family: turing, nvidia.com/gpu.machine: unknown, nvidia.com/gpu.memory: '15360', nvidia.com/gpu.mode: unknown, nvidia.com/gpu.present: 'true', nvidia.com/gpu.product: Tesla-T4, nvidia.com/gpu.replicas: '1', nvidia.com/gpu.sharing-strategy: none, nvidia.com/mig.capable: 'false', nvidia.com/mig.strategy: single, nvidia.com/mps.capable: 'false'}
  annotations: {gpupool.io/bringup: '{"version":1,"since":1798765430,"host":{"version":1,"cards":4,"osId":"debian","osVersion":"","ostreeVersion":"","openshiftVersion":"","driverInstalled":true,"driverLoaded":true,"toolkitInstalled":true},"probed":"gpupool-probe-7137b0ed0e","ownsDriver":false,"ownsToolkit":false,"pausedAgent":false,"validated":"595.45.04///f0373231-0192-492b-b6c8-dccb0928033a","adopted":"","upgrade":null}', gpupool.io/cordoned-cards: GPU-bb2d3ff4-0a30-1d29-60c4-a56427343186}
---
apiVersion: v1
kind: Node
metadata:
  name: node2
  uid: 91f57243-6a41-4248-834e-cadec2df221f
  labels: {gpupool.io/stage: NoGpu}
  annotations: {gpupool.io/bringup: '{"version":1,"since":1798765390,"host":{"version":1,"cards":0,"osId":"debian","osVersion":"","ostreeVersion":"","openshiftVersion":"","driverInstalled":false,"driverLoaded":false,"toolkitInstalled":false},"probed":"gpupool-probe-bc1c57469a","ownsDriver":false,"ownsToolkit":false,"pausedAgent":false,"validated":"","adopted":"","upgrade":null}'}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-agent
  namespace: gpupool-system
  uid: bdf4888d-caac-410e-9224-1647fe3e7c4a
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {settings.json: '{"computeMode":"cap","dialects":{"aliyunMemoryUnit":"GiB","hamiMemoryFactor":1,"orionResource":"virtaitech.com/gpu","sharesPerCard":4,"volcanoMemoryFactor":1},"driverDelivery":"auto","driverRoot":"","elastic":{"hostMarginMiB":1024,"idleSeconds":30,"parking":false,"waitSeconds":300},"health":{"ignoredXids":[],"recoverySeconds":120},"kubeletDir":"/var/lib/kubelet","migConfigs":{},"migration":"none","namespace":"gpupool-system","stateDir":"/var/lib/gpupool","watchdog":{"graceSeconds":5,"toleranceMiB":128}}'}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-controller
  namespace: gpupool-system
  uid: b405f1f5-0d93-4eab-acf0-d14e22fef51a
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {settings.json: '{"admission":{"dialects":{"aliyunMemoryUnit":"GiB","hamiMemoryFactor":1,"orionResource":"virtaitech.com/gpu","sharesPerCard":4,"volcanoMemoryFactor":1},"migration":"none","schedulerName":"gpupool"},"evictOverGrant":false,"namespace":"gpupool-system","placement":{"cardPolicy":"priced","computeFloorPercent":5,"nodePolicy":"priced","oversubscriptionRatio":2},"portal":{"enabled":true,"existingSecret":"","prometheusUrl":"","tlsSecret":""},"preemption":{"cpuOnlyVictims":false,"enabled":true,"maxGraceSeconds":600},"replacesVolcano":false}'}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-pool
  namespace: gpupool-system
  uid: d1372f7f-c371-4b58-bb7d-3b34e9389df0
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {site.json: '{"driverRoot":"","image":"gpupool.local/gpupool:dev-f6629393f165","imagePullPolicy":"IfNotPresent","imagePullSecrets":[],"migration":"none","nodeSelector":{"kubernetes.io/os":"linux"},"platform":"kubernetes","registry":""}', spec.json: '{"driver":{"enabled":true,"image":"driver","repository":"nvcr.io/nvidia","version":"595.91.07"},"mig":{"strategy":"single"},"toolkit":{"enabled":true,"image":"container-toolkit","repository":"nvcr.io/nvidia/k8s","version":"v1.20.0"},"upgrade":{"automatic":true,"maxParallel":1,"maxUnavailable":"25%"},"validation":{"enabled":true}}'}
---
apiVersion: v1
kind: Secret
metadata: {name: gpupool-portal}
data: {password: '', signing-key: '', token: ''}
---
apiVersion: v1
kind: Secret
metadata: {name: gpupool-webhook}
data: {ca.crt: '', ca.key: ''}
---
apiVersion: v1
kind: Pod
metadata:
  name: remote
  annotations: {gpupool.io/remote-network: fast, gpupool.io/added-network: fast, gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":2048}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":true,"tunnelled":true}', gpupool.io/grant: '{"version":1,"node":"node2","containers":[],"legs":[{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}]}]}', gpupool.io/servers: '127.71.80.1:14840', gpupool.io/link: '{"version":1,"peers":[{"node":"node1","uid":"7c1d1a52-0000-4000-8000-000000000002","address":"10.244.1.9","certificate":"-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"}]}'}
---
apiVersion: v1
kind: Pod
metadata:
  name: remote-server
  labels: {gpupool.io/serves: 7c1d1a52-0000-4000-8000-000000000001}
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}],"serves":{"name":"remote","uid":"7c1d1a52-0000-4000-8000-000000000001","node":"node2","workload":["Job","train"]}}'}
---
apiVersion: v1
kind: Pod
metadata:
  name: in-a-takeover
  annotations: {gpupool.io/limits: '{"version":1,"containers":{"main":{"aliyun.com/gpu-mem":"2"}}}'}
---
apiVersion: v1
kind: Pod
metadata:
  name: on-an-instance
  annotations: {gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"whole":true,"mig_profile":"1g.10gb"}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":false,"tunnelled":false}'}
---
apiVersion: v1
kind: Pod
metadata:
  name: validator
  labels: {gpupool.io/validation-run: ca978112ca, gpupool.io/validation-attempt: 3e23e81600}
---
apiVersion: v1
kind: Node
metadata:
  name: being-upgraded
  labels: {gpupool.io/stage: Upgrade, gpupool.io/validated: 'false', gpupool.io/driver: 0a1b2c3d, gpupool.io/toolkit: 4e5f6a7b, gpupool.io/agent: paused, gpupool.io/upgrade: now, gpupool.io/stack: gpupool, gpupool.io/mig-strategy: mixed, gpupool.io/pool: shared}
  annotations: {gpupool.io/probe: again, gpupool.io/bringup: '{"version":1,"since":1798761600,"host":{"version":1,"cards":4,"osId":"debian","osVersion":"13","ostreeVersion":"","openshiftVersion":"","driverInstalled":true,"driverLoaded":true,"toolkitInstalled":true},"probed":"x","ownsDriver":true,"ownsToolkit":true,"pausedAgent":true,"validated":"550.163.01/0a1b2c3d/4e5f6a7b/boot","adopted":"","upgrade":{"step":"Removing","since":1798761600,"failed":true}}'}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpupool-driver-0a1b2c3d
  labels: {gpupool.io/revision: 0a1b2c3d}
  annotations: {gpupool.io/generation: '1'}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: gpupool-driver-0a1b2c3d}
revision: 1
data:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: gpupool-driver-0a1b2c3d}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-monitoring
  namespace: gpupool-system
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {prometheusUrl: ''}
