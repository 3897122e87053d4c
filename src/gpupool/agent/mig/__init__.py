"""Follows a node's MIG labels, and reshapes its empty cards. See docs/reference/mig.md."""
