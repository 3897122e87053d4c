"""From kube-scheduler's question to the Binding: reserves room, binds, and wakes pods that wait."""
