# Rancher's form. A test keeps each variable, type and default equal to values.yaml.
categories: [Infrastructure]
questions:
  - variable: platform
    label: Platform
    description: Decides the container runtime's paths and the security settings. auto reads it from the cluster.
    group: General
    type: enum
    options: [auto, kubernetes, openshift, k3s, rke2]
    default: auto
  - variable: migration.mode
    label: Beside another GPU stack
    description: observe only reports. takeover serves the nodes and namespaces labelled gpupool.io/stack=gpupool.
    group: General
    type: enum
    options: [none, observe, takeover]
    default: none
  - variable: controller.replicas
    label: Controller replicas
    description: With two, GPU pods can still be created while one is down.
    group: General
    type: int
    min: 1
    max: 5
    default: 1

  - variable: image.repository
    label: gpupool's image
    description: Where you pushed it, without the tag.
    group: Images
    type: string
    required: true
    default: gpupool
  - variable: image.tag
    label: Tag
    description: Empty for the chart's version.
    group: Images
    type: string
    default: ""
  - variable: global.registry
    label: Registry mirror
    description: For an air-gapped site, such as mirror.example.com:5000/gpu. Every image is then pulled from there.
    group: Images
    type: string
    default: ""

  - variable: pool.driver.enabled
    label: Install NVIDIA's driver
    description: Only on GPU nodes that have none.
    group: Nodes
    type: boolean
    default: true
    show_subquestion_if: true
    subquestions:
      - variable: pool.driver.version
        label: Driver version
        description: Each node's operating system is added to make the image's tag.
        type: string
        required: true
        default: 595.91.07
      - variable: pool.upgrade.automatic
        label: Roll out a new version automatically
        description: Otherwise only to nodes labelled gpupool.io/upgrade=now.
        type: boolean
        default: true
      - variable: pool.upgrade.maxParallel
        label: Nodes upgraded at once
        description: 0 is any number.
        type: int
        min: 0
        max: 1000
        default: 1
  - variable: pool.toolkit.enabled
    label: Install NVIDIA's container toolkit
    description: Only on nodes that get their driver from gpupool. This restarts the container runtime.
    group: Nodes
    type: boolean
    default: true
  - variable: pool.mig.strategy
    label: MIG strategy
    description: single serves instances as nvidia.com/gpu, and mixed by their profile.
    group: Nodes
    type: enum
    options: [none, single, mixed]
    default: single
  - variable: runtimeClassName
    label: RuntimeClass for GPU pods
    description: Usually empty. k3s and RKE2 have the class nvidia, which works only on nodes with NVIDIA's runtime.
    group: Nodes
    type: string
    default: ""
  - variable: agent.kubeletDir
    label: The kubelet's folder
    description: Change it only if the kubelet has its own root-dir.
    group: Nodes
    type: string
    required: true
    default: /var/lib/kubelet

  - variable: dialects.sharesPerCard
    label: Shares per card
    description: A share that names no size gets this part of a card's memory. OrionX calls it VGPU Numbers.
    group: Sharing
    type: int
    min: 1
    max: 100
    default: 4
  - variable: dialects.orionResource
    label: OrionX's resource name
    description: For manifests that were written for OrionX.
    group: Sharing
    type: string
    required: true
    default: virtaitech.com/gpu
  - variable: limits.computeMode
    label: Compute limit
    description: cap always holds a share to its compute. lend lets it use a card's idle time.
    group: Sharing
    type: enum
    options: [cap, lend]
    default: cap
  - variable: preemption.enabled
    label: Preemption
    description: Evict GPU pods for one of higher priority, or to take back a lent guarantee.
    group: Sharing
    type: boolean
    default: true
  - variable: remote.enabled
    label: Cards on other nodes
    description: The engine stands in for NVIDIA's library, so check NVIDIA's licence terms first.
    group: Sharing
    type: boolean
    default: false

  - variable: portal.enabled
    label: Web portal
    description: Its password is in the Secret gpupool-portal.
    group: Portal and monitoring
    type: boolean
    default: true
    show_subquestion_if: true
    subquestions:
      - variable: portal.service.type
        label: Service type
        description: Give it a certificate before you open it beyond the cluster.
        type: enum
        options: [ClusterIP, NodePort, LoadBalancer]
        default: ClusterIP
      - variable: portal.tlsSecret
        label: Certificate
        description: A kubernetes.io/tls Secret. Without one the portal speaks plain HTTP.
        type: secret
        default: ""
  - variable: monitoring.prometheusUrl
    label: Prometheus address
    description: For history. Rancher's is http://rancher-monitoring-prometheus.cattle-monitoring-system:9090.
    group: Portal and monitoring
    type: string
    default: ""
  - variable: monitoring.dashboards.namespace
    label: Namespace for Grafana's dashboards
    description: Rancher's Grafana reads cattle-dashboards. Empty for gpupool's own.
    group: Portal and monitoring
    type: string
    default: ""
