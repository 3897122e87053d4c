"""A machine: a set of namespaces held open by its PID 1, with a root file system and services of its own."""

import json
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpupool.errors import GpupoolError
from gpupool.sandbox.host import python_module
from gpupool.sandbox.isolation.cgroups import LEAF, make_child
from gpupool.sandbox.state import State

# network: the caller's own files and processes, on the machine's network.
# guest:   a process of the machine that sees the host's files, as gpupool's Python needs to.
# system:  wholly inside.    login: the same, with the caller's working directory brought along.
Access = Literal["network", "guest", "system", "login"]
SUPERVISOR = '(cd /; exec "$@") & echo $! > $0.pid; wait $!; echo $? > $0.exit'
LOG_TAIL_LINES = 15
LOG_LINE_CHARACTERS = 400


@dataclass(frozen=True)
class Machine:
    state: State
    name: str

    @property
    def folder(self) -> Path:
        return self.state.running / self.name

    @property
    def files(self) -> Path:
        """Laid over the machine's root when it boots."""
        return self.folder / "files"

    @property
    def logs(self) -> Path:
        """Its /var/log."""
        return self.state.logs / self.name

    @property
    def pid_file(self) -> Path:
        return self.folder / "init.json"

    def write_file(self, path: str, content: str | Mapping[str, object]) -> None:
        target = self.files / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))

    def boot(self, layers: Sequence[Path], mounts: Mapping[str, Path], cgroups: Mapping[str, Path]) -> None:
        """`layers` make up the root, topmost first; `mounts` are host folders to show at those paths."""
        self.logs.mkdir(parents=True, exist_ok=True)
        own_cgroups = {name: make_child(parent, self.name) for name, parent in cgroups.items()}
        for folder in own_cgroups.values():
            make_child(folder, LEAF)
        layout = {
            "layers": [self.files, *layers],
            "mounts": {"/var/log": self.logs, **mounts},
            "cgroups": own_cgroups,
        }
        (self.folder / "layout.json").write_text(json.dumps(layout, default=str))
        with (self.logs / "boot.log").open("w") as log:
            command = [*python_module("isolation.boot"), str(self.state.folder), self.name]
            booted = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        if booted != 0:
            raise GpupoolError(f"{self.name} did not boot.\n{self.log_tail('boot')}")

    def layout(self) -> tuple[list[Path], dict[str, Path], dict[str, Path]]:
        """The layers, mounts and cgroups that it boots with."""
        stored = json.loads((self.folder / "layout.json").read_text())
        mounts, cgroups = (
            {key: Path(path) for key, path in stored[part].items()} for part in ("mounts", "cgroups")
        )
        return [Path(layer) for layer in stored["layers"]], mounts, cgroups

    def record_init(self, pid: int) -> None:
        self.pid_file.write_text(json.dumps([pid, _process_identity(pid)]))

    def init_pid(self) -> int | None:
        """The host's number for the machine's PID 1, if that very process still runs."""
        try:
            pid, identity = json.loads(self.pid_file.read_text())
            return int(pid) if _process_identity(pid) == identity else None
        except (OSError, ValueError):
            return None

    def command(self, argv: Sequence[str], access: Access = "system") -> list[str]:
        return [*python_module("isolation.enter"), str(self.state.folder), self.name, access, *argv]

    def run(self, script: str, purpose: str, access: Access = "system", pass_fds: Sequence[int] = ()) -> None:
        result = subprocess.run(
            self.command(["/bin/sh", "-ec", script], access),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,  # Ctrl-C in the caller's terminal must not reach the services
            pass_fds=pass_fds,
            check=False,
        )
        if result.returncode:
            raise GpupoolError(f"could not {purpose} on {self.name}: {result.stderr.strip()}")

    def start(
        self, services: Mapping[str, Sequence[str]], access: Access = "system", pass_fds: Sequence[int] = ()
    ) -> None:
        """Each gets NAME.log and NAME.pid among the logs, and NAME.exit when it ends."""
        lines = [f"cd {shlex.quote(str(self.logs)) if access == 'guest' else '/var/log'}"]
        for name, argv in services.items():
            lines.append(f"rm -f {name}.exit")
            lines.append(f"{shlex.join(['/bin/sh', '-c', SUPERVISOR, name, *argv])} >> {name}.log 2>&1 &")
        self.run("\n".join(lines), f"start {', '.join(services)}", access, pass_fds)

    def stop(self, service: str, signal: str = "TERM") -> None:
        ended = f"[ -s {service}.exit ]"
        script = f"""cd /var/log
            {ended} || kill -{signal} $(cat {service}.pid)
            for _ in $(seq 200); do {ended} && exit; sleep 0.05; done
            kill -9 $(cat {service}.pid)
            until {ended}; do sleep 0.05; done"""
        self.run(script, f"stop {service}")

    def ended_services(self) -> dict[str, int]:
        statuses = {path.stem: path.read_text() for path in sorted(self.logs.glob("*.exit"))}
        return {name: int(status) for name, status in statuses.items() if status}

    def log_tail(self, service: str) -> str:
        return log_tail(self.logs / f"{service}.log")


def log_tail(path: Path) -> str:
    lines = path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:] if path.is_file() else []
    return "\n".join(
        [f"The end of {path}:", *(f"  {line[:LOG_LINE_CHARACTERS]}" for line in lines or ["(empty)"])]
    )


def _process_identity(pid: int) -> str:
    """Tells a process from any later one with its number, across reboots too."""
    state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    start_ticks = fields[18]
    return "ended" if state == "Z" else f"{boot} {start_ticks}"
