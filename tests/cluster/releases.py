"""Another release of gpupool for the sandbox, and tenants that show whether they have felt it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from gpupool import assets
from gpupool.controller.definitions import REVISION_ANNOTATION
from gpupool.sandbox.cluster.release import Release
from gpupool.sandbox.cluster.startup import nodes_of
from gpupool.sandbox.images.catalogue import PACKAGE, publish_gpupool_image
from gpupool.sandbox.images.store import ImageStore
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.state import CONTROL
from gpupool.sandbox.supply.binaries import fetch_binaries
from tests.cluster.driving import SYSTEM, container, memory, on_node, pod
from tests.shim.harness import BUILD, REPOSITORY
from tests.support.waiting import eventually

# Holds 512 MiB and a context of 256. For ever, it then asks for a little, and for more than is left of 2048.
KEEPS_ASKING = """
import ctypes, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
alloc = lambda mib: cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(mib << 20))
assert alloc(512) == 0
while True:
    print(alloc(64), cuda.cuMemFree_v2(pointer), alloc(1400), flush=True)
    time.sleep(0.5)
"""
WITHIN_AND_OVER = "0 0 2"


def changed_shim():
    """Compiled with a ledger that today's shim refuses, so that no container can work with a mix of both."""
    tree = BUILD / "next-release"
    for folder in ("shim", "include"):
        shutil.copytree(REPOSITORY / "native" / folder, tree / folder, dirs_exist_ok=True)
    ledger = tree / "shim/core/ledger.c"
    before, layout, after = ledger.read_text().partition("#define LAYOUT ")
    assert layout
    ledger.write_text(f"{before}{layout}1 + {after}")
    build = shutil.copy(REPOSITORY / "native/build.py", tree)
    subprocess.run([sys.executable, build, "shim", "--out", tree / "out"], check=True)
    return tree / "out/shim"


def next_release(sandbox, folder):
    """Its chart, whose GpuNode has one more field, and the tag of its image, which has another shim."""
    package = shutil.copytree(PACKAGE, folder / "gpupool", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(changed_shim(), package / "native/shim", dirs_exist_ok=True)
    chart = Path(shutil.copytree(assets.chart_dir(), folder / "chart"))
    definition = yaml.safe_load((chart / "crds/gpunodes.yaml").read_text())
    annotations = definition["metadata"]["annotations"]
    annotations[REVISION_ANNOTATION] = str(int(annotations[REVISION_ANNOTATION]) + 1)
    status_fields(definition)["addedLater"] = {"type": "string"}
    (chart / "crds/gpunodes.yaml").write_text(json.dumps(definition))
    return chart, publish(sandbox, package)


def publish(sandbox, package):
    return publish_gpupool_image(fetch_binaries(print), ImageStore(sandbox.state.registry), package)


def status_fields(definition):
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema["properties"]["status"]["properties"]


def helm(cluster, *arguments):
    """Returns when only the new pods are left, and GPU pods can be placed."""
    cluster.run("helm", *arguments, "--namespace", SYSTEM)
    sandbox = cluster.sandbox
    Release(Machine(sandbox.state, CONTROL), nodes_of(sandbox.state, sandbox.plan())).wait()
    eventually(lambda: len({each["spec"]["containers"][0]["image"] for each in _own_pods(cluster)}) == 1)


def tenant(name, **fields):
    asking = container(memory(2048), command=["python", "-c", KEEPS_ASKING])
    return pod(name, containers=[asking], **on_node("node1"), **fields)


def assert_held(cluster, name):
    """Its first process has never been told otherwise, and a new one shares the limit with it."""
    lines = len(cluster.logs(name).splitlines())
    eventually(lambda: len(cluster.logs(name).splitlines()) > lines)
    assert set(cluster.logs(name).splitlines()) == {WITHIN_AND_OVER}
    answers = cluster.exec(name, "sh", "-c", "cuda-client alloc 700; cuda-client alloc 1200", check=False)
    assert answers.stdout.split() == ["CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY"], answers.stderr


def restart(cluster, name):
    def state():
        status = cluster.pods()[name]["status"]["containerStatuses"][0]
        return status["restartCount"], "running" in status["state"]

    count, _ = state()
    cluster.exec(name, "sh", "-c", "kill 1", check=False)
    eventually(lambda: state() == (count + 1, True))


def restart_counts(cluster):
    pods = cluster.pods().items()
    return {name: each["status"]["containerStatuses"][0]["restartCount"] for name, each in pods}


def shims_on(cluster, node):
    return set(cluster.run("ls", "/var/lib/gpupool/shim", node=node).stdout.split())


def shim_of(cluster, name):
    mounts = cluster.exec(name, "grep", "/.gpupool/lib", "/proc/self/mountinfo").stdout
    return Path(mounts.split()[3]).name


def _own_pods(cluster):
    return cluster.api.items(
        "pods", SYSTEM, labelSelector="app.kubernetes.io/component in (agent,controller)"
    )
