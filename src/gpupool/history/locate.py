"""Finds the chart's Prometheus, and reaches an address inside the cluster through the API server."""

import os
import re

from yarl import URL

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import ConfigMap, Object

SETTINGS = "gpupool-monitoring"
_SERVICE_HOST = re.compile(r"(?P<name>[a-z0-9-]+)(\.(?P<namespace>[a-z0-9-]+)(?P<certain>\.svc(\..*)?)?)?")


async def charts_address(api: ApiClient, namespace: str) -> str:
    advice = "Pass --prometheus URL, or set monitoring.prometheusUrl in the chart."
    try:
        settings = await api.get(f"/api/v1/namespaces/{namespace}/configmaps/{SETTINGS}", ConfigMap)
    except ApiError as error:
        raise GpupoolError(f"cannot read gpupool's settings in {namespace}: {error}. {advice}") from error
    if not (address := settings.data.get("prometheusUrl")):
        raise GpupoolError(f"the report is made from Prometheus, and none is set. {advice}")
    return address


def names_a_service(address: URL) -> bool:
    match = _SERVICE_HOST.fullmatch(address.host or "")
    return bool(match and match["certain"])


async def proxy_path(api: ApiClient, address: URL, own_namespace: str) -> str | None:
    """None where the address is not a Service's, or this is a pod and can reach it directly."""
    match = _SERVICE_HOST.fullmatch(address.host or "")
    if match is None or "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    services = f"/api/v1/namespaces/{match['namespace'] or own_namespace}/services"
    if not match["certain"]:  # prometheus.lan may be a host as well as a Service
        try:
            await api.get(f"{services}/{match['name']}", Object)
        except ApiError as error:
            if error.not_found:
                return None
    return f"{services}/{address.scheme}:{match['name']}:{address.port}/proxy{address.raw_path}"
