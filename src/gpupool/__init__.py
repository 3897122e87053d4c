"""GPU pooling for Kubernetes. The public interfaces are the command, the chart and the manifests."""

__version__ = "0.2.0"
