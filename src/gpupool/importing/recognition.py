"""Tells what each document is, and hands it to its importer."""

from collections.abc import Callable, Iterator, Sequence

from gpupool.errors import GpupoolError
from gpupool.importing.fields import Fields
from gpupool.importing.gpu_operator import import_operator_settings
from gpupool.importing.mig_layouts import import_mig_config, import_mig_configs, is_mig_config
from gpupool.importing.orionx import import_orionx, is_orionx
from gpupool.importing.outcome import Outcome, Reason, action
from gpupool.importing.reading import parse_embedded, read_documents
from gpupool.importing.sharing import import_plugin_config, import_plugin_configs, is_plugin_config
from gpupool.printable import printable

_OPERATOR_SECTIONS = {
    *("driver", "toolkit", "operator", "mig", "migManager", "devicePlugin", "dcgmExporter", "dcgm"),
    *("gfd", "nfd", "cdi", "validator", "daemonsets", "sandboxWorkloads"),
}
_IDENTITY = Reason("This describes the old object, and is no setting.")
_OTHER_DOCUMENT = action("This is nothing that gpupool imports. Keep it if something else needs it.")
_WHAT_IS_READ = (
    "gpupool imports a ClusterPolicy, the GPU Operator's Helm values, a time-slicing, MPS or MIG config "
    "(bare or in a ConfigMap), and OrionX's chart values."
)


def import_files(sources: Sequence[str], plugin_config_key: str = "") -> Outcome:
    """Raises GpupoolError with every value that is wrong, since a guess could install the wrong driver."""
    outcome = Outcome(plugin_config_key=plugin_config_key)
    documents = [document for source in sources for document in read_documents(source, outcome)]
    objects = [each for document in documents for each in _objects(document)]
    # A ClusterPolicy says which key of the ConfigMap is in use.
    for each in sorted(objects, key=lambda each: _kind(each) != "ClusterPolicy"):
        _import(each)
    for document in documents:
        document.finish()
    if outcome.errors:
        raise GpupoolError("\n".join(map(printable, outcome.errors)))
    if not outcome.sources:
        kinds = ", ".join(dict.fromkeys(filter(None, map(_kind, objects))))
        found = f"found only {kinds}" if kinds else "found nothing to import"
        raise GpupoolError(printable(f"{found}. {_WHAT_IS_READ}"))
    return outcome


def _kind(item: Fields) -> str:
    root = item.get()
    return str(root.get("kind") or "") if isinstance(root, dict) else ""


def _objects(document: Fields) -> Iterator[Fields]:
    """The items of a list, as `kubectl get -o yaml` and an operator's `alm-examples` have them."""
    if _kind(document).endswith("List") and isinstance(document.get("items"), list):
        _leave_identity(document)
        document = document.under("items")
    items = document.get()
    yield from (document.under((n,)) for n in range(len(items))) if isinstance(items, list) else [document]


def _import(item: Fields) -> None:
    root, kind, sources = item.get(), _kind(item), item.outcome.sources
    if not isinstance(root, dict):
        item.leave((), _OTHER_DOCUMENT)
    elif kind == "ClusterPolicy" and str(root.get("apiVersion", "nvidia.com/v1")).startswith("nvidia.com/"):
        _import_cluster_policy(item)
    elif kind == "ConfigMap" and _holds(item, is_plugin_config):
        sources.append("a device plugin's ConfigMap")
        _leave_identity(item)
        import_plugin_configs(item.under("data"))
    elif kind == "ConfigMap" and _holds(item, is_mig_config):
        sources.append("a MIG manager's ConfigMap")
        _leave_identity(item)
        import_mig_configs(item.under("data"))
    elif kind:
        item.leave((), _OTHER_DOCUMENT._replace(text=f"{kind}: {_OTHER_DOCUMENT.text}"))
    elif is_plugin_config(root):
        sources.append("a device plugin's config")
        import_plugin_config(item)
    elif is_mig_config(root):
        sources.append("a MIG manager's config")
        import_mig_config(item)
    elif is_orionx(root):
        sources.append("OrionX's chart values")
        import_orionx(item)
    elif _OPERATOR_SECTIONS & root.keys():
        sources.append("the GPU Operator's chart values")
        import_operator_settings(item)
    else:
        item.leave((), _OTHER_DOCUMENT)


def _import_cluster_policy(policy: Fields) -> None:
    outcome = policy.outcome
    if outcome.has_cluster_policy:
        policy.refuse((), "is a second ClusterPolicy, and a cluster has one GpuPool. Import the one in use")
    elif not isinstance(policy.get("spec"), dict):
        policy.refuse("spec", "is missing, or is no mapping. Check its indentation")
    else:
        outcome.has_cluster_policy = True
        outcome.sources.append("a ClusterPolicy")
        _leave_identity(policy)
        import_operator_settings(policy.under("spec"))


def _holds(config_map: Fields, is_wanted: Callable[[object], bool]) -> bool:
    data = config_map.under("data")
    configs = (parse_embedded(data, key) for key in data.names())
    return any(config and is_wanted(config.get()) for config in configs)


def _leave_identity(item: Fields) -> None:
    for name in ("apiVersion", "kind"):
        item.take(name, "string")
    for name in ("metadata", "status"):
        item.leave(name, _IDENTITY)
