"""Which cgroups a process is in, for the driver's own memory limit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cgroups_of(pid: int) -> list[os.stat_result]:
    """The folders of its cgroups and their ancestors, in every mounted hierarchy."""
    folders = []
    with suppress(OSError):  # the process, or its cgroup, may be gone already
        for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            folders += [
                folder.stat() for folder in _folders(controllers, PurePosixPath(path)) if folder.is_dir()
            ]
    return folders


def _folders(controllers: str, cgroup: PurePosixPath) -> Iterator[Path]:
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        matches = (
            kind == "cgroup" and controllers.split(",")[0] in options if controllers else kind == "cgroup2"
        )
        if matches and cgroup.is_relative_to(root):
            inside = cgroup.relative_to(root)
            yield from (Path(mount_point, part) for part in (inside, *inside.parents))
