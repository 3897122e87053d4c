"""Every request syntax becomes one Request, or problems that name the field and the fix. Pure."""

from gpupool.dialects.problems import Code, Problem, Severity
from gpupool.dialects.reader import Reading, read_pod
from gpupool.dialects.settings import DialectSettings
from gpupool.dialects.syntaxes import TRIGGER_ANNOTATIONS, application_variables, gpu_resource_names

__all__ = [
    "TRIGGER_ANNOTATIONS",
    "Code",
    "DialectSettings",
    "Problem",
    "Reading",
    "Severity",
    "application_variables",
    "gpu_resource_names",
    "read_pod",
]
