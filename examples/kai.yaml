# KAI's syntax: a quarter of a card's memory.
apiVersion: v1
kind: Pod
metadata:
  name: kai
  annotations:
    gpu-fraction: "0.25"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: main
      image: gpupool.local/workload
      command: [cuda-client, work]
