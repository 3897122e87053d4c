"""Stages the five ways to a card without a Grant.

The sandbox has neither Docker nor NVIDIA's runtime. `ctr` starts a container with Docker's cgroup and
record, and `open_cards_as_the_hook_does` does for a pod what NVIDIA's hook does on seeing the variable.
"""

import json
import secrets
import select
import subprocess
from contextlib import contextmanager
from pathlib import Path

from gpupool.agent.hardware.driver_files import MULTIARCH_DIR
from tests.cluster.driving import AGENT, SYSTEM, WORKLOAD, stranger

HAS_DEVICE_LISTS = Path("/sys/fs/cgroup/devices").is_dir()
CTR = "ctr -n k8s.io"
IMAGE = f"{WORKLOAD}:latest"
DRIVER = f"LD_LIBRARY_PATH=/host{MULTIARCH_DIR}"
POD_CAUSES = ("pod-variable", "image-variable", "privileged-pod")


def agent_page(cluster, node, path):
    (agent,) = cluster.pods("-l", AGENT, f"--field-selector=spec.nodeName={node}", namespace=SYSTEM)
    proxy = f"/api/v1/namespaces/{SYSTEM}/pods/{agent}:9400/proxy"
    return cluster.kubectl("get", "--raw", proxy + path).stdout


def cgroup_of(running_pod, hierarchy):
    """A pattern for the shell of the pod's node."""
    container_id = running_pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    quality = running_pod["status"]["qosClass"].lower().replace("guaranteed", ".")
    return f"/sys/fs/cgroup/{hierarchy}/kubepods/{quality}/pod*/{container_id}"


def stranger_pod(cause, node):
    """Named for its cause. The image sets the variable to `all`."""
    manifest = stranger(cause, node)
    (main,) = manifest["spec"]["containers"]
    if cause != "privileged-pod":
        del main["securityContext"]
    if cause == "pod-variable":
        main["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})
    return manifest


def open_cards_as_the_hook_does(cluster, running_pod):
    script = f"""
        cd {cgroup_of(running_pod, "devices")}
        echo 'c 120:* rwm' > devices.allow; echo 'c 121:* rwm' > devices.allow
        cp -af /dev/nvidia* /proc/$(head -n 1 cgroup.procs)/root/dev/
    """
    cluster.run("sh", "-ec", script, node=running_pod["spec"]["nodeName"])


@contextmanager
def holding(cluster, cause, node, card, mib=64):
    """Holds memory on a card for the length of the block. A pod's cause needs its `stranger_pod` running."""
    arguments = f"alloc {mib} --card {card} --hold 600"
    if cause in POD_CAUSES:
        script = f"cuda-client {arguments} & read stop; kill $!"
        argv, node = ["kubectl", "-n", cluster.namespace, "exec", "-i", cause, "--", "sh", "-c", script], None
    else:
        argv = ["sh", "-c", (_on_the_host if cause == "host-process" else _under_docker)(arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(cluster.sandbox.command(argv, node), **pipes) as process:
        try:
            assert select.select([process.stdout], [], [], 60)[0], f"{cause} printed nothing"
            assert process.stdout.readline() == "CUDA_SUCCESS\n"
            yield
        finally:
            process.communicate("stop\n")


def _on_the_host(arguments):
    """A node has no Python, so the image lends it one."""
    return f"""
        root=$(mktemp -d); {CTR} images mount {IMAGE} $root > /dev/null
        $root$(readlink $root/usr/local/bin/python) $root/usr/local/bin/cuda-client {arguments} &
        read stop; kill $!; wait; {CTR} images unmount --rm $root > /dev/null; rmdir $root
    """


def _under_docker(arguments):
    container_id = secrets.token_hex(32)
    record = f"/var/lib/docker/containers/{container_id}"
    return f"""
        mkdir -p {record}; echo '{json.dumps({"Name": "/notebook"})}' > {record}/config.v2.json
        {CTR} run --rm --cgroup /docker/{container_id} \
            $(for node in /dev/nvidia*; do echo --device $node; done) \
            --mount type=bind,src=/,dst=/host,options=rbind:ro --env {DRIVER} \
            {IMAGE} {container_id} sh -c 'cuda-client {arguments} & read stop'
        rm -r {record}; rmdir -p /var/lib/docker/containers 2> /dev/null
    """
