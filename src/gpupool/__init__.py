"""GPU pooling for Kubernetes. The interfaces are the command, the chart and the manifests, not this package."""

__version__ = "0.1.0"
