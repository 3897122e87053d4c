"""What free room is worth, learned from the pods seen so far. See docs/reference/placement.md."""
