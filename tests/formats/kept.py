"""The samples. Each release's own code wrote its folder, in a sandbox for the most part."""

from functools import cache
from pathlib import Path

import pytest
import yaml

RELEASES = sorted(Path(__file__).with_name("samples").iterdir())
NEWEST = RELEASES[-1]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@cache
def objects(release):
    return list(yaml.load_all((release / "objects.yaml").read_text(), yaml.CSafeLoader))


def of_kind(release, kind):
    found = {each["metadata"]["name"]: each for each in objects(release) if each["kind"] == kind}
    assert found, f"{release.name} has no {kind}"
    return found


def marks(release):
    """The keys and values of all labels and annotations, a pod template's too."""
    for each in objects(release):
        for holder in (each, each.get("spec", {}).get("template", {})):
            for part in ("labels", "annotations"):
                yield from holder.get("metadata", {}).get(part, {}).items()


def lost(sample, read_back, path=""):
    """Where a value of the sample has not survived. One that says nothing may be left out."""
    if isinstance(sample, dict) and isinstance(read_back, dict):
        return [found for key in sample for found in lost(sample[key], read_back.get(key), f"{path}.{key}")]
    if isinstance(sample, list) and isinstance(read_back, list) and len(sample) == len(read_back):
        return [found for pair in zip(sample, read_back, strict=True) for found in lost(*pair, f"{path}[]")]
    return [] if sample == read_back or (read_back is None and not sample) else [path]
