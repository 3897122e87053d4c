"""The two pods of a remote share as processes of this machine, with the kubelet's and the controller's parts
played here. The tests, the benchmark and `make gpu-test` use it."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpupool.files import write_atomically
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.remote import engine, names
from gpupool.remote.link import Link, Peer
from gpupool.remote.tenant_pod import COPY_SCRIPT
from gpupool.tunnel.folders import Folders
from tests.support.waiting import eventually

NODE = "node2"
REMOTE = Grant(node="node1", containers=(), legs=(Grant(node=NODE, containers=()),))


def free_port(host="127.0.0.1"):
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def short_folder():
    """The path of a Unix socket has at most 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="gpupool-", dir="/tmp") as folder:
        yield Path(folder)


class Pod(ExitStack):
    """On leaving, it ends what it started. `inside` is a command prefix that enters a network."""

    def __init__(self, root, grant=REMOTE, inside=()):
        super().__init__()
        self.root, self.folders, self.inside = root, Folders.under(root), inside
        for folder in (self.folders.keys, self.folders.facts, self.folders.shared, root / "dev"):
            folder.mkdir(parents=True)
        (self.folders.facts / names.GRANT_FILE).write_text(stored.encode(grant))
        self.write_link("")

    def write_link(self, text):
        write_atomically(self.folders.facts / names.LINK_FILE, text.encode())

    def trust(self, other, address=""):
        peer = Peer(node=NODE, uid=other.root.name, address=address, certificate=other.certificate)
        self.write_link(stored.encode(Link(peers=(peer,))))

    def tunnel(self, *arguments):
        return [sys.executable, "-m", "gpupool", "tunnel", f"--root={self.root}", *map(str, arguments)]

    def prepare(self, side):
        subprocess.run(self.tunnel(f"prepare-{side}"), check=True)
        if self.folders.termination_log.exists():
            self.certificate = self.folders.termination_log.read_text()
            self.folders.termination_log.unlink()

    def start(self, argv, **options):
        with (self.root / "log").open("a") as log:
            process = subprocess.Popen([*self.inside, *argv], stdout=log, stderr=log, **options)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    @property
    def log(self):
        return (self.root / "log").read_text()

    @property
    def state(self):
        return (self.folders.shared / names.STATE_FILE).read_text().strip()

    @property
    def state_changed_at(self):
        return (self.folders.shared / names.STATE_FILE).stat().st_mtime

    def wait_for_state(self, wanted=names.READY):
        try:
            eventually(lambda: self.state.startswith(wanted), timeout_s=60)
        except AssertionError:
            raise AssertionError(f"the state is {self.state!r}, not {wanted!r}:\n{self.log}") from None


class ServerPod(Pod):
    def open(self, *options, host="127.0.0.1"):
        self.prepare("server")
        self.host, self.port = host, free_port()
        self.sidecar = self.start(self.tunnel("server", f"--host={host}", f"--port={self.port}", *options))
        return self

    def confined(self, *argv):
        shared = self.folders.shared
        return [str(each) for each in (shared / names.LAUNCHER, shared / names.ENGINE_SOCKET, *argv)]


class TenantPod(Pod):
    def copy_engine(self, folder):
        libraries = [folder / name for name in engine.CLIENT_LIBRARIES]
        subprocess.run(
            ["sh", "-c", COPY_SCRIPT, "copy", self.folders.shared / names.COPIED_FOLDER, *libraries],
            env=os.environ | {engine.SERVERS_VARIABLE: "some", "LD_LIBRARY_PATH": str(folder / "lib")},
            check=True,
        )

    def open(self, engine_folder, server_port, *options):
        self.copy_engine(engine_folder)
        self.prepare("client")
        self.entrance = names.CLIENT_HOST, free_port(names.CLIENT_HOST)
        ports = f"--port={server_port}", f"--first-port={self.entrance[1]}"
        self.sidecar = self.start(self.tunnel("client", *ports, *options))
        return self

    def join(self, server):
        server.trust(self)
        self.trust(server, server.host)

    @property
    def variables(self):
        """For the tenant's program. In a pod, /etc/ld.so.preload does the work of LD_PRELOAD."""
        return engine.CLIENT_VARIABLES | {
            engine.SERVERS_VARIABLE: engine.server_list([self.entrance]),
            "LD_PRELOAD": ":".join((self.folders.shared / names.PRELOAD_FILE).read_text().split()),
        }
