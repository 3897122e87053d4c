# gpupool's own syntax: 4 GiB and 30% of the compute of one card.
apiVersion: v1
kind: Pod
metadata:
  name: native
spec:
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources:
        limits:
          gpupool.io/memory: 4Gi
          gpupool.io/compute: 30
