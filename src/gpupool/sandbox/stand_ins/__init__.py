"""Stand-ins for what a GPU node has besides Kubernetes: its hardware, and NVIDIA's installer images."""
