"""Program: tries what a machine will need, in namespaces that end with it. Capabilities alone do not tell."""

import sys
from pathlib import Path

from gpupool.sandbox.isolation import syscalls


def main() -> None:
    try:
        syscalls.unshare(*syscalls.NAMESPACES)
        syscalls.set_mount_flags(Path("/"), syscalls.MS_REC | syscalls.MS_PRIVATE)
        syscalls.mount("sysfs", Path("/sys/fs/cgroup"), flags=syscalls.MS_RDONLY)
    except OSError as error:
        sys.exit(error.strerror)


if __name__ == "__main__":
    main()
