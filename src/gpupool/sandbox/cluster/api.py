"""Asks the API server from outside its network. Polling with kubectl would slow down what it waits for."""

import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpupool.sandbox.cluster.network import API_PORT, CONTROL_ADDRESS, open_network
from gpupool.sandbox.cluster.waiting import NotYetError
from gpupool.sandbox.isolation import syscalls
from gpupool.sandbox.isolation.machine import Machine

TIMEOUT_S = 15


class Api:
    def __init__(self, control: Machine) -> None:
        self._control = control
        pki = control.state.pki
        self._tls = ssl.create_default_context(cafile=pki / "ca.crt")
        self._tls.load_cert_chain(pki / "admin.crt", pki / "admin.key")

    def get(self, path: str) -> Any:
        return json.loads(self.request("GET", path))

    def request(self, method: str, path: str, body: object = None) -> bytes:
        """Raises NotYetError for anything but success."""
        connection = http.client.HTTPSConnection(
            CONTROL_ADDRESS, API_PORT, timeout=TIMEOUT_S, context=self._tls
        )
        status, content = exchange(self._control, "the API server", connection, method, path, body)
        if status >= 300:
            raise NotYetError(f"{method} {path}: {_message(content)}")
        return content


def exchange(
    control: Machine,
    server: str,
    connection: http.client.HTTPConnection,
    method: str,
    path: str,
    body: object,
) -> tuple[int, bytes]:
    """One request from the cluster's network. Returns the answer's status and body."""

    def from_inside() -> tuple[int, bytes]:
        syscalls.join_namespace(open_network(control))
        try:
            payload = None if body is None else json.dumps(body)
            connection.request(method, path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            raise NotYetError(f"{server} does not answer ({error})") from error
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as thread:  # a network namespace is joined by one thread alone
        return thread.submit(from_inside).result()


def _message(content: bytes) -> str:
    try:
        return str(json.loads(content)["message"])
    except (ValueError, KeyError):
        lines = content.decode(errors="replace").splitlines()
        return "; ".join(
            line for line in lines if not line.startswith("[+]")
        )  # /readyz lists what passes too
