"""What the reconciler knows: the objects that it watches, its record on each Node, and their snapshot."""
