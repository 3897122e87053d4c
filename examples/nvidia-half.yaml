# Half a card for each replica. Kubernetes alone refuses a fraction.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nvidia-half
spec:
  replicas: 1
  selector:
    matchLabels: {app: nvidia-half}
  template:
    metadata:
      labels: {app: nvidia-half}
    spec:
      containers:
        - name: main
          image: gpupool.local/workload
          command: [cuda-client, work]
          resources:
            limits:
              nvidia.com/gpu: 0.5
