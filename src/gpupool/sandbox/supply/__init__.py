"""Fetches the binaries that a sandbox runs, into a cache that all sandboxes share."""
