"""Takes a part of the cluster away for the length of a block."""

import base64
import http.client
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from urllib.parse import urlsplit

from gpupool.sandbox.cluster import control_plane, node_config
from gpupool.sandbox.cluster.api import TIMEOUT_S, exchange
from gpupool.sandbox.cluster.node import Node
from gpupool.sandbox.cluster.waiting import NotYetError, wait_for
from gpupool.sandbox.isolation.machine import Machine


def kubelet_killed(node: Node) -> AbstractContextManager[None]:
    return _killed(node.machine, "kubelet", node_config.kubelet_command(node.number))


def api_server_killed(control: Machine) -> AbstractContextManager[None]:
    return _killed(control, "kube-apiserver", control_plane.API_SERVER)


@contextmanager
def link_cut(control: Machine, node: Node) -> Iterator[None]:
    """Packets vanish, as behind a dead switch: neither end is told."""
    control.run(f"ip link set {node.name} nomaster", f"cut the link to {node.name}")
    try:
        yield
    finally:
        control.run(f"ip link set {node.name} master bridge0", f"mend the link to {node.name}")


def expire_watches(control: Machine) -> None:
    """Compaction alone expires nothing: the API server serves watches from its cache. So etcd is restarted
    and compacted behind its back. It then rebuilds the cache, and answers each client's next watch with 410.
    """
    control.run("kill -STOP $(cat /var/log/kube-apiserver.pid)", "pause the API server")
    try:
        with _killed(control, "etcd", control_plane.ETCD):
            pass
        write = {"key": base64.b64encode(b"/gpupool-sandbox").decode()}
        wait_for("etcd", lambda: _ask_etcd(control, "put", write), [], lambda: control.log_tail("etcd"))
        revision = _ask_etcd(control, "put", write)["header"]["revision"]
        _ask_etcd(control, "compaction", {"revision": revision})
    finally:
        control.run("kill -CONT $(cat /var/log/kube-apiserver.pid)", "resume the API server")


@contextmanager
def _killed(machine: Machine, service: str, argv: Sequence[str]) -> Iterator[None]:
    machine.stop(service, "KILL")
    try:
        yield
    finally:
        machine.start({service: argv})


def _ask_etcd(control: Machine, method: str, body: object) -> Any:
    connection = http.client.HTTPConnection(urlsplit(control_plane.ETCD_URL).netloc, timeout=TIMEOUT_S)
    status, content = exchange(control, "etcd", connection, "POST", f"/v3/kv/{method}", body)
    if status >= 300:
        raise NotYetError(f"etcd refuses {method}: {content.decode(errors='replace')}")
    return json.loads(content)
