"""Runtimes and shells may allow 1,024 open files, which is fewer than the listeners' bounds do."""

import resource

OPEN_FILES = 65536


def allow_many_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
