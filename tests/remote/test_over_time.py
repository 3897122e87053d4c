"""What takes many seconds to show. All are set going first, so that they wait side by side."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import pytest
from cryptography import x509

from gpupool.remote import names
from gpupool.tunnel.proxy import HANDSHAKE_S
from tests.remote.echoing import client_hello, echoes, echoing_tunnel, enter, is_alive
from tests.support.waiting import eventually

# Keeps bytes in flight, so that TCP sends no keepalive on this connection.
BUSY = """
import socket, sys, threading
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def send():
    while True:
        connection.sendall(bytes(1000))
        threading.Event().wait(0.002)
threading.Thread(target=send, daemon=True).start()
while connection.recv(1 << 16):
    pass
"""


@contextmanager
def network():
    """The PID of a process that holds a new network namespace, and the prefix that enters it."""
    with subprocess.Popen(
        ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        os.write(holder.stdin.fileno(), b"\n")
        assert holder.stdout.readline(), "unshare failed"
        yield holder.pid, ("nsenter", f"--net=/proc/{holder.pid}/ns/net")


def working_connection(tenant):
    """stunnel closes its port for an instant at each renewal. The engine's client tries again too."""
    with suppress(ConnectionError):
        connection = enter(tenant)
        return connection if echoes(connection) else connection.close()
    return None


def ip(inside, *commands):
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@pytest.fixture(scope="module")
def cut_link(stunnel):
    if os.geteuid() != 0:
        yield None
        return
    with ExitStack() as stack:
        (_, there), (pid, here) = stack.enter_context(network()), stack.enter_context(network())
        ip(there, f"link add wire type veth peer name cable netns {pid}")
        ip(there, "address add 192.0.2.1/24 dev wire", "link set wire up")
        ip(here, "address add 192.0.2.2/24 dev cable", "link set cable up", "link set lo up")
        server, tenant = stack.enter_context(echoing_tunnel(host="192.0.2.1", networks=(there, here)))
        program = tenant.start([sys.executable, "-ISc", BUSY, *map(str, tenant.entrance)])
        eventually(server.children)
        # Packets vanish, and neither end is told.
        ip(here, "neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:01 dev cable nud permanent")
        yield server, tenant, program, time.time()


@pytest.fixture(scope="module")
def renewing(stunnel):
    with echoing_tunnel("--lifetime=6") as (server, tenant):
        connection = eventually(lambda: working_connection(tenant))
        leaves = [pod.folders.keys / "leaf.pem" for pod in (server, tenant)]
        ends = [x509.load_pem_x509_certificate(each.read_bytes()).not_valid_after_utc for each in leaves]
        with connection:
            yield server, tenant, connection, max(ends)


@pytest.fixture(scope="module")
def stalled(renewing):
    """For each kind of handshake, the seconds until it was hung up on. Each sends a byte now and then."""
    server, lasted_s = renewing[0], {}
    starts = {
        "unnamed": b"\x16\x03\x01\x0f\x00",
        "named": client_hello(server.name) + b"\x17\x03\x03\x0f\x00",
    }

    def trickle(kind):
        began = time.monotonic()
        with suppress(OSError), server.call() as connection:
            connection.sendall(starts[kind])
            while True:
                time.sleep(0.25)
                connection.send(b"\0")
        lasted_s[kind] = time.monotonic() - began

    for kind in starts:
        threading.Thread(target=trickle, args=[kind], daemon=True).start()
    return lasted_s


@pytest.fixture(scope="module")
def restarted(stunnel):
    with echoing_tunnel() as (server, tenant), enter(tenant) as connection:
        assert echoes(connection)
        stopped_at = time.time()
        server.launcher.terminate()
        server.launcher.wait()
        server.start_engine()
        tenant.wait_for_state("lost the link to node2")
        yield tenant, connection, stopped_at


pytestmark = pytest.mark.usefixtures("cut_link", "stalled", "restarted")


def test_connections_outlast_the_certificates_that_opened_them(renewing):
    _, tenant, connection, expiry = renewing
    eventually(lambda: datetime.now(UTC).timestamp() > expiry.timestamp() + 1)
    assert echoes(connection)
    eventually(lambda: working_connection(tenant), timeout_s=30).close()
    assert "lost" not in tenant.log


def test_a_short_loss_is_shown_until_a_probe_must_have_seen_it(restarted):
    tenant, connection, stopped_at = restarted
    tenant.wait_for_state()
    assert tenant.state_changed_at - stopped_at > 2 * names.READINESS_PERIOD_S
    assert not echoes(connection)
    with enter(tenant) as newcomer:
        assert echoes(newcomer)


def test_a_handshake_that_trickles_is_ended(renewing, stalled):
    eventually(lambda: len(stalled) == 2, timeout_s=4 * HANDSHAKE_S)
    assert min(stalled.values()) >= HANDSHAKE_S
    assert echoes(renewing[2])


def test_a_cut_link_ends_the_connections_at_both_ends(cut_link):
    if not cut_link:
        pytest.skip("network namespaces need root")
    server, tenant, program, cut_at = cut_link
    tenant.wait_for_state("lost the link to node2")
    assert tenant.state_changed_at - cut_at < 30
    program.wait(30)
    eventually(lambda: not any(map(is_alive, server.children())), timeout_s=30)
    tenant.sidecar.terminate()
    assert tenant.sidecar.wait() == 0
    assert tenant.folders.termination_log.read_text() == "lost the link to node2"
