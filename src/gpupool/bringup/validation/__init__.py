"""Proves that a node serves GPU pods, with pods that take the same path as a tenant's."""
