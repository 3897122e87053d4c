"""Where the files that ship with gpupool are, in a wheel or in a checkout."""

from pathlib import Path

from gpupool.errors import GpupoolError

_PACKAGE = Path(__file__).resolve().parent


def native_dir(component: str) -> Path:
    """The built C files of one folder under native/."""
    folder = _PACKAGE / "native" / component
    if not folder.is_dir():
        raise GpupoolError(f"the C libraries are not built ({folder} is missing). Run `make native`.")
    return folder


def chart_dir() -> Path:
    return _bundled("charts") / "gpupool"


def examples_dir() -> Path:
    return _bundled("examples")


def _bundled(name: str) -> Path:
    in_wheel = _PACKAGE / "bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1] / name
