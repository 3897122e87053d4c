"""The stand-in images fail where NVIDIA's would. Otherwise they would prove nothing about gpupool's pods."""

import pytest

from gpupool.sandbox.stand_ins.images import GOOD_DRIVERS, TOOLKIT_IMAGE, driver_image
from tests.cluster.driving import pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
DRIVER = driver_image(GOOD_DRIVERS[0])


def installer(name, image, mounts=(), **variables):
    container = {
        "name": "main",
        "image": image,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(mounts)],
    }
    volumes = [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(mounts)]
    return pod(name, nodeName="node1", restartPolicy="Never", containers=[container], volumes=volumes)


def test_a_missing_mount_variable_or_privilege_is_fatal(cluster):
    cases = {
        "nvidia-driver.pid: No such file": installer("no-run", DRIVER),
        "already running": installer("second", DRIVER, ["/run/nvidia"]),
        "unable to restart docker": installer("no-runtime", TOOLKIT_IMAGE),
        "dial unix /run/containerd/containerd.sock": installer(
            "no-socket", TOOLKIT_IMAGE, RUNTIME="containerd"
        ),
        "not in this PID namespace": installer(
            "no-pid", TOOLKIT_IMAGE, ["/run/containerd"], RUNTIME="containerd"
        ),
        "failed to locate libcuda.so": installer("no-driver", TOOLKIT_IMAGE, CDI_ENABLED="true"),
    }
    cluster.apply(*cases.values())
    eventually(lambda: all(each["status"]["phase"] == "Failed" for each in cluster.pods().values()))
    for words, each in cases.items():
        assert words in cluster.logs(each["metadata"]["name"])


def test_a_bare_node_s_driver_is_only_in_its_container(cluster):
    found = cluster.run("sh", "-c", "ls /dev/nvidia* /usr/bin/nvidia-smi /etc/cdi", node="node1", check=False)
    assert found.stdout == ""
    listed = cluster.run("chroot", "/run/nvidia/driver", "nvidia-smi", "-L", node="node1").stdout
    assert cluster.cards("node1")[0]["uuid"] in listed
