"""Builds the container images from files on this host, and serves them to the nodes."""
