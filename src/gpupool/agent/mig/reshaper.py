"""Takes a node's cards to the shape that its label names: close, wait until empty, cut, open."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum

import pynvml

from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.mig_shapes import ShapeError
from gpupool.agent.mig.configs import Config
from gpupool.agent.mig.cutter import Change, Cutter
from gpupool.agent.mig.vacancy import Vacancy
from gpupool.kube.client import ApiError
from gpupool.model.card import MigStrategy
from gpupool.model.sizes import some_of

log = logging.getLogger(__name__)
CLOSING_S, OCCUPIED_S, BUSY_S, REST_S = 0.5, 2, 10, 30
MAX_NAMED_USERS = 5


class State(StrEnum):
    """The values of `nvidia.com/mig.config.state`."""

    PENDING = "pending"
    REBOOTING = "rebooting"
    SUCCESS = "success"
    FAILED = "failed"


class Reshaper:
    def __init__(
        self,
        machine: Machine,
        vacancy: Vacancy,
        configs: Mapping[str, object],
        tell: Callable[[str, str, bool], None],
        changed: Callable[[], None],
    ) -> None:
        """`tell` takes an event's reason, its message and whether it warns. `changed` asks for a look."""
        self._machine, self._vacancy, self._configs = machine, vacancy, configs
        self._tell, self._changed = tell, changed
        self._cutter = Cutter()
        self._name: str | None = None
        self._told: dict[str, str] = {}
        # The driver refused a step. Trying again would empty the cards over and over.
        self._given_up = False
        self.state: State | None = None
        self.closed: frozenset[str] = frozenset()  # the cards that take no new pods

    async def plan(self, name: str | None) -> tuple[Config, list[Change]] | None:
        """Closes the cards that differ from the config, and changes none."""
        if name != self._name:
            self._name, self._told, self._given_up = name, {}, False
            self._enter(State.PENDING if name else None, self.closed if name else ())
        if name is None or self._given_up:
            return None
        try:
            config, cards = Config(name, self._configs), list(self._machine.inventory.cards.values())
            changes = await asyncio.to_thread(self._cutter.changes, config, cards)
        except (ShapeError, pynvml.NVMLError) as error:
            self._fail(str(error) if isinstance(error, ShapeError) else f"a card cannot be read: {error}.")
            return None
        if not changes:
            self._told = {}
            self._enter(State.SUCCESS, ())
            return None
        state = State.REBOOTING if self.state is State.REBOOTING else State.PENDING
        self._enter(state, (change.card.uuid for change in changes))
        return config, changes

    async def step(self, wanted: Callable[[], str | None]) -> float:
        """Returns the time until the next step is due."""
        if (plan := await self.plan(wanted())) is None:
            return REST_S
        config, changes = plan
        try:
            users = await self._vacancy.users(self.closed)
        except ApiError as error:
            log.warning("cannot tell whether the cards are empty: %s", error)
            return OCCUPIED_S
        if users is None or wanted() != config.name:
            return CLOSING_S
        empty = [change for change in changes if not users[change.card.uuid]]
        if len(empty) < len(changes):
            self._tell_once("MigConfigPending", _waiting_for(changes, users), warning=False)
            # Under `single`, one card's new instances would be of no use beside another's old ones.
            if not empty or self._machine.strategy is MigStrategy.SINGLE:
                return OCCUPIED_S
        async with self._machine.changing({change.card.uuid for change in empty}):
            waits_s = [await self._cut(config, change) for change in empty]
        self._changed()
        await self._machine.scanned.wait()  # or the old instances would be opened again
        if self._given_up:
            self._enter(State.FAILED, ())
        return max(waits_s)

    async def _cut(self, config: Config, change: Change) -> float:
        card = f"card {change.card.index}"
        if self._given_up:
            return REST_S
        try:
            await asyncio.to_thread(self._cutter.cut, config, change)
        except ShapeError:
            return 0  # the next plan knows the profiles, and says what is wrong
        except pynvml.NVMLError as error:
            return self._refused(card, error)
        self._tell("MigCardReshaped", f"nvidia.com/mig.config={config.name}: {card} is reshaped.", False)
        return 0

    def _refused(self, card: str, error: pynvml.NVMLError) -> float:
        if error.value == pynvml.NVML_ERROR_IN_USE:
            advice = "Stop what has it open on the node, such as DCGM or an idle CUDA program."
            self._tell_once("MigCardInUse", f"the driver says that {card} is in use. {advice}", about=card)
            return BUSY_S
        if error.value == pynvml.NVML_ERROR_RESET_REQUIRED:
            advice = "Drain and reboot the node; the change then goes on."
            self._tell_once(
                "MigResetNeeded", f"{card} changes its mode only at a reset. {advice}", about=card
            )
            self._enter(State.REBOOTING, self.closed)
            return BUSY_S
        self._given_up = True
        advice = "To try again, remove the label and set it anew."
        self._tell_once("MigConfigFailed", f"the driver refused to reshape {card}: {error}. {advice}")
        return REST_S

    def _fail(self, cause: str) -> None:
        self._tell_once("MigConfigFailed", cause)
        self._enter(State.FAILED, ())

    def _enter(self, state: State | None, closed: Iterable[str]) -> None:
        before, self.state, self.closed = (self.state, self.closed), state, frozenset(closed)
        self._vacancy.keep_only(self.closed)
        if before != (self.state, self.closed):
            self._changed()

    def _tell_once(self, reason: str, message: str, *, about: str = "", warning: bool = True) -> None:
        if self._told.get(reason + about) != message:
            self._told[reason + about] = message
            self._tell(reason, f"nvidia.com/mig.config={self._name}: {message}", warning)


def _waiting_for(changes: Sequence[Change], users: Mapping[str, Sequence[str]]) -> str:
    told = []
    for change in changes:
        if names := users[change.card.uuid]:
            told.append(f"card {change.card.index} waits for {some_of(names, MAX_NAMED_USERS)}")
    return f"{'; '.join(told)}. It takes no new pods, and nothing is evicted."
