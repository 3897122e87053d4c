"""The config of NVIDIA's device plugin: time-slicing or MPS."""

from gpupool.importing.fields import Fields
from gpupool.importing.outcome import Reason, action
from gpupool.importing.reading import parse_embedded
from gpupool.model.names import WHOLE_CARD_RESOURCE

METHODS = ("timeSlicing", "mps")
# The names that NVIDIA's own examples give the config for all nodes.
USUAL_KEYS = ("default", "any")
_PER_NODE = action(
    "gpupool has one number of shares per card for the cluster. Where a pod needs another size, ask for it "
    "with gpupool.io/memory or a fraction of nvidia.com/gpu. --key chooses the config to import."
)
_REASONS = {
    "version": Reason("This only names the config's format."),
    "sharing.*.failRequestsGreaterThanOne": action(
        "A count above 1 is never refused: it takes shares of that many cards. A GpuQuota can bound it."
    ),
    "sharing.*.resources.*.rename": action("Have pods ask for nvidia.com/gpu.shared in place of this name."),
    "sharing.*.resources.*.devices": action(
        "Every card of a node can be shared. "
        "A label in docs/reference/scheduling.md keeps a node to whole cards."
    ),
    "flags.plugin": Reason("The agent passes device nodes itself; agent.driverDelivery chooses the rest."),
    "flags": Reason("This tunes NVIDIA's device plugin or feature discovery, which the agent replaces."),
    "resources": action("Cards are not renamed. Choose a model with the annotation gpupool.io/models."),
    "imex": action("gpupool gives pods no IMEX channels. Keep NVIDIA's plugin on the nodes that need them."),
}


def is_plugin_config(root: object) -> bool:
    return isinstance(root, dict) and ("sharing" in root or {"version", "flags"} <= root.keys())


def import_plugin_configs(data: Fields) -> None:
    """A ConfigMap's data: one config for each key, of which a node's label picks one."""
    parsed = {key: parse_embedded(data, key) for key in data.names()}
    configs = {key: each for key, each in parsed.items() if each and _is_config_or_bare(each.get())}
    for key in [key for key in parsed if key not in configs]:
        data.leave((key,), action("This key holds no config of NVIDIA's device plugin. Check it."))
    if not configs:
        return
    chosen = _chosen_key(data, configs)
    for key in sorted(configs, key=lambda each: each != chosen):
        data.take((key,), "string")
        if key == chosen:
            import_plugin_config(configs[key])
        else:
            configs[key].leave_rest({"version": _REASONS["version"], "*": _PER_NODE})
        configs[key].finish()


def _is_config_or_bare(root: object) -> bool:
    """`version: v1` alone is the usual way to say that a node shares nothing."""
    return is_plugin_config(root) or (isinstance(root, dict) and root.get("version") == "v1")


def _chosen_key(data: Fields, configs: dict[str, Fields]) -> str:
    if wanted := data.outcome.plugin_config_key:
        if wanted in configs:
            return wanted
        data.refuse((), f"has no config named {wanted}. Pass --key with one of: {', '.join(configs)}")
    sharing = {key: count for key, each in configs.items() if (count := _whole_card_replicas(each))}
    usual = [key for key in USUAL_KEYS if key in sharing]
    # The fewest replicas make the largest shares: a pod may wait, but none runs out of memory for it.
    chosen = usual[0] if usual else min(sharing, key=sharing.__getitem__, default=next(iter(configs)))
    if len(configs) > 1:
        why = "by its name" if usual else "as it has the largest shares" if sharing else "as the first"
        data.outcome.note_difference(f"Of {len(configs)} configs, {chosen} was chosen, {why}.")
    return chosen


def _resources(config: Fields, method: str) -> list[Fields]:
    entries = config.get(("sharing", method, "resources")) or []
    if not isinstance(entries, list):
        config.refuse(("sharing", method, "resources"), "must be a list")
        return []
    return [config.under(("sharing", method, "resources", index)) for index in range(len(entries))]


def _is_whole_card(resource: Fields) -> bool:
    return resource.get("name") in (WHOLE_CARD_RESOURCE, "gpu")


def _whole_card_replicas(config: Fields) -> int | None:
    resources = (each for method in METHODS for each in _resources(config, method) if _is_whole_card(each))
    return next((each.peek("replicas", "integer") for each in resources), None)


def import_plugin_config(config: Fields) -> None:
    config.carry("flags.migStrategy", "pool.mig.strategy")
    if config.get("flags.nvidiaDriverRoot") not in ("/", "/run/nvidia/driver"):
        config.carry("flags.nvidiaDriverRoot", "agent.driverRoot")
    for method in METHODS:
        renamed = config.peek(("sharing", method, "renameByDefault"), "boolean")
        for resource in _resources(config, method):
            _import_resource(resource, method, renamed=bool(renamed))
        section = config.under(("sharing", method))
        section.leave("renameByDefault", Reason("A share is always asked for as nvidia.com/gpu.shared."))
        if section.get("failRequestsGreaterThanOne") is False:
            section.leave("failRequestsGreaterThanOne", Reason("gpupool does not refuse them either."))
    config.leave_rest(_REASONS)


def _import_resource(resource: Fields, method: str, *, renamed: bool) -> None:
    if not resource.get("name") or resource.get("replicas") is None:
        resource.refuse((), "must have a name and replicas")
        return
    if not _is_whole_card(resource):
        reason = "Only whole cards are shared, and a MIG instance serves one pod. Use smaller instances."
        resource.leave((), action(reason))
        return
    resource.take("name", "string")
    resource.carry("replicas", "dialects.sharesPerCard")
    if resource.get("devices") == "all":
        resource.take("devices", "string")
    if not (count := resource.outcome.values.get("dialects", {}).get("sharesPerCard")):
        return
    note = resource.outcome.note_difference
    if not renamed:
        note(
            "nvidia.com/gpu: 1 was one replica, and is now a whole card. Change the pods that share to "
            "nvidia.com/gpu.shared: 1."
        )
    if method == "mps":
        note(
            f"Shares take turns, without MPS. For its cap on compute, add gpupool.io/compute: {100 // count}."
        )
    else:
        note(f"A share is held to 1/{count} of its card's memory. Under time-slicing it could use it all.")
