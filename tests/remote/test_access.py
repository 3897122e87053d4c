"""Who gets through the tunnel, and what the others can cost."""

import os
import shutil
import socket
import ssl
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from gpupool.tunnel import credentials, gate
from gpupool.tunnel.credentials import Credentials, Side
from tests.remote.echoing import (
    PATIENCE_S,
    children_of,
    client_hello,
    echoes,
    echoing_tunnel,
    enter,
    tls_context,
    wait_for_hang_up,
)
from tests.remote.engines import small_engine
from tests.remote.loopback import TenantPod, short_folder
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def tunnel(stunnel):
    with echoing_tunnel() as pods:
        yield pods


@pytest.fixture
def server(tunnel):
    """A connection of the tenant's runs through each test, and must outlast it."""
    server, tenant = tunnel
    tenant.wait_for_state()
    with enter(tenant) as running:
        assert echoes(running)
        yield server
        assert echoes(running)


def leaf(folder, side=Side.CLIENT, age=timedelta()):
    keys = Credentials(folder, side)
    keys.create_authority()
    keys.renew_if_due(datetime.now(UTC) - age)
    return keys.leaf_file


def pod_with_keys_in(folder):
    return SimpleNamespace(root=folder, certificate=Credentials(folder, Side.CLIENT).create_authority())


def own(folder, tenant, **options):
    shutil.copy(tenant.folders.keys / "authority.pem", folder)
    return leaf(folder, **options)


def forged(folder, tenant):
    """Its issuer has the name of the tenant's authority, and another key."""
    key, real = ec.generate_private_key(ec.SECP256R1()), tenant.certificate.encode()
    name, now = x509.load_pem_x509_certificate(real).subject, datetime.now(UTC)
    builder = credentials._builder(name, key, now - timedelta(1), now + timedelta(1)).issuer_name(name)
    credentials._write(folder / "authority.pem", key, builder.sign(key, hashes.SHA256()))
    return leaf(folder)


def gets_through(server, context, name):
    with (
        suppress(ConnectionError, ssl.SSLError),
        context.wrap_socket(server.call(), server_hostname=name) as tls,
    ):
        return echoes(tls)
    return False


CREDENTIALS = {
    "the tenant's": own,
    "another pod's": lambda folder, _: leaf(folder),
    "forged": forged,
    "expired": lambda *both: own(*both, age=timedelta(hours=24, minutes=1)),
    "not valid yet": lambda *both: own(*both, age=-timedelta(hours=2)),
    "for a server": lambda *both: own(*both, side=Side.SERVER),
    "none": lambda *_: None,
}


@pytest.mark.parametrize("kind", CREDENTIALS)
def test_only_the_tenants_valid_credential_reaches_the_engine(tunnel, server, kind, tmp_path):
    before, right = server.children(), kind == "the tenant's"
    assert gets_through(server, tls_context(CREDENTIALS[kind](tmp_path, tunnel[1])), server.name) == right
    assert len(server.children() - before) == right


def test_old_tls_and_another_name_are_refused(tunnel, server, tmp_path):
    context = tls_context(own(tmp_path, tunnel[1]))
    assert not gets_through(server, context, "engine.gpupool")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert not gets_through(server, context, server.name)


BAD_INPUT = {
    "plain": lambda _: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "plain with the name": lambda name: f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode(),
    "an empty record": lambda _: b"\x16\x03\x01\x00\x00",
    "an endless record": lambda _: b"\x16\x03\x01\xff\xff" + bytes(8 << 20),
    "a hello of 16 MiB": lambda name: (
        b"\x16\x03\x01\x40\x00\x01\xff\xff\xff" + name.encode() + bytes(8 << 20)
    ),
    "noise after a hello": lambda name: client_hello(name) + b"\x17\x03\x03\x00\x40" + bytes(8 << 20),
}


@pytest.mark.parametrize("kind", BAD_INPUT)
def test_bad_input_is_hung_up_on(server, kind):
    before = server.children()
    with server.call() as connection:
        with suppress(ConnectionError):
            connection.sendall(BAD_INPUT[kind](server.name))
        wait_for_hang_up(connection)
    assert server.children() == before


def test_the_engine_has_no_port(server):
    with socket.create_server(("", server.engine_port)):  # it would be taken
        pass
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.engine_port))


def test_a_flood_from_strangers_is_bounded_and_lets_the_tenant_in(tunnel, server):
    pid, log_lines, before = server.sidecar.pid, server.log.count("\n"), server.children()
    proxies = set(children_of(pid))
    starts = (b"", b"\x16\x03\x01\x02\x00", b"\x16", client_hello("engine.gpupool"))
    with ExitStack() as stack:
        flood = [stack.enter_context(server.call()) for _ in range(2 * gate.MOST_WAITING)]
        for position, connection in enumerate(flood):
            with suppress(ConnectionError):
                connection.send(starts[position % len(starts)])
        with enter(tunnel[1]) as newcomer:
            assert echoes(newcomer)
        assert len(list(Path(f"/proc/{pid}/fd").iterdir())) < gate.MOST_WAITING + 16
        assert len(set(children_of(pid)) - proxies) <= 1
    assert len(server.children() - before) == 1
    assert server.log.count("\n") - log_lines < 5


def test_those_who_know_the_name_get_few_proxies_and_slowly(server):
    pid, hello, began = server.sidecar.pid, client_hello(server.name), time.monotonic()
    before = set(children_of(pid))
    with ExitStack() as stack:
        for _ in range(gate.MOST_HANDSHAKES + 4):
            stack.enter_context(server.call()).sendall(hello)
        eventually(lambda: len(set(children_of(pid)) - before) >= gate.MOST_HANDSHAKES)
        assert time.monotonic() - began >= (gate.MOST_HANDSHAKES - 1) * gate.START_EVERY_S
        time.sleep(4 * gate.START_EVERY_S)
        assert len(set(children_of(pid)) - before) <= gate.MOST_HANDSHAKES


def test_many_bytes_arrive_unchanged(tunnel):
    with enter(tunnel[1]) as connection, connection.makefile("rb") as replies:
        for size in (1, 16383, 16384, 16385, *[100_000] * 50):
            connection.sendall(message := os.urandom(size))
            assert replies.read(size) == message


@pytest.mark.parametrize("text", ["{", '{"version": 99}', "\0" * 100_000], ids=["cut", "newer", "noise"])
def test_an_unreadable_link_breaks_no_connection(tunnel, server, text):
    for pod in tunnel:
        pod.write_link(text)
    with enter(tunnel[1]) as connection:  # this wakes the server's loop
        assert echoes(connection)
    tunnel[1].join(server)


def test_the_tenant_refuses_another_server(stunnel, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf(tmp_path, Side.SERVER))
    with (
        socket.create_server(("127.0.0.1", 0)) as impostor,
        short_folder() as folder,
        TenantPod(folder / "tenant") as tenant,
    ):
        impostor.settimeout(PATIENCE_S)
        tenant.open(small_engine(), impostor.getsockname()[1]).trust(pod_with_keys_in(folder), "127.0.0.1")
        with impostor.accept()[0] as connection, pytest.raises(ssl.SSLError, match="ALERT"):
            context.wrap_socket(connection, server_side=True)
        tenant.wait_for_state("waiting for the link to node2 (127.0.0.1)")


def test_a_new_tenant_shuts_the_old_one_out(tunnel, tmp_path):
    server, tenant = tunnel
    with enter(tenant) as connection:
        assert echoes(connection)
        server.trust(pod_with_keys_in(tmp_path))
        wait_for_hang_up(connection)
    eventually(lambda: gets_through(server, tls_context(leaf(tmp_path)), server.name))
    assert not gets_through(server, tls_context(tenant.folders.keys / "leaf.pem"), server.name)
    tenant.wait_for_state("lost the link to node2")
    tenant.join(server)
