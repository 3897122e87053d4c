apiVersion: v1
kind: ConfigMap
metadata:
  name: slicing
data:
  a100: |-
    version: v1
    sharing:
      timeSlicing:
        resources:
          - {name: nvidia.com/gpu, replicas: 8}
  t4: |-
    version: v1
    flags:
      migStrategy: none
    sharing:
      timeSlicing:
        failRequestsGreaterThanOne: true
        resources:
          - {name: nvidia.com/gpu, replicas: 3}
          - {name: nvidia.com/mig-1g.5gb, replicas: 2}
