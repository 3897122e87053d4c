"""What the agent tells others: its GpuNode, metrics, events and findings."""
