# Volcano's syntax: 2048 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: volcano
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 2048
