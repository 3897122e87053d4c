"""Carries a plan out: writes to Nodes, statuses and DaemonSets, and runs drains and validations."""
