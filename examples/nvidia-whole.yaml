# NVIDIA's syntax: a whole card, chosen by a feature-discovery label.
apiVersion: v1
kind: Pod
metadata:
  name: nvidia-whole
spec:
  nodeSelector:
    nvidia.com/gpu.family: turing
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
      resources:
        limits:
          nvidia.com/gpu: 1
