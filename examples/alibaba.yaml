# Alibaba's syntax: 3 GiB and 25% of the compute.
apiVersion: v1
kind: Pod
metadata:
  name: alibaba
spec:
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources:
        limits:
          aliyun.com/gpu-mem: 3
          aliyun.com/gpu-core.percentage: 25
