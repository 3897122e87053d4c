"""The values of OrionX's chart, which hold a licence key and passwords."""

from gpupool.importing.fields import Fields
from gpupool.importing.outcome import Reason, action

_LOGIN = action(
    "A secret, so it is not copied. The portal makes its own password and token; to keep yours, put them in "
    "a Secret and name it in portal.existingSecret."
)
# Listed by these names alone: a key that was pasted over several lines can turn into fields.
_SECRETS = {
    "license": Reason("gpupool needs no licence."),
    "controller.password": _LOGIN,
    "controller.token": _LOGIN,
}
_OWN_POD = Reason("This configures a pod of OrionX's, which gpupool does not run.")
_NETWORK = Reason("Remote shares use the pod network, over TCP, without RDMA; see docs/reference/remote.md.")
_REASONS = {
    "controller.enableQuota": action("Write a GpuQuota for each team; see docs/reference/teams.md."),
    "controller.nodeport": action("To open the portal, set portal.service.type and portal.tlsSecret."),
    "server.net": _NETWORK,
    "server.ibName": _NETWORK,
    "server.cudaVersion": Reason("A tenant brings its own CUDA, in any version that the driver supports."),
    "monitor": Reason("The agent serves the metrics; see docs/reference/monitoring.md."),
    "scheduler": Reason("GPU pods that name orion-scheduler are routed to gpupool's scheduler."),
    **dict.fromkeys(("defaultImage", "controller", "server", "helper", "plugin", "volumes"), _OWN_POD),
}
_SIGNS = {
    "server": {"vgpus", "net", "ibName", "cudaVersion"},
    "license": {"key"},
    "controller": {"enableQuota"},
}


def is_orionx(root: dict[str, object]) -> bool:
    sections = {name: section for name, section in root.items() if isinstance(section, dict)}
    return any(keys & sections.get(name, {}).keys() for name, keys in _SIGNS.items()) or str(
        sections.get("resources", {}).get("name")
    ).startswith("virtaitech.com/")


def import_orionx(values: Fields) -> None:
    for name, reason in _SECRETS.items():
        values.leave(name, reason)
    values.carry("server.vgpus", "dialects.sharesPerCard")
    values.carry("resources.name", "dialects.orionResource")
    values.carry("image.pullPolicy", "image.pullPolicy")
    _import_pull_secrets(values)
    folder = str(values.get("plugin.path")).rstrip("/")
    if folder.endswith("/device-plugins") and folder != "/var/lib/kubelet/device-plugins":
        values.put("agent.kubeletDir", folder.removesuffix("/device-plugins"), source="plugin.path")
    if values.peek("controller.enableQuota", "boolean") is False:
        values.leave("controller.enableQuota", Reason("Without a GpuQuota, gpupool has no quota either."))
    values.leave_rest(_REASONS)
    values.outcome.note_difference(
        "Pods keep their OrionX variables, but need an image with NVIDIA's CUDA in place of OrionX's client. "
        "For ORION_CROSS_NODE=1, switch remote shares on; see docs/reference/remote.md."
    )


def _import_pull_secrets(values: Fields) -> None:
    """Rancher's form gives one name, and a values file a list."""
    given = values.get("imagePullSecrets")
    names = [given] if isinstance(given, str) else given
    if given and isinstance(names, list) and all(isinstance(name, str) for name in names):
        values.put("imagePullSecrets", [{"name": name} for name in names], source="imagePullSecrets")
    else:
        values.carry("imagePullSecrets", "imagePullSecrets")
