"""Program: STATE MACHINE ACCESS ARGV... Runs a command in a machine, with the caller's streams."""

import os
import signal
import sys
from pathlib import Path
from types import FrameType
from typing import NoReturn

from gpupool.sandbox.isolation import cgroups, syscalls
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.state import INSIDE_VARIABLE, STATE_VARIABLE, State

MACHINE_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/opt/kubernetes/bin",
    "HOME": "/root",
    "KUBECONFIG": "/etc/kubernetes/admin.conf",
}
# Dozens of Go programs share the host. Tuned as if each had it alone, they waste it on waking and collecting.
SERVICE_ENVIRONMENT = {"GOGC": "400", "GOMAXPROCS": str(max(1, len(os.sched_getaffinity(0)) // 2))}
PROXY_VARIABLES = {"http_proxy", "https_proxy", "all_proxy"}  # no proxy can be reached from inside
WORKING_DIRECTORY = Path("/mnt")
CANNOT_ENTER, CANNOT_RUN, NOT_FOUND = 125, 126, 127  # as env(1) has them


def main() -> None:
    state_folder, name, access, *argv = sys.argv[1:]
    machine = Machine(State(Path(state_folder)), name)
    if (pid := machine.init_pid()) is None:
        _fail(f"the sandbox's {name} is not running. Run `gpupool sandbox up`.", CANNOT_ENTER)
    try:
        if access == "network":
            syscalls.join_namespace(syscalls.open_namespace(pid, "net"))
            _execute(argv, _cluster_environment(machine.state))
        namespaces = {kind: syscalls.open_namespace(pid, kind) for kind in syscalls.NAMESPACES}
        syscalls.join_namespace(namespaces.pop("pid"))
        if child := os.fork():  # only children are in the PID namespace
            _follow(child)
        _execute(argv, _move_in(machine, namespaces, access))
    except OSError as error:
        _fail(f"could not enter {name}: {error}", CANNOT_ENTER)


def _move_in(machine: Machine, namespaces: dict[str, int], access: str) -> dict[str, str]:
    """Returns the environment for the command."""
    syscalls.die_with_parent()
    _, _, cgroup_folders = machine.layout()
    cgroups.join(folder / cgroups.LEAF for folder in cgroup_folders.values())
    os.umask(0o022)
    files = namespaces.pop("mnt")
    if access == "guest":  # it keeps the host's cgroup mounts, so it must keep their names too
        del namespaces["cgroup"]
    for descriptor in namespaces.values():
        syscalls.join_namespace(descriptor)
    if access == "guest":
        syscalls.unshare("mnt")
        syscalls.set_mount_flags(Path("/"), syscalls.MS_REC | syscalls.MS_SLAVE)
        syscalls.mount("proc", Path("/proc"))
        return dict(os.environ)
    callers_folder = syscalls.copy_tree(Path()) if access == "login" else None
    syscalls.join_namespace(files)
    if callers_folder is not None:
        _work_in(callers_folder)
    tuning = SERVICE_ENVIRONMENT if access == "system" else {}
    return {**MACHINE_ENVIRONMENT, **tuning, "TERM": os.environ.get("TERM", "dumb")}


def _work_in(tree: int) -> None:
    """Only this command sees the folder, while other mounts that it makes still reach the machine."""
    syscalls.unshare("mnt")
    syscalls.set_mount_flags(WORKING_DIRECTORY, syscalls.MS_PRIVATE)
    syscalls.attach_tree(tree, WORKING_DIRECTORY)
    syscalls.set_mount_flags(WORKING_DIRECTORY, syscalls.MS_REC | syscalls.MS_SLAVE)
    os.chdir(WORKING_DIRECTORY)


def _cluster_environment(state: State) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name.lower() not in PROXY_VARIABLES}
    return {
        **kept,
        **{f"HELM_{kind}_HOME": str(state.running / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
        "PATH": os.pathsep.join([str(state.tools), os.environ.get("PATH", os.defpath)]),
        "KUBECONFIG": str(state.kubeconfig),
        "KUBECACHEDIR": str(state.running / "kubectl"),
        STATE_VARIABLE: str(state.folder),
        INSIDE_VARIABLE: "1",
    }


def _execute(argv: list[str], environment: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environment)
    except FileNotFoundError:
        _fail(f"{argv[0]}: command not found", NOT_FOUND)
    except (OSError, ValueError) as error:
        _fail(f"cannot run {argv[0]!r}: {getattr(error, 'strerror', error)}", CANNOT_RUN)


def _follow(child: int) -> NoReturn:
    def forward(number: int, _: FrameType | None) -> None:
        os.kill(child, number)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        from_terminal = number in (signal.SIGINT, signal.SIGQUIT) and os.isatty(0)  # the child gets it too
        signal.signal(number, signal.SIG_IGN if from_terminal else forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(status if status >= 0 else 128 - status)


def _fail(message: str, status: int) -> NoReturn:
    print(f"gpupool sandbox: {message}", file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    main()
