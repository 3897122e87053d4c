"""The machine's cards, MIG instances and driver, as NVML and the node's files show them."""
