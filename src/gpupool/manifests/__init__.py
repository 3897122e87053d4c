"""Reads manifest files offline, and puts their pod templates through admission."""

from gpupool.manifests.report import FoundProblem, FoundRequest, Report, check_sources

__all__ = ["FoundProblem", "FoundRequest", "Report", "check_sources"]
