"""What gpupool does for a GPU Operator that provides the driver."""

from gpupool.bringup.planning.upgrade_steps import ask
from gpupool.bringup.planning.verdict import Standing, Task, Verdict
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.model.migration import Migration
from gpupool.model.pool_names import DRIVER_LABEL, Stage

DEPLOY_LABEL = "nvidia.com/gpu.deploy.{}"
UPGRADE_STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
_BEFORE_EVICTIONS = ("cordon-required", "wait-for-jobs-required")
_EVICTING = ("pod-deletion-required", "drain-required")
# A restart that keeps the loaded driver, and its users, goes straight to the first of these.
_REPLACING = ("pod-restart-required", "upgrade-failed")


def yield_to_upgrade(verdict: Verdict, snapshot: Snapshot) -> bool:
    """Whether the Operator is replacing the node's driver.

    It evicts only pods that ask for an nvidia.com resource, and a share would keep the old driver loaded.
    """
    state = verdict.labels.get(UPGRADE_STATE_LABEL)
    is_under_way = state in (*_BEFORE_EVICTIONS, *_EVICTING) or (
        state in _REPLACING and verdict.record.yielding
    )
    verdict.remember(yielding=is_under_way and not verdict.wanted.get(Stage.DRIVER))
    if not verdict.record.yielding:
        return False
    standing = Standing("GpuOperator", f"the GPU Operator is upgrading the driver ({state})")
    if state not in _BEFORE_EVICTIONS:
        clearing = ask(verdict, Task.DRAIN, f"operator/{snapshot.spec.upgrade.drain.force}")
        if not clearing.done:
            waiting_for = clearing.waiting_for or "GPU pods to leave"
            standing = Standing("Draining", f"draining for the GPU Operator: waiting for {waiting_for}")
    verdict.reach(Stage.UPGRADE, standing)
    return True


def rival_operand(verdict: Verdict, snapshot: Snapshot) -> str:
    policy, label = snapshot.gpu_operator, DEPLOY_LABEL.format("device-plugin")
    is_alone = snapshot.site.migration is Migration.NONE
    if is_alone and policy and policy.device_plugin.enabled and verdict.labels.get(label) == "true":
        return (
            "the GPU Operator's device plugin hands out the same cards. "
            "Set devicePlugin.enabled to false in its ClusterPolicy."
        )
    deploys_driver = policy and policy.driver.enabled and verdict.labels.get(DEPLOY_LABEL.format("driver"))
    if deploys_driver == "true" and DRIVER_LABEL in verdict.labels:
        return (
            "the GPU Operator installs a driver over gpupool's. "
            "Set driver.enabled to false in its ClusterPolicy."
        )
    return ""
