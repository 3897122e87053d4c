"""The images. Layers go from those that never change to gpupool's own code, which is never cached."""

import shutil
import sys
from pathlib import Path

import gpupool
from gpupool.sandbox.images.distributions import copy_distributions, dependency_closure, installed
from gpupool.sandbox.images.layers import (
    Layer,
    build_layer,
    cached_layer,
    compile_bytecode,
    copy_file,
    write_program,
)
from gpupool.sandbox.images.store import Image, ImageStore
from gpupool.sandbox.remote_engine import publish_engine
from gpupool.sandbox.stand_ins.images import publish_stand_ins
from gpupool.sandbox.supply import stunnel
from gpupool.sandbox.supply.binaries import KUBERNETES_VERSION, Binaries

PAUSE_IMAGE = "gpupool.local/pause:latest"
WORKLOAD_IMAGE = "gpupool.local/workload:latest"
SCHEDULER_IMAGE = f"registry.k8s.io/kube-scheduler:v{KUBERNETES_VERSION}"
GPUPOOL_REPOSITORY = "gpupool.local/gpupool"

PACKAGE = Path(gpupool.__file__).resolve().parent
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
STANDARD_LIBRARY = f"lib/{PYTHON}{sys.abiflags}"
SITE_PACKAGES = f"opt/python/{STANDARD_LIBRARY}/site-packages"
# Every node unpacks this layer at every start, so it holds no more than programs are likely to need.
UNUSED_IN_PYTHON = (
    *("__pycache__", "site-packages", "test", "config-*", "ensurepip", "idlelib", "lib2to3", "pydoc_data"),
    *("tkinter", "turtledemo", "_tkinter*", "_test*", "libtcl*", "libtk*", "libpython*", "libgomp*"),
    *("libstdc++*", "libgcc_s*", "libquadmath*", "libitm*", "libatomic*"),
)
GPUPOOL_PROGRAM = "#!/usr/local/bin/python\nfrom gpupool.cli.main import main\n\nmain()\n"


def publish_system_images(binaries: Binaries, store: ImageStore) -> None:
    pause = cached_layer(
        "pause",
        binaries.machine,
        lambda root: copy_file(binaries.machine / "usr/bin/catatonit", root / "pause"),
    )
    scheduler = cached_layer(
        "scheduler",
        binaries.kubernetes,
        lambda root: copy_file(
            binaries.kubernetes / "bin/kube-scheduler", root / "usr/local/bin/kube-scheduler"
        ),
    )
    workload = [*_python_layers(binaries), build_layer(_add_cuda_client, store.blobs)]
    store.publish(PAUSE_IMAGE, Image([pause], entrypoint=["/pause", "-P"], user="65535:65535"))
    store.publish(SCHEDULER_IMAGE, Image([_base_layer(binaries), scheduler], command=["kube-scheduler"]))
    store.publish(WORKLOAD_IMAGE, Image(workload, command=["sh"], variables=["NVIDIA_VISIBLE_DEVICES=all"]))
    publish_stand_ins(_python_layers(binaries), store)


def publish_gpupool_image(binaries: Binaries, store: ImageStore, package: Path = PACKAGE) -> str:
    """Returns its tag, which changes when its content does. `package` may be another release's."""
    needed = dependency_closure("gpupool")

    def add_dependencies(root: Path) -> None:
        copy_distributions(needed, root / SITE_PACKAGES)
        compile_bytecode(root)

    versions = [(distribution.name, distribution.version) for distribution in needed]
    dependencies = cached_layer("dependencies", (binaries.python, versions), add_dependencies)
    proxy = cached_layer("stunnel", (binaries.base, stunnel.PACKAGE), stunnel.unpack_over_base)
    code = build_layer(lambda root: _add_gpupool(package, root), store.blobs)
    layers = [*_python_layers(binaries), proxy, dependencies, code]
    image = Image(layers, entrypoint=["gpupool"])
    tag = f"dev-{image.fingerprint}"
    store.publish(f"{GPUPOOL_REPOSITORY}:{tag}", image)
    return tag


def publish_engine_images(folder: str | None, binaries: Binaries, store: ImageStore) -> list[str]:
    """Returns the files of chart values that use them."""
    return [str(publish_engine(Path(folder), _base_layer(binaries), binaries.base, store))] if folder else []


def _base_layer(binaries: Binaries) -> Layer:
    return cached_layer(
        "base",
        binaries.base,
        lambda root: shutil.copytree(binaries.base, root, symlinks=True, dirs_exist_ok=True),
    )


def _python_layers(binaries: Binaries) -> list[Layer]:
    python = cached_layer(
        "python", (binaries.python, UNUSED_IN_PYTHON), lambda root: _add_python(binaries.python, root)
    )
    return [_base_layer(binaries), python]


def _add_python(prefix: Path, root: Path) -> None:
    target, unused = root / "opt/python", shutil.ignore_patterns(*UNUSED_IN_PYTHON)
    copy_file(prefix / "bin" / PYTHON, target / "bin" / PYTHON)
    shutil.copytree(prefix / STANDARD_LIBRARY, target / STANDARD_LIBRARY, symlinks=True, ignore=unused)
    libraries = {path.name for path in (prefix / "lib").glob("*.so.*")}
    for name in libraries - unused(prefix, list(libraries)):
        shutil.copy(prefix / "lib" / name, target / "lib", follow_symlinks=False)
    (root / "usr/local/bin").mkdir(parents=True)
    for name in ("python", "python3"):
        (root / "usr/local/bin" / name).symlink_to(f"/opt/python/bin/{PYTHON}")
    compile_bytecode(root)


def _add_cuda_client(root: Path) -> None:
    copy_distributions([installed("nvidia-ml-py")], root / SITE_PACKAGES)
    compile_bytecode(root)
    write_program(root / "usr/local/bin/cuda-client", (PACKAGE / "simulated_driver/client.py").read_text())


def _add_gpupool(package: Path, root: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__", "*.partial")
    shutil.copytree(package, root / SITE_PACKAGES / "gpupool", ignore=ignore)
    compile_bytecode(root)
    write_program(root / "usr/local/bin/gpupool", GPUPOOL_PROGRAM)
