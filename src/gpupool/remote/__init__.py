"""What the two pods of a remote share look like, and know of each other. See docs/reference/tunnel.md.

Pure. The programs that run in those pods are in gpupool.tunnel; they start with every pod, so this file
imports nothing.
"""
