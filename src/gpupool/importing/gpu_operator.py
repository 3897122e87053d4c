"""The GPU Operator's settings: a ClusterPolicy's spec, or its chart's values, which have the same shape."""

import re

from gpupool.importing.fields import Fields
from gpupool.importing.mig_layouts import import_mig_configs
from gpupool.importing.operator_reasons import (
    OPTIONAL_PARTS,
    REASONS,
    SAME,
    SANDBOX_PARTS,
    SWITCHED_OFF,
    USUAL_VALUES,
)
from gpupool.importing.outcome import Reason, action
from gpupool.importing.sharing import import_plugin_configs

_OPERAND = (
    *("enabled", "repository", "version", "imagePullPolicy", "imagePullSecrets"),
    *("env", "resources", "hostNetwork"),
)
_SAME_NAME = (
    *(f"{part}.{name}" for part in ("driver", "toolkit") for name in _OPERAND),
    *(f"driver.{name}" for name in ("args", "kernelModuleType", "usePrecompiled", "secretEnv")),
    *(f"daemonsets.{name}" for name in ("labels", "annotations", "tolerations", "priorityClassName")),
    *("toolkit.installDir", "mig.strategy"),
)
_UPGRADES = "driver.upgradePolicy"
CARRIED = {
    **{name: f"pool.{name}" for name in _SAME_NAME},
    "operator.use_ocp_driver_toolkit": "pool.driver.useDriverToolkit",
    # Where older releases had it.
    "driver.use_ocp_driver_toolkit": "pool.driver.useDriverToolkit",
    "driver.nodeSelector": "pool.driver.nodeSelector",
    "driver.repoConfig.configMapName": "pool.driver.repoConfig",
    "driver.certConfig.name": "pool.driver.certConfig",
    "driver.kernelModuleConfig.name": "pool.driver.kernelModuleConfig",
    "driver.virtualTopology.config": "pool.driver.virtualTopologyConfig",
    f"{_UPGRADES}.autoUpgrade": "pool.upgrade.automatic",
    f"{_UPGRADES}.maxParallelUpgrades": "pool.upgrade.maxParallel",
    f"{_UPGRADES}.maxUnavailable": "pool.upgrade.maxUnavailable",
    f"{_UPGRADES}.waitForCompletion": "pool.upgrade.waitForCompletion",
    f"{_UPGRADES}.podDeletion": "pool.upgrade.drain",
    f"{_UPGRADES}.gpuPodDeletion": "pool.upgrade.drain",
    "dcgmExporter.serviceMonitor.enabled": "monitoring.serviceMonitors.enabled",
    "dcgmExporter.serviceMonitor.interval": "monitoring.serviceMonitors.interval",
    "dcgmExporter.serviceMonitor.additionalLabels": "monitoring.serviceMonitors.labels",
    "hostPaths.driverInstallDir": "agent.driverRoot",
    "hostPaths.kubeletRootDir": "agent.kubeletDir",
    "psa.enabled": "hooks.labelNamespace",
}
_FULL_IMAGE = re.compile(r"(?P<repository>.+)/(?P<image>[^/:@]+)(?:(?::[^/@]+)?@|:)(?P<version>[^/@]+)")
_OS_SUFFIX = re.compile(r"-(ubuntu|rhel|rhcos|rocky|centos|sles|debian|fedora|flatcar|amzn)[0-9.]*$")
_SECRET_NAME = re.compile(r"PASSW|SECRET|TOKEN|CREDENTIAL|(^|_)(PASS|PWD|KEY)($|_)", re.IGNORECASE)
_LOGIN_IN_ADDRESS = re.compile(r"[^\s/:@]+:[^\s@]+@(?!sha256:)|://[^\s/@]+@")
_SECRET_VARIABLE = action(
    "This variable may hold a secret, or refers to one, so it is not copied. For the driver, put it in a "
    "Secret and name that in driver.secretEnv. Otherwise add it to env by hand."
)
_NO_BOUND = action("A GpuPool's bound is at least 1. To hold upgrades, set upgrade.automatic to false.")
_BEFORE_DROP_INS = re.compile(r"(^|:)v?1\.(1[0-7]|[0-9])\.[^/]*$")
_OLD_TOOLKIT = action(
    "gpupool configures the toolkit by drop-in files, which came with 1.18, so it installs its own default "
    "version. If you pull from a mirror, copy that one there."
)


def import_operator_settings(spec: Fields) -> None:
    spec.outcome.values.setdefault("pool", {})
    _leave_what_says_nothing(spec)
    if spec.get(f"{_UPGRADES}.maxUnavailable") in (0, "0", "0%"):
        spec.leave(f"{_UPGRADES}.maxUnavailable", _NO_BOUND)
    for name in ("toolkit.version", "toolkit.image"):
        if _BEFORE_DROP_INS.search(str(spec.get(name))):
            spec.leave(name, _OLD_TOOLKIT)
    for part in ("driver", "toolkit"):
        _withhold_secrets(spec.under(part))
        _import_image(spec.under(part), f"pool.{part}")
    for name, target in CARRIED.items():
        spec.carry(name, target)
    _import_driver(spec.under("driver"))
    if spec.take("platform.openshift", "boolean"):
        spec.put("platform", "openshift", source="platform.openshift")
    _import_plugin_config(spec.under("devicePlugin.config"))
    import_mig_configs(spec.under("migManager.config.data"))
    _check_combinations(spec)
    spec.leave_rest(REASONS)
    _note_differences(spec)


def _leave_what_says_nothing(spec: Fields) -> None:
    for name, usual in USUAL_VALUES.items():
        if spec.get(name) == usual:
            spec.leave(name, SAME)
    unused = [part for part in OPTIONAL_PARTS if not _is_on(spec, part)]
    for part in (*unused, *(SANDBOX_PARTS if "sandboxWorkloads" in unused else ())):
        spec.under(part).leave_rest({"*": SWITCHED_OFF})
    for name in (f"{_UPGRADES}.podDeletion", f"{_UPGRADES}.gpuPodDeletion"):
        if spec.get(f"{name}.deleteEmptyDir") is True:
            spec.leave(f"{name}.deleteEmptyDir", SAME)


def _is_on(spec: Fields, part: str) -> bool:
    return bool(spec.peek(f"{part}.enabled", "boolean") or spec.peek(f"{part}.enable", "boolean"))


def _withhold_secrets(part: Fields) -> None:
    variables = part.get("env")
    for index, entry in enumerate(variables if isinstance(variables, list) else ()):
        if isinstance(entry, dict) and (
            "valueFrom" in entry
            or _SECRET_NAME.search(str(entry.get("name")))
            or _LOGIN_IN_ADDRESS.search(str(entry.get("value")))
        ):
            part.leave(("env", index), _SECRET_VARIABLE)


def _import_image(part: Fields, target: str) -> None:
    """With no repository and no version, the Operator takes `image` as a whole reference."""
    whole = _FULL_IMAGE.fullmatch(str(part.get("image")))
    if not whole or part.get("repository") or part.get("version"):
        part.carry("image", f"{target}.image")
        return
    if not part.take("image", "string"):
        return
    for key, value in whole.groupdict().items():
        # gpupool adds each node's own.
        bare = _OS_SUFFIX.sub("", value) if (key, target) == ("version", "pool.driver") else value
        part.put(f"{target}.{key}", bare, source="image")


def _import_driver(driver: Fields) -> None:
    if not driver.get("kernelModuleType") and driver.take("useOpenKernelModules", "boolean"):
        driver.put("pool.driver.kernelModuleType", "open", source="useOpenKernelModules")
    licensing = driver.under("licensingConfig")
    if holders := [name for name in ("secretName", "configMapName") if licensing.get(name)]:
        for name in (holders[0], "nlsEnabled"):
            licensing.carry(name, f"pool.driver.licensing.{name}")
        licensing.leave("configMapName", Reason("The Secret that is named beside it takes its place."))
    probe = driver.under("startupProbe")
    if attempts := probe.take("failureThreshold", "integer"):
        delay_s = probe.take("initialDelaySeconds", "integer") or 0
        period_s = probe.take("periodSeconds", "integer") or 10
        timeout_s = min(max(delay_s + period_s * attempts, 10), 86400)
        probe.put("pool.driver.startupTimeoutSeconds", timeout_s, source="failureThreshold")
    pool = driver.outcome.values["pool"]
    # The Operator installs its toolkit beside a host's driver too. gpupool has to be asked.
    if pool.get("driver", {}).get("enabled") is False and pool.get("toolkit", {}).get("enabled", True):
        driver.put("pool.toolkit.withHostDriver", True, source="enabled")


def _import_plugin_config(config: Fields) -> None:
    if key := config.peek("default", "string"):
        config.outcome.plugin_config_key = config.outcome.plugin_config_key or key
    if config.get("data"):
        import_plugin_configs(config.under("data"))
        for name in ("create", "name", "default"):
            config.leave(name, Reason("gpupool keeps the sharing settings in its chart's values."))


def _check_combinations(spec: Fields) -> None:
    """The rules that the GpuPool's definition has in CEL."""
    pool = spec.outcome.values["pool"]
    driver = pool.get("driver", {})
    if driver.get("usePrecompiled") and not re.fullmatch("[0-9]+|sha256:.*", driver.get("version") or ""):
        spec.refuse("driver.version", 'must be a driver branch, such as "580", when usePrecompiled is true')
    for index, toleration in enumerate(filter(None, pool.get("daemonsets", {}).get("tolerations", ()))):
        exists = toleration.get("operator") == "Exists"
        if toleration.get("value") if exists else not toleration.get("key"):
            problem = "must have no value when operator is Exists" if exists else "must have a key"
            spec.refuse(("daemonsets", "tolerations", index), problem)


def _note_differences(spec: Fields) -> None:
    outcome = spec.outcome
    pool = outcome.values["pool"]
    if not pool.get("driver", {}).get("enabled", True):
        return
    if "version" not in pool.get("driver", {}):
        outcome.note_difference(
            "No driver version is named, so a node without a driver gets gpupool's default, which may "
            "differ from the Operator's. Set driver.version to keep yours."
        )
    if outcome.has_cluster_policy and "automatic" not in pool.get("upgrade", {}):
        outcome.note_difference(
            "gpupool rolls out a new driver version by itself, one node at a time, which this "
            "ClusterPolicy did not ask for. Set upgrade.automatic to false to decide node by node."
        )
