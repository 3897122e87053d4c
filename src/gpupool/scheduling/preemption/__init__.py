"""Who must leave so that a pod or a gang can run. Decides only; the controller evicts."""
