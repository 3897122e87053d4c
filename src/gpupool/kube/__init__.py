"""A thin Kubernetes client: requests, watches and the few fields that gpupool reads."""
