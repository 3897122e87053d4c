"""Who provides a node's driver and its toolkit. gpupool does only where plainly nobody else does."""

from collections.abc import Callable, Hashable

from msgspec.structs import replace

from gpupool.bringup.operands.driver_pod import driver_revision
from gpupool.bringup.operands.pod_parts import DRIVER_ROOT, CannotRenderError, Revision
from gpupool.bringup.operands.toolkit_pod import runtime_of, toolkit_revision
from gpupool.bringup.planning.gpu_operator import DEPLOY_LABEL
from gpupool.bringup.planning.verdict import Standing, Verdict
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.model.pool_names import DRIVER_LABEL, PROBE_ANNOTATION, TOOLKIT_LABEL

Supply = Revision | Standing
HOST = Standing("Host", "the host provides it", done=True)
UNTIL_REBOOT = Standing("Host", "the host provides it from the next reboot on", done=True)
GPU_OPERATOR = Standing("GpuOperator", "the GPU Operator provides it", done=True)
NOT_NEEDED = Standing("NotNeeded", "the agent brings the driver's files into containers itself", done=True)
AWAITED = Standing(
    "Awaited",
    "another installer loaded it before the last reboot. "
    f"To have gpupool install one, give the node a new {PROBE_ANNOTATION} annotation.",
    done=True,
)


class Supplies:
    """Renders each distinct pod once, however many nodes run it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._rendered: dict[Hashable, Supply] = {}

    def driver(self, verdict: Verdict) -> Supply:
        _note_late_driver(verdict)
        snapshot, view, host = self._snapshot, verdict.view, verdict.record.host or HostFacts()
        spec, policy = snapshot.spec.driver, snapshot.gpu_operator
        if host.driver_installed:
            return UNTIL_REBOOT if host.driver_is_ours and DRIVER_LABEL in view.labels else HOST
        if not verdict.record.owns_driver and DRIVER_LABEL not in view.labels:
            if other := _by_gpu_operator(verdict, "driver", policy.driver.enabled if policy else None):
                return other
            if snapshot.site.driver_root not in ("", DRIVER_ROOT):
                return HOST
            if not host.driver_is_ours and (other := _by_another_installer(verdict, host)):
                return other
        if not spec.enabled:
            return Standing("Disabled", "spec.driver.enabled is false", done=True)
        if not spec.node_selector.items() <= view.labels.items():
            return Standing("Disabled", "spec.driver.nodeSelector leaves this node out", done=True)
        kernel = view.node.status.node_info.kernel_version
        return self._once((host, kernel), lambda: driver_revision(snapshot, host, kernel))

    def toolkit(self, verdict: Verdict, driver: Supply) -> Supply:
        snapshot, view, host = self._snapshot, verdict.view, verdict.record.host or HostFacts()
        spec, policy = snapshot.spec.toolkit, snapshot.gpu_operator
        if host.toolkit_installed:
            return HOST
        if not verdict.record.owns_toolkit and TOOLKIT_LABEL not in view.labels:
            enabled = policy.toolkit.enabled if policy else None
            if other := _by_gpu_operator(verdict, "container-toolkit", enabled):
                return other
        if not spec.enabled:
            return Standing("Disabled", "spec.toolkit.enabled is false", done=True)
        own_driver = isinstance(driver, Revision) or (driver is not HOST and DRIVER_LABEL in view.labels)
        has_driver = host.driver_installed or host.driver_loaded or view.report.ready
        if not own_driver and not (spec.with_host_driver and has_driver):
            return NOT_NEEDED
        root = snapshot.site.driver_root or ("/" if host.driver_installed and not own_driver else DRIVER_ROOT)
        info = view.node.status.node_info
        return self._once(
            (info.container_runtime_version, info.kubelet_version, root, own_driver),
            lambda: toolkit_revision(snapshot, runtime_of(info, snapshot.site.platform), root, own_driver),
        )

    def _once(self, key: Hashable, render: Callable[[], Revision]) -> Supply:
        if key not in self._rendered:
            try:
                self._rendered[key] = render()
            except CannotRenderError as error:
                self._rendered[key] = Standing("CannotInstall", str(error), failed=True)
        return self._rendered[key]


def _note_late_driver(verdict: Verdict) -> None:
    """One that was loaded after the probe would be forgotten, and replaced, when the agent restarts."""
    record, view = verdict.record, verdict.view
    is_others = not record.owns_driver and DRIVER_LABEL not in view.labels
    if record.host and is_others and view.agent_serves:
        verdict.remember(host=replace(record.host, driver_loaded=True))


def _by_another_installer(verdict: Verdict, host: HostFacts) -> Standing | None:
    """A container's driver is gone after a reboot, and gpupool must not race that container to load one."""
    view = verdict.view
    asked = view.node.metadata.annotations.get(PROBE_ANNOTATION, "")
    if host.driver_loaded and DEPLOY_LABEL.format("driver") not in view.labels:
        verdict.remember(others_driver=asked)
    if host.driver_loaded or view.agent_serves:
        return HOST
    return AWAITED if verdict.record.others_driver == asked else None


def _by_gpu_operator(verdict: Verdict, operand: str, enabled: bool | None) -> Standing | None:
    """It labels each GPU node `true` for every operand, even for one that its ClusterPolicy turns off."""
    label = DEPLOY_LABEL.format(operand)
    value = verdict.view.labels.get(label)
    if enabled:
        return GPU_OPERATOR
    if value is None or (enabled is False and value != "false"):
        return None
    return Standing("GpuOperator", f"left to others, because of the label {label}={value}", done=True)
