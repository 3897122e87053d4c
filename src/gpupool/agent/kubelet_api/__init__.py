"""The kubelet's gRPC messages."""
