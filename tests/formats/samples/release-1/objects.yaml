apiVersion: v1
kind: Pod
metadata:
  name: elastic
  namespace: test-99d13a
  uid: 1de3ac9f-4f21-4840-bf69-f40c92bdd3d9
  annotations: {gpupool.io/elastic: 'true', gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"elastic":true,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":null}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":2048}],"cards":{},"node_policy":null,"card_policy":null,"elastic":true,"remote":false}'}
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
  name: fraction-55f8cc796b-8hsw4
  namespace: test-99d13a
  uid: 49461a6f-74e2-43ca-bbfb-fe282fe8f60a
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":1497,"compute_percent":10}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"main","dialect":"nvidia","gpus":1,"memory_percent":10.0,"compute_percent":10}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":false}', gpupool.io/rewritten: 'true'}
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
  namespace: test-99d13a
  uid: 2caa889b-4a42-4aab-9b98-86f4473480ba
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"setup","role":"init","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":512,"compute_percent":null}]},{"container":"side","role":"sidecar","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":256,"compute_percent":null}]},{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-39174d3e-e346-a72e-767c-dfdcb6d4c536","memory_mib":1497,"compute_percent":null},{"uuid":"GPU-bb2d3ff4-0a30-1d29-60c4-a56427343186","memory_mib":1497,"compute_percent":null}]}]}', gpupool.io/request: '{"version":1,"containers":[{"container":"setup","role":"init","gpus":1,"memory_mib":512},{"container":"side","role":"sidecar","gpus":1,"memory_mib":256},{"container":"main","dialect":"hami","gpus":2,"memory_percent":10}],"cards":{},"node_policy":null,"card_policy":null,"elastic":false,"remote":false}'}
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
  namespace: test-99d13a
  uid: b71321ab-444e-4888-8c74-12ac4c7f8426
  annotations: {gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}]}', gpupool.io/models: T4, gpupool.io/policy: pack, gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":2048,"compute_percent":30}],"cards":{"models":["T4"]},"node_policy":"pack","card_policy":"pack","elastic":false,"remote":false}'}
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
  namespace: test-99d13a
  uid: e1f347bd-4183-49de-98f0-fc96bcec9361
  annotations: {gpupool.io/models: A100, gpupool.io/request: '{"version":1,"containers":[{"container":"main","gpus":1,"memory_mib":14000}],"cards":{"models":["A100"]},"node_policy":null,"card_policy":null,"elastic":false,"remote":false}'}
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
  annotations: {gpupool.io/epoch: f3f45281.0, gpupool.io/grant: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}]}', gpupool.io/resizing: '{"version":1,"node":"node1","containers":[{"container":"main","role":"app","whole":false,"cards":[{"uuid":"GPU-822fbf57-c73e-9aea-5239-e7d583afc8ba","memory_mib":2048,"compute_percent":40}]}],"id":"8d900033cdf7175b"}'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fraction, namespace: test-99d13a, uid: 3291616f-aff7-4f76-8820-0f454290c434}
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
  tenants:
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 1de3ac9f-4f21-4840-bf69-f40c92bdd3d9, resize: null, state: active, wanted: null}
  - {container: setup, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 2caa889b-4a42-4aab-9b98-86f4473480ba, resize: null, state: null, wanted: null}
  - {container: side, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 2caa889b-4a42-4aab-9b98-86f4473480ba, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 2caa889b-4a42-4aab-9b98-86f4473480ba, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: 49461a6f-74e2-43ca-bbfb-fe282fe8f60a, resize: null, state: null, wanted: null}
  - {container: main, layer: card, mustLeave: null, note: null, overrun: null, podUID: 7125f541-13e9-436c-a4f7-5ea5c3f57a4b, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: b71321ab-444e-4888-8c74-12ac4c7f8426, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: d8c9e393-35a8-4c39-9fc5-6f40624d9d5e, resize: null, state: active, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: da843c4e-f9dd-43df-b64c-0e1848106230, resize: null, state: null, wanted: null}
  - {container: main, layer: shim, mustLeave: null, note: null, overrun: null, podUID: f8d43fb4-ad57-402e-b38f-5dd078ad963d, resize: null, state: null, wanted: null}
---
apiVersion: gpupool.io/v1alpha1
kind: GpuQuota
metadata: {name: gpus, namespace: test-99d13a, uid: e8ab5b65-2182-4615-99fa-a865ceb817f5}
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
metadata: {name: r, namespace: test-99d13a, uid: bcc06644-2dfd-4888-91b3-b10a86745dbf}
spec: {compute: 40, pod: share}
status: {finishedAt: '2027-01-01T01:01:47Z', message: 'main has 2 GiB, 40% compute; it had 2 GiB, 30% compute.', phase: Succeeded, reason: Resized}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: gpupool-scheduler, namespace: gpupool-system, uid: ecbad191-87c0-419c-bc8f-59f633e6facc}
spec: {acquireTime: '2027-01-01T01:00:32.583686Z', holderIdentity: gpupool-controller-86d4f699d9-svtz9_ed5d05ba-9098-4aab-ba8a-7ca6db324b65, leaseDurationSeconds: 15, leaseTransitions: 0, renewTime: '2027-01-01T01:01:58.084064Z'}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: node1
  namespace: gpupool-system
  uid: 69e4d2ae-328a-482a-81bb-6da18e98220d
  labels: {app.kubernetes.io/component: agent, app.kubernetes.io/name: gpupool}
spec: {holderIdentity: node1, leaseDurationSeconds: 8, renewTime: '2027-01-01T01:01:57.587692Z'}
---
apiVersion: v1
kind: Node
metadata:
  name: node1
  uid: 88845ecf-ae1b-498b-9fb4-595cdc31275b
  labels: {nvidia.com/cuda.driver-version.full: 595.45.04, nvidia.com/cuda.driver-version.major: '595', nvidia.com/cuda.driver-version.minor: '45', nvidia.com/cuda.driver-version.revision: '04', nvidia.com/cuda.driver.major: '595', nvidia.com/cuda.driver.minor: '45', nvidia.com/cuda.driver.rev: '04', nvidia.com/cuda.runtime-version.full: '13.2', nvidia.com/cuda.runtime-version.major: '13', nvidia.com/cuda.runtime-version.minor: '2', nvidia.com/cuda.runtime.major: '13', nvidia.com/cuda.runtime.minor: '2', nvidia.com/gpu.compute.major: '7', nvidia.com/gpu.compute.minor: '5', nvidia.com/gpu.count: '4', nvidia.com/gpu.family: turing, nvidia.com/gpu.machine: unknown, nvidia.com/gpu.memory: '15360', nvidia.com/gpu.mode: unknown, nvidia.com/gpu.present: 'true', nvidia.com/gpu.product: Tesla-T4, nvidia.com/gpu.replicas: '1', nvidia.com/gpu.sharing-strategy: none, nvidia.com/mig.capable: 'false', nvidia.com/mps.capable: 'false'}
  annotations: {gpupool.io/cordoned-cards: GPU-bb2d3ff4-0a30-1d29-60c4-a56427343186}
---
apiVersion: v1
kind: Node
metadata: {name: node2, uid: 91f57243-6a41-4248-834e-cadec2df221f}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-agent
  namespace: gpupool-system
  uid: bdf4888d-caac-410e-9224-1647fe3e7c4a
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {settings.json: '{"computeMode":"cap","dialects":{"aliyunMemoryUnit":"GiB","hamiMemoryFactor":1,"orionResource":"virtaitech.com/gpu","sharesPerCard":4,"volcanoMemoryFactor":1},"driverDelivery":"auto","driverRoot":"","elastic":{"hostMarginMiB":1024,"idleSeconds":30,"parking":false,"waitSeconds":300},"health":{"ignoredXids":[],"recoverySeconds":120},"kubeletDir":"/var/lib/kubelet","namespace":"gpupool-system","stateDir":"/var/lib/gpupool","watchdog":{"graceSeconds":5,"toleranceMiB":128}}'}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpupool-controller
  namespace: gpupool-system
  uid: b405f1f5-0d93-4eab-acf0-d14e22fef51a
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {settings.json: '{"admission":{"dialects":{"aliyunMemoryUnit":"GiB","hamiMemoryFactor":1,"orionResource":"virtaitech.com/gpu","sharesPerCard":4,"volcanoMemoryFactor":1},"schedulerName":"gpupool"},"evictOverGrant":false,"namespace":"gpupool-system","placement":{"cardPolicy":"priced","computeFloorPercent":5,"nodePolicy":"priced","oversubscriptionRatio":2},"portal":{"enabled":true,"existingSecret":"","prometheusUrl":"","tlsSecret":""},"preemption":{"cpuOnlyVictims":false,"enabled":true,"maxGraceSeconds":600},"replacesVolcano":false}'}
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
kind: ConfigMap
metadata:
  name: gpupool-monitoring
  namespace: gpupool-system
  labels: {app.kubernetes.io/instance: gpupool, app.kubernetes.io/managed-by: Helm, app.kubernetes.io/name: gpupool, app.kubernetes.io/version: 0.1.0}
data: {prometheusUrl: ''}
