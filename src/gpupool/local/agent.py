"""The machine's agent. The first `gpupool run` starts it, and it ends soon after the last."""

import asyncio
import errno
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

import msgspec

from gpupool.agent.elastic.tenant_socket import peer_of
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.nvml import Driver, DriverError
from gpupool.agent.settings import HealthSettings
from gpupool.errors import GpupoolError
from gpupool.listeners.open_files import allow_many_open_files
from gpupool.local import callers, protocol
from gpupool.local.claims import agent_address, pool_name, read_claims
from gpupool.local.elastic import new_arbiter
from gpupool.local.workstation import Session, Workstation

LOOK_S = 0.5
IDLE_S = 3
BACKLOG = 1024


def serve(nvml: Path, state_dir: Path, driver: Callable[[], AbstractContextManager[object]]) -> None:
    """Returns at once if the machine has an agent. `driver` is entered only by the one that wins."""
    pool = pool_name(nvml)
    allow_many_open_files()
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as stack:
        try:
            listener.bind(agent_address(pool))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return
            raise
        listener.listen(BACKLOG)
        try:
            stack.enter_context(driver())
            machine = Machine(Driver(nvml), state_dir, HealthSettings())
            # A copy, so that the name stays ours until the driver has been left.
            asyncio.run(_Agent(machine, pool, state_dir).serve(listener.dup()))
        except GpupoolError as error:
            _refuse_callers(listener, str(error))


def _refuse_callers(listener: socket.socket, message: str) -> None:
    """Not for long, since the driver may be mended and the next agent needs the name."""
    listener.settimeout(1)
    deadline = time.monotonic() + callers.TRANSFER_S
    with suppress(TimeoutError):
        while time.monotonic() < deadline:
            with listener.accept()[0] as caller, suppress(OSError):
                caller.settimeout(1)
                caller.recv(protocol.MAX_LINE_BYTES)
                caller.sendall(protocol.line(protocol.Refused(message)))


class _Agent:
    def __init__(self, machine: Machine, pool: str, state_dir: Path) -> None:
        self._look_again, self._looking = asyncio.Event(), asyncio.Lock()
        arbiter = new_arbiter(state_dir, machine.driver.version, self._look_again.set)
        self._workstation, self._pool = Workstation(machine, pool, arbiter), pool
        self._callers = callers.Callers()
        self._attached: dict[Session, tuple[asyncio.StreamWriter, protocol.Update | None]] = {}

    async def serve(self, listener: socket.socket) -> None:
        machine = self._workstation.machine
        await machine.refresh()
        if not machine.facts:
            raise DriverError("the driver lists no card that answers. Check `nvidia-smi`.")
        server = await asyncio.start_unix_server(
            self._converse, sock=listener, limit=protocol.MAX_LINE_BYTES, backlog=BACKLOG
        )
        xids = asyncio.create_task(machine.watch_xids())
        busy_at = time.monotonic()
        while time.monotonic() - busy_at < IDLE_S:
            self._look_again.clear()
            await self._look()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._look_again.wait(), LOOK_S)
            if self._workstation.sessions or read_claims(self._pool):
                busy_at = time.monotonic()
        server.close()
        xids.cancel()

    async def _look(self) -> None:
        async with self._looking:  # so that no reading is taken for newer than it is
            began_at = time.monotonic()
            await self._workstation.machine.refresh()
        self._workstation.take_stock(began_at)
        for session, (writer, last) in self._attached.items():
            if writer.transport.get_write_buffer_size() or writer.is_closing():
                continue  # it gets the latest once it reads again
            if session.tenant and (update := self._workstation.update_for(session.tenant)) != last:
                writer.write(protocol.line(update))
                self._attached[session] = writer, update

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = Session(*peer_of(writer.get_extra_info("socket")))
        try:
            with self._callers.connected(session.uid):
                self._workstation.sessions.add(session)
                await self._answer_all(session, reader, writer)
        except (ValueError, RecursionError, TimeoutError) as error:
            cause = str(error) or f"it took over {callers.TRANSFER_S} s"
            writer.write(protocol.line(protocol.Refused(f"the agent cannot read this request: {cause}")))
        except GpupoolError as error:
            writer.write(protocol.line(protocol.Refused(str(error))))
        except ConnectionError:
            pass
        finally:
            self._workstation.sessions.discard(session)
            self._attached.pop(session, None)
            if session.tenant:
                self._look_again.set()
            writer.transport.abort()  # a close would wait for a caller that never reads

    async def _answer_all(
        self, session: Session, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        is_first = True
        while text := await callers.read_line(reader, is_first=is_first):
            is_first = False
            await self._callers.turn(session.uid)
            await self._answer(session, msgspec.json.decode(text, type=protocol.Question), writer)
            async with asyncio.timeout(callers.TRANSFER_S):
                await writer.drain()

    async def _answer(
        self, session: Session, question: protocol.Question, writer: asyncio.StreamWriter
    ) -> None:
        callers.check(question)
        if not isinstance(question, protocol.Show):
            self._workstation.require_own(session, question.share_id)
        if isinstance(question, protocol.Attach):
            session.hold(question.share_id, question.cards, question.elastic)
            session.program = question.program
            self._attached[session] = writer, None
        # Nothing awaits between this look and the grant, so no room is given twice.
        await self._look()
        if isinstance(question, protocol.Show):
            writer.write(protocol.line(protocol.Shown(self._workstation.report())))
        elif isinstance(question, protocol.Ask):
            answer = self._workstation.grant(question.request)
            if isinstance(answer, protocol.Granted):
                session.hold(question.share_id, answer.cards, answer.elastic)
            writer.write(protocol.line(answer))
