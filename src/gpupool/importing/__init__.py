"""Turns another stack's settings into gpupool's, and accounts for every field that it leaves behind."""

from gpupool.importing.outcome import Outcome
from gpupool.importing.output import Form, report, to_yaml
from gpupool.importing.recognition import import_files

__all__ = ["Form", "Outcome", "import_files", "report", "to_yaml"]
