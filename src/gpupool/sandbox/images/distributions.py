"""The installed Python distributions that another one needs, and their files."""

import importlib.metadata
import re
import shutil
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.sandbox.images.layers import copy_file

REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)\s*(?:\[(?P<extras>[^]]*)\])?[^;]*(?:;(?P<marker>.*))?")


def dependency_closure(name: str) -> list[Distribution]:
    """Everything that `name` needs at run time, less itself."""
    found: dict[str, Distribution] = {}
    wanted = list(_requirements(installed(name), ""))
    seen: set[tuple[str, str]] = set()
    while wanted:
        distribution, extra = wanted.pop()
        if (distribution.name, extra) not in seen:
            seen.add((distribution.name, extra))
            found[distribution.name] = distribution
            wanted += _requirements(distribution, extra)
    return [found[key] for key in sorted(found)]


def installed(name: str) -> Distribution:
    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        raise GpupoolError(
            f"the sandbox builds its images from installed packages, and {name} is not installed. "
            "Install gpupool again, with its dependencies."
        ) from None


def _requirements(distribution: Distribution, extra: str) -> Iterator[tuple[Distribution, str]]:
    for match in filter(None, map(REQUIREMENT.match, distribution.requires or ())):
        marker = match["marker"] or ""
        for_extras = re.findall(r"""extra\s*==\s*['"]([^'"]+)""", marker)
        if for_extras and extra not in for_extras:
            continue
        # The installer has judged the other markers already: what it left out is not needed.
        if marker and not any(importlib.metadata.distributions(name=match["name"])):
            continue
        for wanted_extra in {"", *(match["extras"] or "").replace(",", " ").split()}:
            yield installed(match["name"]), wanted_extra


def copy_distributions(distributions: Iterable[Distribution], site_packages: Path) -> None:
    for distribution in distributions:
        for relative in _entries(distribution):
            source = Path(str(distribution.locate_file(relative)))
            if source.is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, site_packages / relative, ignore=ignore, dirs_exist_ok=True)
            elif source.is_file():
                copy_file(source, site_packages / relative)


def _entries(distribution: Distribution) -> list[str]:
    if distribution.read_text("RECORD") is None:  # packaged by a Linux distribution
        modules = (distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
        return [*modules, *(f"{module}.py" for module in modules)]
    files = distribution.files or ()
    return [str(file) for file in files if file.parts[0] != ".." and "__pycache__" not in file.parts]
