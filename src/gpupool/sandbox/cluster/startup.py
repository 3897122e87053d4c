"""Starts the cluster's parts in order. Images are built and pulled while the API server starts."""

import functools
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpupool.sandbox.cluster import control_plane, network
from gpupool.sandbox.cluster.api import Api
from gpupool.sandbox.cluster.node import Node
from gpupool.sandbox.cluster.pki import ADMIN, Authority
from gpupool.sandbox.cluster.release import Release
from gpupool.sandbox.cluster.waiting import wait_for
from gpupool.sandbox.images import catalogue
from gpupool.sandbox.images.layers import write_program
from gpupool.sandbox.images.store import ImageStore
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.plan import Plan
from gpupool.sandbox.state import CONTROL, State
from gpupool.sandbox.supply.binaries import Binaries, fetch_binaries

Progress = Callable[[str], None]


def nodes_of(state: State, plan: Plan) -> list[Node]:
    return [
        Node(Machine(state, name), number, gpus, name in plan.bare)
        for number, (name, gpus) in enumerate(plan.gpus.items(), 1)
    ]


def start_cluster(state: State, plan: Plan, cgroups: Mapping[str, Path], progress: Progress) -> None:
    binaries, authority = fetch_binaries(progress), Authority()
    control, nodes = Machine(state, CONTROL), nodes_of(state, plan)
    authority.issue(state.pki, "admin", ADMIN)
    _link_tools(state, binaries)

    progress("Starting the control plane")
    control_plane.start_api_server(control, binaries, authority, cgroups)
    control_plane.start_registry(control)

    progress("Building the images")
    store = ImageStore(state.registry)
    catalogue.publish_system_images(binaries, store)
    tag = catalogue.publish_gpupool_image(binaries, store) if plan.install else None
    images = [catalogue.PAUSE_IMAGE, catalogue.WORKLOAD_IMAGE]
    images += [f"{catalogue.GPUPOOL_REPOSITORY}:{tag}"] if tag else []

    progress(f"Starting {plan.describe_nodes()}")
    for node in nodes:
        node.boot(binaries, authority, cgroups, plan)
        network.connect_node(control, node.machine, node.number, [each.number for each in nodes])
        node.start_runtime(images)
    _join_nodes(control, nodes)

    if tag:
        progress("Installing gpupool's chart")
        release = Release(control, nodes)
        engine_values = catalogue.publish_engine_images(plan.remote_engine, binaries, store)
        release.install(tag, [*engine_values, *plan.values])
        progress("Waiting until GPU pods can be scheduled")
        release.wait()


def reload_gpupool(state: State, plan: Plan, progress: Progress) -> None:
    progress("Building gpupool's image")
    binaries, store = fetch_binaries(progress), ImageStore(state.registry)
    tag = catalogue.publish_gpupool_image(binaries, store)
    engine_values = catalogue.publish_engine_images(plan.remote_engine, binaries, store)
    progress("Upgrading the chart and replacing gpupool's pods")
    release = Release(Machine(state, CONTROL), nodes_of(state, plan))
    release.upgrade(tag, [*engine_values, *plan.values])
    progress("Waiting until GPU pods can be scheduled")
    release.wait()


def restart_kubelet(state: State, node: Node) -> None:
    node.restart_kubelet()
    check = functools.partial(node.check_kubelet, Api(Machine(state, CONTROL)))
    wait_for(f"the kubelet of {node.name}", check, [node.machine], lambda: node.machine.log_tail("kubelet"))


def _join_nodes(control: Machine, nodes: Sequence[Node]) -> None:
    api, machines = Api(control), [control, *(node.machine for node in nodes)]

    def wait(subject: str, check: Callable[[], object], machine: Machine, service: str) -> None:
        wait_for(subject, check, machines, lambda: machine.log_tail(service))

    # Started any earlier, its clients would back off and so take longer.
    wait("the API server", lambda: api.request("GET", "/readyz"), control, "kube-apiserver")
    control_plane.start_controllers(control)
    for node in nodes:
        node.start_kubelet()
    for node in nodes:
        wait(node.name, functools.partial(node.check_ready, api), node.machine, "kubelet")
    for needed_by_pods in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
        check = functools.partial(api.get, f"/api/v1/namespaces/default/{needed_by_pods}")
        wait("the controller manager", check, control, "kube-controller-manager")


def _link_tools(state: State, binaries: Binaries) -> None:
    for name in ("gpupool", "kubectl-gpupool"):
        write_program(
            state.tools / name, f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gpupool "$@"\n'
        )
    for name in ("kubectl", "helm"):
        (state.tools / name).symlink_to(binaries.kubernetes / "bin" / name)
