"""The gate: a node that has not passed validation takes no GPU pod but its validator."""

from collections.abc import Callable, Iterator, KeysView
from contextlib import contextmanager

from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.kube.release import USUAL_NAMESPACE
from gpupool.model.grant import Grant
from gpupool.model.names import COMPONENT_LABEL, GROUP
from gpupool.model.pool_names import STAGE_LABEL, Stage
from gpupool.scheduling.allotting import Allotter, Find
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim
from gpupool.scheduling.placer import Nodes
from gpupool.scheduling.remote import Reach

# The GpuPool's reconciler writes it. A node without it is open, so without a GpuPool there is no gate.
VALIDATED_LABEL, CLOSED = f"{GROUP}/validated", "false"
VALIDATOR = "validator"
_UNVALIDATED = "it has not passed validation; see `kubectl get gpunodes`"
# At these stages the agent is not expected to serve.
_BEFORE_THE_AGENT: dict[str, str] = {
    Stage.DRIVER: "its driver is not running; see `kubectl get gpunodes`",
    Stage.TOOLKIT: "its container toolkit is not ready; see `kubectl get gpunodes`",
    Stage.UPGRADE: "its driver is being upgraded; see `kubectl get gpunodes`",
}


def is_validator(pod: Claim | Metadata, release_namespace: str) -> bool:
    """Anyone can write the label. But whoever can create a pod in that namespace can also act as gpupool."""
    return pod.namespace == release_namespace and pod.labels.get(COMPONENT_LABEL) == VALIDATOR


class Readiness:
    def __init__(self, reopened: Callable[[str], None], review_closed: Callable[[], object]) -> None:
        self.release_namespace = USUAL_NAMESPACE
        self._reopened, self._review_closed = reopened, review_closed
        self._reasons: dict[str, str] = {}
        self._lifted = False

    @property
    def closed(self) -> KeysView[str]:
        return self._reasons.keys()

    def closed_reason(self, node: str) -> str | None:
        return None if self._lifted else self._reasons.get(node)

    def why_no_agent(self, node: str) -> str:
        reason = self._reasons.get(node, _UNVALIDATED)
        return "its agent is not serving" if reason == _UNVALIDATED else reason

    def node_changed(self, node: Node) -> None:
        name, labels = node.metadata.name, node.metadata.labels
        if labels.get(VALIDATED_LABEL) == CLOSED:
            self._reasons[name] = _BEFORE_THE_AGENT.get(labels.get(STAGE_LABEL, ""), _UNVALIDATED)
        else:
            self.node_removed(node)

    def node_removed(self, node: Node) -> None:
        if self._reasons.pop(node.metadata.name, None):
            self._reopened(node.metadata.name)

    @contextmanager
    def as_seen_by(self, claim: Claim | None) -> Iterator[None]:
        """For a validator, there is no gate within this block. Nothing may await there."""
        if self._lifted or not (self._reasons and claim and is_validator(claim, self.release_namespace)):
            yield
            return
        self._lifted = True
        self._review_closed()
        try:
            yield
        finally:
            self._lifted = False
            self._review_closed()


class GatedAllotter(Allotter):
    def __init__(self, readiness: Readiness, books: Books, find: Find, reach: Reach) -> None:
        super().__init__(books, find, reach)
        self._readiness = readiness

    def place(self, claim: Claim, nodes: Nodes) -> Grant | None:
        with self._readiness.as_seen_by(claim):
            return super().place(claim, nodes)
