"""The programs that run in the two pods of a remote share. See docs/reference/tunnel.md."""
