#!/usr/bin/env python3
"""Stands in for the installer in NVIDIA's container-toolkit image: the same variables, files and failures.

It finds containerd's process but does not restart it, so the handler that it configures is never served.
This file stands alone and needs only the standard library: it is copied into container images.
"""

import fcntl
import json
import os
import signal
import socket
import struct
import sys
from pathlib import Path
from typing import NoReturn

STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
SOCKETS = {
    "containerd": "/run/containerd/containerd.sock",
    "crio": "/var/run/crio/crio.sock",
    "docker": "/var/run/docker.sock",
}
PROGRAMS = ("nvidia-container-runtime", "nvidia-container-runtime-hook", "nvidia-ctk", "nvidia-cdi-hook")
HANDLER = """version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}.options]
  BinaryName = "{toolkit}/nvidia-container-runtime"
"""


def setting(*names: str, default: str) -> str:
    return next((os.environ[name] for name in names if os.environ.get(name)), default)


def say(message: str, level: str = "info") -> None:
    print(f"level={level} msg={json.dumps(message)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    say(f"error running nvidia-ctk-installer: {message}", "error")
    sys.exit(1)


def main() -> None:
    say("Starting nvidia-ctk-installer")
    runtime = setting("RUNTIME", default="docker")
    if runtime not in SOCKETS:
        fail(f'invalid runtime "{runtime}"; expected one of [containerd | crio | docker]')
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    pid_file = Path(setting("TOOLKIT_PID_FILE", "PID_FILE", default="/run/nvidia/toolkit/toolkit.pid"))
    lock(pid_file)
    try:
        toolkit = Path(setting("TOOLKIT_INSTALL_DIR", "ROOT", default="/usr/local/nvidia"), "toolkit")
        install(toolkit)
        drop_in = configure(runtime, toolkit)
        say("Waiting for signal")
        signal.sigwait(STOP_SIGNALS)
        say("Shutting Down")
        drop_in.unlink(missing_ok=True)
    except OSError as error:
        fail(f"unable to install toolkit: {error}")
    finally:
        pid_file.unlink(missing_ok=True)


def lock(pid_file: Path) -> None:
    try:
        pid_file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(pid_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        fail(f"unable to initialize: unable to get flock on pidfile: {error.strerror}")
    os.write(descriptor, b"%d\n" % os.getpid())


def install(toolkit: Path) -> None:
    say(f"Installing NVIDIA container toolkit to '{toolkit}'")
    driver_root = setting("NVIDIA_DRIVER_ROOT", "DRIVER_ROOT", default="/run/nvidia/driver")
    write(
        toolkit / ".config/nvidia-container-runtime/config.toml",
        f'[nvidia-container-cli]\nroot = "{driver_root}"\n',
    )
    for name in PROGRAMS:
        write(toolkit / name, f'#!/bin/sh\necho "{name}: only a stand-in" >&2\nexit 1\n', 0o755)
    if setting("CDI_ENABLED", "ENABLE_CDI", default="false").lower() in ("true", "1"):
        write_cdi_spec(Path(driver_root))


def write_cdi_spec(driver_root: Path) -> None:
    """For management containers only. The spec for tenants is the device plugin's business."""
    say("Generating CDI spec for management containers")
    mounted = Path(setting("DRIVER_ROOT_CTR_PATH", default="/run/nvidia/driver"))
    libraries = [path.relative_to(mounted) for path in mounted.glob("usr/lib/*/libcuda.so.*.*")]
    nodes = [path.relative_to(mounted) for path in mounted.glob("dev/nvidia*") if path.is_char_device()]
    if not (libraries and nodes):
        fail("error generating CDI specification: failed to locate libcuda.so")
    kind = setting("CDI_KIND", default="management.nvidia.com/gpu")
    edits = {"deviceNodes": [{"path": f"/{node}", "hostPath": str(driver_root / node)} for node in nodes]}
    mounts = [
        {"hostPath": str(driver_root / path), "containerPath": f"/{path}", "options": ["ro", "rbind"]}
        for path in libraries
    ]
    spec = {
        "cdiVersion": "0.5.0",
        "kind": kind,
        "devices": [{"name": "all", "containerEdits": edits}],
        "containerEdits": {"mounts": mounts},
    }
    folder = Path(setting("CDI_OUTPUT_DIR", default="/var/run/cdi"))
    write(folder / f"{kind.replace('/', '-')}.yaml", json.dumps(spec, indent=2))


def configure(runtime: str, toolkit: Path) -> Path:
    """Returns the drop-in that it wrote."""
    if setting("RUNTIME_RESTART_MODE", default="signal") != "none":
        find_process(runtime)
    config = Path(setting("RUNTIME_CONFIG", "CONTAINERD_CONFIG", default="/etc/containerd/config.toml"))
    drop_in = Path(setting("RUNTIME_DROP_IN_CONFIG", default="/etc/containerd/conf.d/99-nvidia.toml"))
    on_node = Path(setting("RUNTIME_DROP_IN_CONFIG_HOST_PATH", default=str(drop_in)))
    name = setting("NVIDIA_RUNTIME_NAME", "CONTAINERD_RUNTIME_CLASS", default="nvidia")
    write(drop_in, HANDLER.format(name=name, toolkit=toolkit))
    text = config.read_text() if config.exists() else "version = 2\n"
    if "imports" not in text:
        write(config, f'imports = ["{on_node.parent}/*.toml"]\n{text}')
    return drop_in


def find_process(runtime: str) -> None:
    address = setting("RUNTIME_SOCKET", "CONTAINERD_SOCKET", "DOCKER_SOCKET", default=SOCKETS[runtime])
    failure = f"unable to setup runtime: unable to restart {runtime}"
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
        except OSError as error:
            fail(f"{failure}: unable to dial: dial unix {address}: connect: {error.strerror}")
        pid, _, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if not pid:
        fail(f"{failure}: its process is not in this PID namespace")


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


if __name__ == "__main__":
    main()
