"""The node's pods, their processes, and the files that the agent keeps for each container."""
