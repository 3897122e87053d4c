# HAMi's syntax: 3000 MiB and 20% of the compute.
apiVersion: v1
kind: Pod
metadata:
  name: hami
spec:
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
          nvidia.com/gpucores: 20
