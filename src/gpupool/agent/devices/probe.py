"""Joins a container's cgroups, and prints the device nodes that they forbid: CGROUP... -- NODE...

Run as a program of its own, with the standard library alone. access(2) asks the cgroups just as open(2)
does, but never reaches the driver.
"""

import os
import sys


def main(arguments: list[str]) -> None:
    split = arguments.index("--")
    nodes = [node for node in arguments[split + 1 :] if os.access(node, os.R_OK | os.W_OK)]
    if not nodes:
        sys.exit("the agent itself cannot open the device nodes")
    try:
        for cgroup in arguments[:split]:
            os.write(os.open(f"{cgroup}/cgroup.procs", os.O_WRONLY), b"0")
    except OSError as error:
        sys.exit(f"cannot join its cgroup: {error.strerror}")
    os.write(1, "".join(f"{node}\n" for node in nodes if not os.access(node, os.R_OK | os.W_OK)).encode())
    os._exit(0)  # at once, since whatever it now uses is charged to the container


if __name__ == "__main__":
    main(sys.argv[1:])
