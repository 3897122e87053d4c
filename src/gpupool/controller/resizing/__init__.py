"""Changes the Grant of a running pod. See docs/reference/resize.md."""
