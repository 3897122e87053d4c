"""Reaching the machine's agent, and starting it if there is none."""

import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from gpupool.errors import GpupoolError
from gpupool.local import protocol
from gpupool.local.claims import agent_address, pool_name

START_S = 60
RESPAWN_S = 2


@dataclass(frozen=True)
class Site:
    """One driver on this machine, and this user's files for it."""

    nvml: Path
    folder: Path
    agent_command: Sequence[str]
    environment: Mapping[str, str]

    @property
    def pool(self) -> str:
        return pool_name(self.nvml)

    @property
    def agent_log(self) -> Path:
        return self.folder / "agent.log"


class Connection:
    """Raises ConnectionError when the agent has gone; connecting again starts another."""

    def __init__(self, site: Site) -> None:
        self._socket = _connect(site)
        self._lines = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def ask(self, question: protocol.Question) -> protocol.Answer:
        self._socket.sendall(protocol.line(question))
        self._socket.settimeout(START_S)
        try:
            return self.receive()
        except TimeoutError as error:
            raise GpupoolError(
                f"this machine's agent has not answered in {START_S} s. Is it stopped?"
            ) from error
        finally:
            self._socket.settimeout(None)

    def receive(self) -> protocol.Answer:
        text = self._lines.readline()
        if not text.endswith(b"\n"):
            raise ConnectionResetError("the agent has gone")
        try:
            answer: protocol.Answer = msgspec.json.decode(text, type=protocol.Answer)
        except msgspec.DecodeError as error:
            raise GpupoolError(f"cannot read the answer of this machine's agent: {error}") from error
        return answer


def _connect(site: Site) -> socket.socket:
    started_at, spawned_at = time.monotonic(), float("-inf")
    while time.monotonic() - started_at < START_S:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(agent_address(site.pool))
            return connection
        except ConnectionRefusedError:
            connection.close()
        if time.monotonic() - spawned_at > RESPAWN_S:
            _spawn_agent(site)
            spawned_at = time.monotonic()
        time.sleep(0.02)
    raise GpupoolError(f"this machine's agent did not start. See {site.agent_log}.")


def _spawn_agent(site: Site) -> None:
    # It holds none of our pipes and is in no terminal's session, so it outlives us and delays nobody.
    with site.agent_log.open("ab") as log:
        subprocess.Popen(
            site.agent_command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
