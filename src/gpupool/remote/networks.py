"""The secondary network of a tunnel, in the annotations that Multus reads and writes."""

import ipaddress
import json
import re
from typing import Any

from gpupool.dialects.pod_view import Json, dig
from gpupool.model.names import GROUP
from gpupool.remote.names import NETWORK_ANNOTATION
from gpupool.remote.settings import RemoteSettings

ATTACHMENTS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
STATUS_ANNOTATION = "k8s.v1.cni.cncf.io/network-status"
# The attachment that admission added, so that it can be told from the pod's own.
ADDED_ANNOTATION = f"{GROUP}/added-network"
_NAME = re.compile(r"([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


def network_of(pod: Json, settings: RemoteSettings) -> str:
    """Empty for the pod network, which an empty annotation chooses too."""
    chosen = dig(pod, "metadata", "annotations", NETWORK_ANNOTATION)
    return settings.network if chosen is None else str(chosen).strip()


def network_problem(pod: Json, settings: RemoteSettings) -> str | None:
    if not (network := network_of(pod, settings)):
        return None
    if not _NAME.fullmatch(network):
        return f"{NETWORK_ANNOTATION} must name one NetworkAttachmentDefinition, as NAME or NAMESPACE/NAME"
    if _attachments(dig(pod, "metadata", "annotations", ATTACHMENTS_ANNOTATION) or "") is None:
        return f"{ATTACHMENTS_ANNOTATION} is neither a list of names nor a JSON list"
    return None


def attach(metadata: Json, network: str) -> None:
    """Adds the network in the form that the pod uses, unless the pod has it."""
    text = dig(metadata, "annotations", ATTACHMENTS_ANNOTATION) or ""
    entries, namespace = _attachments(text), metadata.get("namespace", "")
    if not network or entries is None:
        return
    if _qualified(network, namespace) in (_qualified(entry, namespace) for entry in entries):
        return
    other_namespace, _, name = network.rpartition("/")
    as_object = {"name": name} | ({"namespace": other_namespace} if other_namespace else {})
    metadata["annotations"] = (metadata.get("annotations") or {}) | {
        ATTACHMENTS_ANNOTATION: _written([*entries, as_object if _is_json(text) else network], like=text),
        ADDED_ANNOTATION: network,
    }


def detach(metadata: Json) -> None:
    """Undoes `attach`."""
    annotations, namespace = metadata.get("annotations") or {}, metadata.get("namespace", "")
    if (added := annotations.pop(ADDED_ANNOTATION, None)) is None:
        return
    text = annotations.get(ATTACHMENTS_ANNOTATION) or ""
    if (entries := _attachments(text)) is None:
        return
    if kept := [each for each in entries if _qualified(each, namespace) != _qualified(added, namespace)]:
        annotations[ATTACHMENTS_ANNOTATION] = _written(kept, like=text)
    else:
        annotations.pop(ATTACHMENTS_ANNOTATION, None)
    if not annotations:
        del metadata["annotations"]


def address_of(server_pod: Json, network: str) -> str | None:
    """None until the pod has one there. Networks are matched by name, never by interface."""
    if not network:
        return _ip_address(dig(server_pod, "status", "podIP"))
    namespace = dig(server_pod, "metadata", "namespace") or ""
    for entry in _json_list(dig(server_pod, "metadata", "annotations", STATUS_ANNOTATION) or "") or ():
        if _qualified(entry, namespace) == _qualified(network, namespace):
            listed = dig(entry, "ips")
            return next(filter(None, map(_ip_address, listed)), None) if isinstance(listed, list) else None
    return None


def _ip_address(text: object) -> str | None:
    try:
        address = ipaddress.ip_interface(str(text)).ip
    except ValueError:
        return None
    # Such an IPv6 address is of use only with the name of an interface.
    return None if address.version == 6 and address.is_link_local else str(address)


def _is_json(text: str) -> bool:
    return any(character in text for character in '[{"')


def _json_list(text: str) -> list[Any] | None:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return entries if isinstance(entries, list) else None


def _attachments(text: str) -> list[Any] | None:
    return _json_list(text) if _is_json(text) else [each.strip() for each in text.split(",") if each.strip()]


def _written(entries: list[Any], like: str) -> str:
    return json.dumps(entries) if _is_json(like) else ",".join(entries)


def _qualified(entry: object, namespace: str) -> str:
    """NAMESPACE/NAME, of `[NAMESPACE/]NAME[@INTERFACE]` or of its form as an object."""
    name = str(entry.get("name") if isinstance(entry, dict) else entry).partition("@")[0]
    return name if "/" in name else f"{dig(entry, 'namespace') or namespace}/{name}"
