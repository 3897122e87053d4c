"""What a validation has found so far."""

from collections.abc import Sequence
from enum import StrEnum

import msgspec

from gpupool.model.sizes import count_of
from gpupool.model.stored import Stored


class State(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    UNTESTED = "untested"


class Step(msgspec.Struct, frozen=True):
    name: str
    state: State
    detail: str
    reason: str = ""  # a code, for a step that has not passed
    cards: tuple[str, ...] = ()  # UUIDs


class ProbeReport(Stored, frozen=True):
    """A validator's termination message."""

    steps: tuple[Step, ...]


class Outcome(msgspec.Struct, frozen=True):
    state: State
    reason: str
    message: str
    steps: tuple[Step, ...] = ()


SUM_STEP, LIMIT_STEP, ROOM_STEP = "sum", "limit", "room"


def failure(step: str, reason: str, detail: str) -> Outcome:
    return conclude([Step(step, State.FAILED, detail, reason)])


def conclude(steps: Sequence[Step]) -> Outcome:
    for state in (State.FAILED, State.RUNNING):
        if first := next((step for step in steps if step.state is state), None):
            return Outcome(state, first.reason, first.detail, tuple(steps))
    tested = [card for step in steps if step.name == SUM_STEP for card in step.cards]
    gaps = [step for step in steps if step.state is State.UNTESTED and step.name != LIMIT_STEP]
    causes = "; ".join(dict.fromkeys(step.detail for step in gaps))
    if not tested:
        return Outcome(State.UNTESTED, gaps[0].reason, f"no card was tested: {causes}", tuple(steps))
    message = f"{count_of(len(tested), 'card')} passed"
    if gaps:
        message += f", and {sum(len(step.cards) for step in gaps)} not tested: {causes}"
    return Outcome(State.PASSED, "Validated", message, tuple(steps))
