"""Runs in a pod's tunnel container. Prints what a server's address answers to each way of asking."""

import json
import shutil
import socket
import ssl
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpupool.remote import names
from gpupool.tunnel.credentials import Credentials, Side
from gpupool.tunnel.proxy import WATCH, tls_name

KEYS = Path(names.mount_path(names.KEYS_VOLUME))
ENGINE_PORT = 14833


def certificate(scratch, *, own=True, age_days=0):
    credentials = Credentials(Path(tempfile.mkdtemp(dir=scratch)), Side.CLIENT)
    if own:
        shutil.copy(Credentials(KEYS, Side.CLIENT).authority_file, credentials.authority_file)
    credentials.create_authority()
    credentials.renew_if_due(datetime.now(UTC) - timedelta(days=age_days))
    return credentials.leaf_file


def over_tls(address, name, leaf):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if leaf:
        context.load_cert_chain(leaf)
    connection = socket.create_connection((address, names.SERVER_PORT), 60)
    return context.wrap_socket(connection, server_hostname=name).recv(64).decode().strip()


def in_the_clear(address, port):
    connection = socket.create_connection((address, port), 60)
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    answer = connection.recv(64)
    return "" if answer.startswith(b"\x15") else repr(answer)  # a TLS alert


def answer(ask, *arguments):
    try:
        return ask(*arguments) or "refused"
    except (ssl.SSLError, ConnectionError):
        return "refused"


def main(server_certificate, server, tenant):
    name = tls_name(WATCH, server_certificate)  # so that the gate passes it on to be checked
    with tempfile.TemporaryDirectory(dir=KEYS) as scratch:
        answers = {
            "its own credential": answer(over_tls, server, name, certificate(scratch)),
            "an expired one": answer(over_tls, server, name, certificate(scratch, age_days=2)),
            "a wrong one": answer(over_tls, server, name, certificate(scratch, own=False)),
            "none": answer(over_tls, server, name, None),
            "no TLS": answer(in_the_clear, server, names.SERVER_PORT),
            "the engine's port": answer(in_the_clear, server, ENGINE_PORT),
            "the tenant's entrance": answer(in_the_clear, tenant, names.FIRST_CLIENT_PORT),
        }
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
