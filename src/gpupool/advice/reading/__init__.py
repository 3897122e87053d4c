"""Reads the cluster with the asker's own rights."""
