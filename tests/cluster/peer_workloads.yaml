# The forms in which NVIDIA's, Alibaba's and OrionX's guides ask for a GPU.
apiVersion: v1
kind: Pod
metadata: {name: whole-pod, labels: {case: whole-pod}}
spec:
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: v1
kind: Pod
metadata: {name: whole-sample, labels: {case: whole-sample}}
spec:
  restartPolicy: OnFailure
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: whole-job}
spec:
  template:
    metadata: {labels: {case: whole-job}}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: gpupool.local/workload
          command: [cuda-client, work]
          workingDir: /root
          resources: {limits: {nvidia.com/gpu: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: alibaba-memory}
spec:
  template:
    metadata: {labels: {case: alibaba-memory}}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: gpupool.local/workload
          command: [cuda-client, work]
          workingDir: /root
          resources: {limits: {aliyun.com/gpu-mem: 10}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: alibaba-compute}
spec:
  template:
    metadata: {labels: {case: alibaba-compute}}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: gpupool.local/workload
          command: [cuda-client, work]
          workingDir: /root
          resources: {limits: {aliyun.com/gpu-mem: 10, aliyun.com/gpu-core.percentage: 30}}
---
apiVersion: v1
kind: Pod
metadata: {name: orionx, labels: {case: orionx}}
spec:
  schedulerName: orion-scheduler
  hostIPC: true
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      env:
        - {name: ORION_VGPU, value: "1"}
        - {name: ORION_GMEM, value: "4096"}
        - {name: ORION_RATIO, value: "100"}
        - {name: ORION_RESERVED, value: "0"}
        - {name: ORION_CROSS_NODE, value: "0"}
        - {name: ORION_GROUP_ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      resources: {limits: {virtaitech.com/gpu: 1}}
