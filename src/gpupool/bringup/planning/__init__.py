"""Decides, from a snapshot alone, each node's stage and whose turn it is to be upgraded. No I/O."""
