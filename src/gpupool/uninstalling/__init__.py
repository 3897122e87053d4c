"""Removes what gpupool's own processes wrote to the cluster, which Helm does not know of."""

from gpupool.uninstalling.sweep import clean_up

__all__ = ["clean_up"]
