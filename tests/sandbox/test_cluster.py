"""One cluster, at first without gpupool: node1 has two simulated cards, and node2 none."""

import json
import os
import platform
import signal
import subprocess
import sys

import pytest

from gpupool.errors import GpupoolError
from gpupool.sandbox import Sandbox
from gpupool.sandbox.images.catalogue import SCHEDULER_IMAGE
from gpupool.simulated_driver import OLD_DRIVER_VERSION

pytestmark = pytest.mark.cluster
OPTIONS = {"gpus": ["1xT4,1xA100", "none"], "install": False, "old_driver": ["node1"]}
LIBRARIES = f"/usr/lib/{platform.machine()}-linux-gnu"


def pod(name, node, command, image="gpupool.local/workload", volumes=(), **container):
    containers = [{"name": "main", "image": image, "command": command, **container}]
    spec = {"nodeName": node, "containers": containers, "volumes": volumes}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": spec,
    }


PODS = [
    pod(
        "web",
        "node2",
        ["httpd", "-f", "-h", "/etc"],
        readinessProbe={"tcpSocket": {"port": 80}, "periodSeconds": 1},
    ),
    pod("plain", "node1", ["sleep", "1000"]),
    pod(
        "host",
        "node1",
        ["sleep", "1000"],
        volumes=[{"name": "host", "hostPath": {"path": "/"}}],
        volumeMounts=[
            {"name": "host", "mountPath": "/host", "readOnly": True, "mountPropagation": "HostToContainer"}
        ],
        securityContext={"privileged": True},
    ),
    pod("scheduler", "node2", ["sleep", "1000"], SCHEDULER_IMAGE, securityContext={"runAsUser": 65532}),
]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox") / "it's odd, this name")
    try:
        sandbox.up(**OPTIONS)
        output(
            sandbox,
            "kubectl create -f -",
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": PODS}),
        )
        output(
            sandbox,
            "kubectl expose pod web --port 80 && kubectl wait --for=condition=Ready pod --all --timeout=90s",
        )
        yield sandbox
    finally:
        sandbox.down()


def output(sandbox, script, node=None, **options):
    return subprocess.check_output(sandbox.command(["sh", "-ec", script], node), text=True, **options)


def in_pod(sandbox, name, script):
    return subprocess.check_output(
        sandbox.command(["kubectl", "exec", name, "--", "sh", "-ec", script]), text=True
    )


def cli(sandbox, *arguments, **options):
    environment = os.environ | {"GPUPOOL_SANDBOX_DIR": str(sandbox.state.folder)}
    command = [sys.executable, "-m", "gpupool", "sandbox", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("where", [[], ["--node", "node2"]])
def test_exec_passes_stdin_the_status_and_the_working_directory(sandbox, tmp_path, where):
    (tmp_path / "note").write_text("from a file\n")
    script = "cat - note; kubectl get node node1 -o name; helm list -q; yes | head -1; exit 42"
    result = cli(sandbox, "exec", *where, "--", "sh", "-c", script, input="from stdin\n", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (
        42,
        "from stdin\nfrom a file\nnode/node1\ny\n",
        "",
    )


def test_exec_explains_a_wrong_command_or_node(sandbox):
    assert cli(sandbox, "exec", "--", "no-such-program").returncode == 127
    assert "It has node1, node2" in cli(sandbox, "exec", "--node", "node3", "--", "true").stderr


def test_a_signal_reaches_a_command_on_a_node(sandbox):
    command = sandbox.command(["sh", "-c", "trap 'exit 9' TERM; echo; while :; do sleep 0.1; done"], "node1")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 9


def test_a_command_can_rerun_itself_inside(sandbox):
    script = "import sys; from gpupool.sandbox import Sandbox; Sandbox().rerun_inside(); print('returned')"
    command = [sys.executable, "-c", script, "--version"]
    environment = os.environ | {"GPUPOOL_SANDBOX_DIR": str(sandbox.state.folder)}
    assert subprocess.check_output(command, env=environment).startswith(b"gpupool, version")
    assert subprocess.check_output(sandbox.command(command)) == b"returned\n"


def test_up_again_keeps_the_cluster_or_says_how_it_differs(sandbox):
    sandbox.up(**OPTIONS)
    with pytest.raises(GpupoolError, match=r"already up, with node1 \(1xT4,1xA100\), node2 \(no cards\)"):
        sandbox.up()
    assert output(sandbox, "kubectl get pod web -o name") == "pod/web\n"


def test_services_answer_pods_by_name_and_the_control_plane_by_address(sandbox):
    assert "sandbox" in in_pod(sandbox, "plain", "wget -qO- http://web/os-release")
    script = "wget -qO- http://$(kubectl get service web -o jsonpath={.spec.clusterIP})/os-release"
    assert "sandbox" in output(sandbox, script, "control")


def test_the_workload_image_has_its_tools_and_no_driver(sandbox):
    script = """python3 -c 'import ctypes, pynvml; ctypes.CDLL("libdl.so.2"); ctypes.CDLL("librt.so.1")'
        touch /tmp/file /root/file
        echo $NVIDIA_VISIBLE_DEVICES $(find /usr /dev -name '*libcuda*' -o -name 'nvidia*')
        cuda-client info || true"""
    variables, info = in_pod(sandbox, "plain", script).split("\n", 1)
    assert variables == "all"
    assert json.loads(info)["error"] == "no libcuda"


def test_the_scheduler_image_matches_the_cluster(sandbox):
    version = json.loads(output(sandbox, "kubectl version -o json"))["serverVersion"]["gitVersion"]
    assert SCHEDULER_IMAGE.endswith(f":{version}")
    assert version in in_pod(sandbox, "scheduler", "kube-scheduler --version")


def test_a_host_path_shows_a_node_with_a_driver(sandbox):
    script = f"""cd /host
        test -c dev/nvidia1 -a -c /dev/nvidiactl -a -f .{LIBRARIES}/libcuda.so.1 -a -f etc/cdi/nvidia.yaml
        test -S var/run/nvidia-persistenced/socket -a -S var/lib/kubelet/device-plugins/kubelet.sock
        grep -q 'enable_cdi = true' etc/containerd/config.toml
        chroot . nvidia-smi -L"""
    cards = in_pod(sandbox, "host", script).splitlines()
    assert ["T4" in cards[0], "A100" in cards[1], len(cards)] == [True, True, 2]
    assert OLD_DRIVER_VERSION in output(sandbox, "nvidia-smi", "node1")
    assert output(sandbox, "find /dev /etc /usr/bin -name 'nvidia*'", "node2") == ""


def test_a_fault_shows_on_the_node_until_it_is_cleared(sandbox):
    script = "nvidia-smi -L 2>&1 || true"
    healthy = output(sandbox, script, "node1")
    assert cli(sandbox, "fault", "node1", "1", "lost").returncode == 0
    assert output(sandbox, script, "node1") != healthy
    sandbox.inject_fault("node1", 1, "clear")
    assert output(sandbox, script, "node1") == healthy
    assert "node2 has no cards" in cli(sandbox, "fault", "node2", "0", "ecc").stderr


def test_pods_outlive_a_kubelet_restart(sandbox):
    kubelet, sleepers = (output(sandbox, f"pidof {name}", "node1") for name in ("kubelet", "sleep"))
    sandbox.restart_kubelet("node1")
    assert output(sandbox, "pidof kubelet", "node1") != kubelet
    assert output(sandbox, "pidof sleep", "node1") == sleepers


def test_reload_installs_gpupool_and_then_replaces_its_pods(sandbox):
    """Last, as it changes the cluster."""
    pods = "kubectl get pods -n gpupool-system -o name"
    sandbox.reload()
    first = set(output(sandbox, pods).split())
    sandbox.reload()
    second = set(output(sandbox, pods).split())

    assert first
    assert not first & second
    cards = json.loads(output(sandbox, "gpupool status -o json"))["cards"]
    assert [card["node"] for card in cards] == ["node1", "node1"]
