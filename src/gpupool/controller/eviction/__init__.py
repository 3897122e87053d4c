"""Evicts pods: for those that outrank them, for a broken gang, and for going over a Grant."""
