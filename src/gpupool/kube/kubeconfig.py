"""The context that kubectl would use, from the files that it would merge."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpupool.errors import GpupoolError

Section = dict[str, Any]
# These are relative to the file that names them.
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    namespace: str
    cluster: Section
    user: Section


def search_path(flag: str | None) -> str:
    return flag or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")


def kubeconfig_files(flag: str | None) -> list[Path]:
    paths = (Path(each).expanduser() for each in search_path(flag).split(os.pathsep))
    return [path for path in paths if path.is_file()]


def read_context(files: Sequence[Path], name: str | None) -> Context:
    """Where several files set the same thing, the first has the word."""
    try:
        return _context({path: yaml.safe_load(path.read_bytes()) or {} for path in files}, name)
    except yaml.MarkedYAMLError as error:
        # Its own text would quote the line, which may hold a token.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise unusable(files, f"it is not valid YAML{line}") from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise unusable(files, error) from error
    except (AttributeError, KeyError, TypeError) as error:
        raise unusable(files, "it is not laid out as one. Check it with `kubectl config view`") from error


def unusable(files: Sequence[Path], cause: object) -> GpupoolError:
    return GpupoolError(f"cannot use the kubeconfig {os.pathsep.join(map(str, files))}: {cause}")


def _context(documents: dict[Path, Section], name: str | None) -> Context:
    contexts = _merged(documents, "context")
    name = name or next(filter(None, (each.get("current-context") for each in documents.values())), None)
    if name not in contexts:
        lack = f"it has no context {name!r}" if name else "it has no current context"
        names = ", ".join(map(repr, contexts))
        raise ValueError(f"{lack}. Pass --context with one of {names}" if names else lack)
    context = contexts[name]
    cluster = _merged(documents, "cluster").get(context.get("cluster", ""), {})
    if not cluster.get("server"):
        raise ValueError(f"the context {name!r} has no cluster with a server")
    user = _merged(documents, "user").get(context.get("user", ""), {})
    return Context(str(context.get("namespace") or "default"), cluster, user)


def _merged(documents: dict[Path, Section], kind: str) -> dict[str, Section]:
    merged: dict[str, Section] = {}
    for path, document in documents.items():
        for entry in document.get(f"{kind}s") or ():
            section = {key: value for key, value in (entry.get(kind) or {}).items() if value}
            files = {key: str(path.absolute().parent / section[key]) for key in _FILE_KEYS if key in section}
            merged.setdefault(entry["name"], section | files)
    return merged
