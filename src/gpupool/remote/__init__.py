"""What the two pods of a remote share look like, and what they are told of each other. See docs/tunnel.md.

Pure. The programs that run in those pods are in gpupool.tunnel; they start with every pod, so this file
imports nothing.
"""
