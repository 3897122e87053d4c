"""What the reconciler remembers of a node. It is an annotation, written in one patch with its labels."""

from enum import StrEnum
from typing import Annotated

import msgspec

from gpupool.model.stored import Stored

# These come from the node, and go into image names and variables.
WORD = "[A-Za-z0-9._-]{0,63}"
Word = Annotated[str, msgspec.Meta(pattern=rf"\A{WORD}\Z")]


class HostFacts(Stored, frozen=True, kw_only=True, rename="camel"):
    """What the probe found."""

    # None where the PCI bus cannot be read.
    cards: int | None = None
    os_id: Word = ""
    os_version: Word = ""
    ostree_version: Word = ""
    openshift_version: Word = ""
    driver_installed: bool = False
    # Also true of a driver that a container has loaded.
    driver_loaded: bool = False
    # gpupool loaded it, perhaps under a release that has been uninstalled since.
    driver_is_ours: bool = False
    toolkit_installed: bool = False


class Step(StrEnum):
    WAITING = "WaitingForJobs"
    DRAINING = "Draining"
    PAUSING = "StoppingAgent"
    REMOVING = "Removing"
    INSTALLING = "Installing"


class Upgrade(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    step: Step
    since: int
    # Stays set while the node tries again, so that no other node starts meanwhile.
    failed: bool = False


class Record(Stored, frozen=True, kw_only=True, rename="camel"):
    # When the node entered its stage.
    since: int = 0
    host: HostFacts | None = None
    probed: str = ""
    owns_driver: bool = False
    owns_toolkit: bool = False
    # Set once another's container has loaded a driver here, to the probe annotation of that time.
    others_driver: str | None = None
    # False where an administrator had paused the agent already.
    paused_agent: bool = False
    # The setup that passed validation, and the one that may serve until it can be validated.
    validated: str = ""
    adopted: str = ""
    upgrade: Upgrade | None = None
    # Whether the last upgrade began on a node in service, and left its pods and its driver in place.
    keeps_tenants: bool = False
    # To a GPU Operator's upgrade.
    yielding: bool = False
