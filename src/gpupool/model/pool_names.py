"""What the GpuPool's reconciler writes on a Node, and what it reads there."""

from enum import StrEnum

from gpupool.model.names import GROUP

STAGE_LABEL = f"{GROUP}/stage"
# Each names the revision, and so the DaemonSet, that runs on the node.
DRIVER_LABEL = f"{GROUP}/driver"
TOOLKIT_LABEL = f"{GROUP}/toolkit"
MIG_STRATEGY_LABEL = f"{GROUP}/mig-strategy"
AGENT_LABEL = f"{GROUP}/agent"
PAUSED = "paused"
RECORD_ANNOTATION = f"{GROUP}/bringup"
# An administrator's: `skip` or `now`.
UPGRADE_LABEL = f"{GROUP}/upgrade"
# Also theirs: a new value has the node probed again.
PROBE_ANNOTATION = f"{GROUP}/probe"


class Stage(StrEnum):
    DISCOVERY = "Discovery"
    NO_GPU = "NoGpu"
    DRIVER = "Driver"
    TOOLKIT = "Toolkit"
    AGENT = "Agent"
    VALIDATION = "Validation"
    READY = "Ready"
    UPGRADE = "Upgrade"
    OBSERVED = "Observed"


# At these, the stage's message says more of a GPU node than its agent can.
COMING_UP = (Stage.DRIVER, Stage.TOOLKIT, Stage.VALIDATION, Stage.UPGRADE)
