"""One share, from the side of the `gpupool run` that holds it."""

import os
import secrets
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from gpupool.agent.hardware.driver_files import LIBRARY_DIRS
from gpupool.agent.settings import ElasticTerms
from gpupool.errors import GpupoolError
from gpupool.local import protocol
from gpupool.local.claims import claim, claim_elastic, read_claims, turns_address
from gpupool.local.connection import Connection, Site
from gpupool.local.lineage import ancestor_among
from gpupool.model.request import Request
from gpupool.overview.report import Report
from gpupool.scheduling.compute import borrows_compute
from gpupool.shim import Elastic, Limits, host_environment, install_shim, write_limits

ATTEMPTS = 5
WAIT_S = 0.5
# Between SIGTERM and SIGKILL, for a program that must make way.
GRACE_S = 10


class Share:
    _connection: Connection
    _granted: protocol.Granted

    def __init__(
        self,
        site: Site,
        program: str,
        tell: Callable[[str], None],
        *,
        lend_compute: bool,
        terms: ElasticTerms,
    ) -> None:
        """`terms` count if the request is elastic."""
        self._terms = terms
        self._site, self._program, self._tell, self._lend_compute = site, program, tell, lend_compute
        self._id = secrets.token_hex(6)
        self._folder = site.folder / "shares" / self._id
        self._claims: list[socket.socket] = []

    def acquire(self, request: Request, *, wait: bool) -> dict[str, str]:
        """Books the share, and returns the environment of a process that is held to it."""
        for _ in range(ATTEMPTS):
            try:
                update = self._await_room(self._book(request, wait))
            except ConnectionError:
                self.release()  # the next agent may not have seen our claims
                continue
            for held in self._claims:
                held.set_inheritable(True)  # the share stays booked if we are killed and the program is not
            inherited = {**os.environ, **self._site.environment}
            shim_dir = install_shim(self._site.folder / "shim")
            limits = self._limits(update)
            return inherited | host_environment(self._folder, shim_dir, limits, inherited, across_exec=True)
        raise GpupoolError(f"this machine's agent keeps stopping. See {self._site.agent_log}.")

    def follow_agent(self, *, kill_on_overrun: bool) -> None:
        """Never returns. The limits are in a file, so they hold between agents."""
        with suppress(ConnectionError, GpupoolError), self._connection:
            self._apply_updates(kill_on_overrun)
        while True:
            time.sleep(WAIT_S)
            with suppress(ConnectionError, GpupoolError), Connection(self._site) as self._connection:
                self._apply(self._attach(), kill_on_overrun)
                self._apply_updates(kill_on_overrun)

    def release(self) -> None:
        """Also removes the files of every share of this user's that nobody holds any more."""
        while self._claims:
            self._claims.pop().close()
        folders = list(self._folder.parent.glob("*"))
        held = read_claims(self._site.pool)
        for folder in folders:
            if folder.name not in held:
                shutil.rmtree(folder, ignore_errors=True)

    def _book(self, request: Request, wait: bool) -> protocol.Update:
        self._connection, told = Connection(self._site), False
        while isinstance(answer := self._connection.ask(protocol.Ask(self._id, request)), protocol.Refused):
            if not answer.may_fit_later:
                raise GpupoolError(answer.message)
            if not wait:
                raise GpupoolError(f"{answer.message} With --wait, gpupool waits for the room.")
            if not told:
                self._tell(f"waiting. {answer.message}")
            told = True
            time.sleep(WAIT_S)
        assert isinstance(answer, protocol.Granted)
        self._granted = answer
        if request.elastic and not answer.elastic:
            self._tell("this machine's agent is of an earlier release, so the share is reserved.")
        self._claims = [claim_elastic(self._site.pool, self._id, self._terms)] if answer.elastic else []
        self._claims += [claim(self._site.pool, self._id, share) for share in answer.cards]
        # An answer proves that the agent outlived our claims, so any successor sees them.
        return self._attach()

    def _await_room(self, update: protocol.Update) -> protocol.Update:
        if update.awaits_room:
            self._tell("waiting for elastic shares to make way. `gpupool status --local` shows them.")
        while update.awaits_room:
            answer = self._connection.receive()
            update = answer if isinstance(answer, protocol.Update) else update
        return update

    def _attach(self) -> protocol.Update:
        granted = self._granted
        answer = self._connection.ask(
            protocol.Attach(self._id, granted.cards, self._program, granted.elastic)
        )
        if not isinstance(answer, protocol.Update):
            raise ConnectionAbortedError(f"the agent answered {answer}")
        return answer

    def _limits(self, update: protocol.Update) -> Limits:
        elastic = Elastic(self._terms.wait_seconds, f"@{turns_address(self._site.pool, self._id)}")
        return Limits(
            cards=update.cards,
            driver_version=self._granted.driver_version,
            driver_dirs=(str(self._site.nvml.parent), *LIBRARY_DIRS),
            lend_compute=borrows_compute(self._granted.cards, lending=self._lend_compute),
            elastic=elastic if self._granted.elastic else None,
        )

    def _apply_updates(self, kill_on_overrun: bool) -> None:
        while True:
            self._apply(self._connection.receive(), kill_on_overrun)

    def _apply(self, update: protocol.Answer, kill_on_overrun: bool) -> None:
        if not isinstance(update, protocol.Update):
            return
        write_limits(self._folder, self._limits(update))
        if update.overrun:
            self._tell(f"{self._program} {update.overrun}{'; ending it' if kill_on_overrun else ''}.")
        _signal_own(update.pids if kill_on_overrun else (), signal.SIGKILL)
        if update.must_leave and self._granted.elastic:
            self._tell(f"{self._program} {update.must_leave}; ending it.")
            _signal_own(update.leaving_pids, signal.SIGTERM)
            # It is a daemon, like this thread, and so does not delay the exit.
            threading.Timer(GRACE_S, _signal_own, (update.leaving_pids, signal.SIGKILL)).start()


def _signal_own(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        if ancestor_among(pid, {os.getpid()}):
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def read_report(site: Site) -> Report:
    for _ in range(ATTEMPTS):
        with suppress(ConnectionError), Connection(site) as connection:
            answer = connection.ask(protocol.Show())
            if isinstance(answer, protocol.Refused):
                raise GpupoolError(answer.message)
            if isinstance(answer, protocol.Shown):
                return answer.report
    raise GpupoolError(f"this machine's agent keeps stopping. See {site.agent_log}.")
