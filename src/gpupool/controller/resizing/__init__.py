"""Changes the Grant of a running pod. See docs/resize.md."""
