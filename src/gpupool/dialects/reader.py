"""Reads a pod: each container's request, then what holds for all of them."""

from dataclasses import dataclass

from gpupool.dialects import api_rules, kai, peer_switches, stray_keys
from gpupool.dialects.container_request import read_container
from gpupool.dialects.pod_options import with_pod_options
from gpupool.dialects.pod_view import Json, PodView, view_pod
from gpupool.dialects.problems import Problems
from gpupool.dialects.settings import DialectSettings
from gpupool.dialects.syntaxes import gpu_resource_names
from gpupool.model.request import Request


@dataclass(frozen=True)
class Reading:
    pod: PodView
    problems: Problems
    # None if no GPU is asked for. Where there are errors, it holds only what could be read.
    request: Request | None


def read_pod(raw: Json, settings: DialectSettings) -> Reading:
    problems = Problems()
    pod = view_pod(raw, problems)
    resources = gpu_resource_names(settings)
    requests = []
    for container in pod.containers:
        stray_keys.check_container(container, resources, problems)
        with problems.collecting():
            api_rules.check_resources(container, resources, problems)
            if asked := read_container(container, pod, settings):
                requests.append(asked)
                peer_switches.check_container(container, problems)
    kai.check_pod(pod, requests)
    stray_keys.check_metadata(pod, resources)
    api_rules.check_pod(pod, resources, asks_for_gpu=bool(requests))
    request = None
    if requests:
        peer_switches.check_pod(pod)
        with problems.collecting():
            request = with_pod_options(requests, pod)
    return Reading(pod, problems, request)
