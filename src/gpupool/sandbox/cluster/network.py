"""A bridge in the control machine, and a link from it to each node. Nothing leads to the host or beyond."""

import os
from collections.abc import Sequence

from gpupool.errors import GpupoolError
from gpupool.sandbox.isolation import syscalls
from gpupool.sandbox.isolation.machine import Machine

CONTROL_ADDRESS = "10.200.0.1"
API_PORT = 6443
REGISTRY_PORT = 5000
POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
# Under /proc/sys/net, these belong to the machine's own network namespace.
ROUTER = """
    ip link set lo up
    echo 1 > /proc/sys/net/ipv4/ip_forward
    for name in all default; do echo 0 > /proc/sys/net/ipv4/conf/$name/rp_filter; done
"""


def node_address(number: int) -> str:
    return f"10.200.0.{10 + number}"


def pod_range(number: int) -> str:
    return f"10.244.{number}.0/24"


def open_network(machine: Machine) -> int:
    if (pid := machine.init_pid()) is None:
        raise GpupoolError(f"the sandbox's {machine.name} is not running. Run `gpupool sandbox up`.")
    return syscalls.open_namespace(pid, "net")


def make_bridge(control: Machine) -> None:
    # A bridge takes the lowest address of its ports unless it has its own, and that would stall ARP.
    script = f"""{ROUTER}
        ip link add bridge0 address 02:00:00:00:00:01 type bridge
        ip address add {CONTROL_ADDRESS}/24 dev bridge0
        ip link set bridge0 up"""
    control.run(script, "make a network bridge")


def connect_node(control: Machine, node: Machine, number: int, all_numbers: Sequence[int]) -> None:
    namespace = open_network(node)
    script = f"""
        ip link add {node.name} type veth peer name eth0 netns /proc/self/fd/{namespace}
        ip link set {node.name} master bridge0 up
        ip route add {pod_range(number)} via {node_address(number)}"""
    if number == all_numbers[0]:  # the API server reaches webhooks through this node's kube-proxy
        script += f"\nip route add {SERVICE_RANGE} via {node_address(number)}"
    try:
        control.run(script, f"make a link to {node.name}", pass_fds=[namespace])
    finally:
        os.close(namespace)
    routes = [
        f"ip route add {pod_range(other)} via {node_address(other)}"
        for other in all_numbers
        if other != number
    ]
    script = f"""{ROUTER}
        ip address add {node_address(number)}/24 dev eth0
        ip link set eth0 up
        ip route add default via {CONTROL_ADDRESS}"""
    node.run("\n".join([script, *routes]), "set up the network")
