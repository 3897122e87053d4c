"""Reads a node's runtime, its containers' files and its driver from outside. It asks gpupool nothing."""

import json
import os
import re
import signal
import stat
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpupool.sandbox.isolation.machine import Machine
from tests.chaos import programs
from tests.chaos.checks.facts import Ask, Card, Container, Entry, Look

TASKS = "run/containerd/io.containerd.runtime.v2.task/k8s.io"
SYSTEM = "gpupool-system"
HTTPS_PORT = 443
REFUSAL = re.compile(
    r'^I(\d{4} \S+) .*"Pod admission denied" podUID="(\S+)" \S+ reason="(\S+)" message="(.*)"$', re.MULTILINE
)
REGISTRATION = re.compile(r'^I(\d{4} \S+) .*"Got registration request from device plugin', re.MULTILINE)
NODE_LISTING = re.compile(r'^I(\d{4} \S+) .*"Caches populated" type="\*v1\.Node"', re.MULTILINE)
GONE = (FileNotFoundError, ProcessLookupError, PermissionError)


class Node:
    def __init__(self, sandbox, name):
        self.name, self._machine = name, Machine(sandbox.state, name)
        self.root = Path(f"/proc/{self._machine.init_pid()}/root")
        self._specs, self._driver, self._lock = {}, None, threading.Lock()
        self._journal, self._journal_bytes = [], 0

    def start(self, nvml):
        programs.install(self.root, nvml)
        if (self.root / "dev/nvidiactl").exists():
            command = self._machine.command([f"{programs.ON_NODE}/cards"])
            self._driver = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, bufsize=0
            )

    def stop(self):
        if self._driver:
            self._driver.communicate()

    def look(self):
        """Its containers ran both before and after the driver was asked, and so all at one moment."""
        with self._lock:
            before = [each for each in map(self._with_holdings, self._containers(system=False)) if each]
            cards = self._cards()
            owners = {pid: self._owner(pid) for card in cards for pid in card.processes}
            containers = [each for each in before if runs(self._proc(each.pid))]
            unsettled = self._task_ids() - {each.id for each in containers}  # starting or ending
            return Look(
                self.name, cards, containers, {p: o for p, o in owners.items() if o and o not in unsettled}
            )

    def own_containers(self):
        """gpupool's."""
        with self._lock:
            return self._containers(system=True)

    def footprint(self, container):
        """Its anonymous memory in MiB, its other open files and its connections to the API server."""
        folder, targets = self._proc(container.pid), []
        with suppress(*GONE, TypeError):
            kib = int(re.search(r"RssAnon:\s+(\d+)", (folder / "status").read_text())[1])
            for link in (folder / "fd").iterdir():
                with suppress(FileNotFoundError):
                    targets.append(str(link.readlink()))
            sockets = [line.split() for line in (folder / "net/tcp").read_text().splitlines()[1:]]
            to_api = {f"socket:[{each[9]}]" for each in sockets if each[2].endswith(f":{HTTPS_PORT:04X}")}
            connections = sum(each in to_api for each in targets)
            return kib / 1024, len(targets) - connections, connections
        return None

    def signal(self, container, number):
        """Says whether it was there. The PID is the node's, so the process is named by its folder."""
        with suppress(*GONE):
            folder = os.open(self._proc(container.pid), os.O_RDONLY)
            try:
                signal.pidfd_send_signal(folder, number)
            finally:
                os.close(folder)
            return True
        return False

    def tenant_folders(self):
        return [path.name for path in (self.root / "var/lib/gpupool/tenants").glob("*")]

    def journal(self):
        with self._lock, (self.root / programs.JOURNAL_FOLDER.lstrip("/") / "tenants").open("rb") as file:
            file.seek(self._journal_bytes)
            for line in file.read().split(b"\n")[:-1]:
                at, *rest = line.decode().split(maxsplit=4)
                self._journal.append(Entry(float(at), *rest))
                self._journal_bytes += len(line) + 1
            return list(self._journal)

    def kubelet_log(self):
        return (self._machine.logs / "kubelet.log").read_text(errors="replace")

    def _proc(self, pid):
        return self.root / "proc" / str(pid)

    def _task_ids(self):
        return {path.name for path in (self.root / TASKS).iterdir()}

    def _containers(self, system):
        known, self._specs = self._specs, {}
        for task in self._task_ids():
            with suppress(*GONE, ValueError):
                self._specs[task] = known.get(task) or self._read_spec(task)
        return [
            container
            for namespace, container in self._specs.values()
            if container.name and (namespace == SYSTEM) == system and runs(self._proc(container.pid))
        ]

    def _read_spec(self, task):
        pid = int((self.root / TASKS / task / "init.pid").read_text())
        spec = json.loads((self.root / TASKS / task / "config.json").read_text())
        names = {key.removeprefix("io.kubernetes.cri."): value for key, value in spec["annotations"].items()}
        ask = Ask.of(dict(each.partition("=")[::2] for each in spec["process"].get("env", ())))
        devices = [(each["path"], each["minor"]) for each in spec["linux"].get("devices", ())]
        who = names["sandbox-uid"], names["sandbox-name"], names.get("container-name", "")
        return names["sandbox-namespace"], _with_devices(Container(task, pid, *who, ask), devices)

    def _with_holdings(self, container):
        """Adds the device nodes that it has beyond its spec, and its limits. None if it is ending."""
        root = self._proc(container.pid) / "root"
        try:
            nodes = [
                (path, path.stat()) for path in (root / "dev").iterdir() if path.name.startswith("nvidia")
            ]
            devices = [(str(path), os.minor(it.st_rdev)) for path, it in nodes if stat.S_ISCHR(it.st_mode)]
            container = _with_devices(container, devices)
            if not (root / ".gpupool").exists():
                return container
            lines = [line.split() for line in (root / ".gpupool/limits/limits").read_text().splitlines()]
        except GONE:
            return container if runs(self._proc(container.pid)) else None
        limits = {line[1]: (int(line[2]), int(line[3])) for line in lines if line[0] == "card"}
        return replace(container, limits=limits, elastic=any(line[0] == "elastic" for line in lines))

    def _cards(self):
        if self._driver is None:
            return []
        self._driver.stdin.write(b"\n")
        line = b""
        while not line.endswith(b"\n"):
            line += (piece := self._driver.stdout.read(1 << 16))
            assert piece, f"the reader of {self.name}'s driver has ended"
        return [
            Card(**each | {"processes": {int(pid): mib for pid, mib in each["processes"].items()}})
            for each in json.loads(line)
        ]

    def _owner(self, pid):
        with suppress(*GONE):
            found = re.search(r"/([0-9a-f]{64})$", (self._proc(pid) / "cgroup").read_text(), re.MULTILINE)
            return runs(self._proc(pid)) and (found[1] if found else "no container")
        return None


def runs(process):
    """By its folder in /proc. One that is ending has given up its root. One that is still runc has yet to
    start its program, and never will if the kubelet was killed meanwhile: containerd keeps such a task."""
    with suppress(*GONE):
        return bool((process / "root").readlink()) and not (process / "comm").read_text().startswith("runc:[")
    return False


def refusals_in(log):
    """When and why the kubelet refused pods, by UID. The status of one that was running may never say."""
    return {uid: (_when(at), f"{reason}: {message}") for at, uid, reason, message in REFUSAL.findall(log)}


def registrations_in(log):
    return [_when(at) for at in REGISTRATION.findall(log)]


def node_listings_in(log):
    return [_when(at) for at in NODE_LISTING.findall(log)]


def _when(stamp):
    """The kubelet's stamps have no year."""
    now = datetime.now(UTC)
    year = now.year - (int(stamp[:2]) > now.month)
    at = datetime.strptime(f"{year}{stamp}Z", "%Y%m%d %H:%M:%S.%f%z")
    return time.monotonic() - (now - at).total_seconds()


def _with_devices(container, devices):
    minors = {minor for path, minor in devices if re.search(r"/nvidia\d+$", path)}
    capabilities = {Path(path).name for path, _ in devices if "/nvidia-caps/" in path}
    return replace(
        container, minors=container.minors | minors, capabilities=container.capabilities | capabilities
    )
