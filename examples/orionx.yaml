# OrionX's syntax: 2048 MiB and 20% of the compute.
apiVersion: v1
kind: Pod
metadata:
  name: orionx
spec:
  schedulerName: orion-scheduler
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      env:
        - {name: ORION_VGPU, value: "1"}
        - {name: ORION_GMEM, value: "2048"}
        - {name: ORION_RATIO, value: "20"}
      resources:
        limits:
          virtaitech.com/gpu: 1
