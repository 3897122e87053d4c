"""What `gpupool run` and the machine's agent say to each other, as one line of JSON each."""

from typing import Annotated

import msgspec

from gpupool.model.grant import CardShare
from gpupool.model.request import Request
from gpupool.overview.report import Report

MAX_LINE_BYTES = 64 * 1024
ShareId = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{12}$")]


class Ask(msgspec.Struct, tag=True):
    share_id: ShareId
    request: Request


class Attach(msgspec.Struct, tag=True):
    """Sent once the share is claimed, and again to each new agent."""

    share_id: ShareId
    cards: Annotated[tuple[CardShare, ...], msgspec.Meta(min_length=1)]
    program: str
    elastic: bool = False


class Show(msgspec.Struct, tag=True):
    pass


class Granted(msgspec.Struct, tag=True):
    cards: tuple[CardShare, ...]
    driver_version: str
    elastic: bool = False  # never from an agent of an earlier release


class Refused(msgspec.Struct, tag=True):
    message: str
    may_fit_later: bool = False


class Update(msgspec.Struct, tag=True):
    """The share with the compute caps now in force, and the watchdog's verdict."""

    cards: tuple[CardShare, ...]
    overrun: str | None = None
    pids: tuple[int, ...] = ()
    # Of an elastic share that is in the way: the cause, and its GPU processes.
    must_leave: str | None = None
    leaving_pids: tuple[int, ...] = ()
    # Of a reserved share: elastic ones are still in its memory.
    awaits_room: bool = False


class Shown(msgspec.Struct, tag=True):
    report: Report


Question = Ask | Attach | Show
Answer = Granted | Refused | Update | Shown


def line(message: Question | Answer) -> bytes:
    return msgspec.json.encode(message) + b"\n"
