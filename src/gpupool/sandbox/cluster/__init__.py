"""Kubernetes and gpupool, running on the machines."""
