"""The smallest changes that would let a case's pods in: the levers, their search, and the edits."""
