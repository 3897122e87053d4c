"""The loop of either end: follows the link, renews the certificate, and says how things stand."""

import logging
import select
import socket
import time
from datetime import UTC, datetime
from typing import Protocol

from gpupool.model.stored import UnreadableError
from gpupool.remote.link import Link
from gpupool.remote.names import READY
from gpupool.tunnel.credentials import Credentials
from gpupool.tunnel.folders import Folders

log = logging.getLogger(__name__)
EAGER_S = 0.1
SETTLED_S = 1.0
# Bounds the CPU time that a flood of connections can take.
SHORTEST_STEP_S = 0.02


class End(Protocol):
    def step(self, link: Link) -> str:
        """Does what is due without waiting. Returns READY, or what is wrong."""

    def sockets(self) -> list[socket.socket]:
        """Those on which news should bring the next step forward."""

    def reload(self) -> None: ...

    def stop(self) -> None: ...


def supervise(end: End, folders: Folders, credentials: Credentials) -> None:
    """Until an exception, which a signal's handler may raise."""
    link, state = Link(), ""
    try:
        while True:
            if credentials.renew_if_due(datetime.now(UTC)):
                end.reload()
            try:
                link = folders.link()
                found = end.step(link)
            except UnreadableError as error:  # running connections outlast a link that cannot be read
                found = end.step(link)
                found = found if found == READY else str(error)
            if found != state:
                log.info("%s", state := found)
                folders.write_state(state)
            time.sleep(SHORTEST_STEP_S)
            select.select(end.sockets(), [], [], SETTLED_S if state == READY else EAGER_S)
    finally:
        end.stop()
        folders.write_state("the tunnel has stopped")
