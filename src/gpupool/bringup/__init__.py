"""Takes each node with a card through driver, toolkit, agent and validation, as the GpuPool says."""
