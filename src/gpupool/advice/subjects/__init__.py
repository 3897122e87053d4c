"""What can be asked about: pods that the cluster has, workloads, and manifests not yet applied."""
