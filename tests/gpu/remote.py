"""A share of this machine's card, reached through the tunnel and the engine on loopback.

As a program, it copies the engine and the proxy into the bundle's folder that it is given.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpupool.simulated_driver import client
from tests.gpu.bench import SkippedError, require

SHARE_MIB = 4096
ENGINE_VARIABLE = "GPUPOOL_REMOTE_ENGINE"
BUNDLED = Path(__file__).parents[2] / "build/gpu-bundle/remote"
FRAMEWORKS = Path(__file__).with_name("frameworks.py")


def open_tunnel(bench):
    """Returns the variables of a program that has no shim of its own, so any limit is the server's."""
    folder = Path(os.environ.get(ENGINE_VARIABLE) or BUNDLED / "engine").resolve()
    if not folder.is_dir():
        require(not os.environ.get(ENGINE_VARIABLE), f"{ENGINE_VARIABLE} names no folder: {folder}")
        raise SkippedError(f"no engine: set {ENGINE_VARIABLE}, here or for `make gpu-bundle`")
    from gpupool.remote import engine
    from gpupool.tunnel.proxy import stunnel_program
    from tests.remote.loopback import ServerPod, TenantPod, short_folder

    os.environ["PATH"] += f"{os.pathsep}{BUNDLED}/stunnel/bin"
    bench.measured["proxy"] = stunnel_program()
    root = bench.enter_context(short_folder())
    server = bench.enter_context(ServerPod(root / "server")).open()
    # The engine's own libcuda and NVML lie in the same folder, and the server must not find them.
    shutil.copytree(folder / "lib", root / "needs", ignore=shutil.ignore_patterns("libcuda.*", "libnvidia-*"))
    search_path = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(root / "needs")]))
    share = [sys.executable, "-m", "gpupool", "run", f"--memory={SHARE_MIB}Mi", "--"]
    server.start(
        [*share, *server.confined(folder / engine.SERVER_PROGRAM)],
        env=os.environ | {"LD_LIBRARY_PATH": search_path},
    )
    tenant = bench.enter_context(TenantPod(root / "tenant")).open(folder, server.port)
    tenant.join(server)
    server.wait_for_state()
    tenant.wait_for_state()
    return tenant.variables


def driver_program(bench):
    variables = open_tunnel(bench)

    def answer(*arguments):
        return bench.line(bench.start(client.__file__, *arguments, variables=variables))

    found = bench.measured
    found["cards"] = json.loads(answer("info"))["cards"]
    found["sums"] = answer("vector-add")
    found["within"], found["past"] = answer("alloc", 1024), answer("alloc", SHARE_MIB + 1)
    require([card["total_mib"] for card in found["cards"]] == [SHARE_MIB], "it does not see the share")
    require(found["sums"] == "Test PASSED", f"the sums are wrong: {found['sums']}")
    require(found["within"] == "CUDA_SUCCESS", "an allocation within the share failed")
    require(found["past"] == "CUDA_ERROR_OUT_OF_MEMORY", "an allocation past the share was not refused")


def runtime_program(bench):
    """The engine's client answers the CUDA runtime itself, so this works over a simulated driver too."""
    if not shutil.which("nvcc"):
        raise SkippedError("nvcc is not installed")
    variables = open_tunnel(bench)
    program = Path(bench.enter_context(tempfile.TemporaryDirectory())) / "vector_add"
    # The simulated driver runs only plain PTX.
    flags = ["-arch=compute_75", "-Xfatbin=-compress=false"]
    subprocess.run(["nvcc", *flags, Path(__file__).with_name("vector_add.cu"), "-o", program], check=True)
    launch = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    found = bench.measured["program"] = bench.run("-c", launch, program, SHARE_MIB + 1, variables=variables)
    expected = {"result": "cudaSuccess", "wrong_sums": 0, "past": "cudaErrorMemoryAllocation"}
    require(found == expected, f"expected {expected}")


def training(bench):
    variables, program = open_tunnel(bench), (FRAMEWORKS, "torch-training")
    bare = bench.measured["bare"] = bench.run(*program)
    remote = bench.measured["remote"] = bench.run(
        *program, f"--past-mib={SHARE_MIB + 1}", variables=variables
    )
    pairs = zip(bare["values"], remote["values"], strict=True)
    require(all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs), "the losses differ through the engine")
    require(math.isclose(remote["total_mib"], SHARE_MIB, rel_tol=0.05), "it does not see the share")
    require(remote["refused"], "an allocation past the share succeeded")


def bundle(target):
    from gpupool.remote import engine
    from gpupool.sandbox.remote_engine import checked_engine, dependencies
    from gpupool.sandbox.supply.stunnel import standalone_stunnel

    folder, files = Path(checked_engine(os.environ[ENGINE_VARIABLE])), engine.FILES
    needs = {f"lib/{name}": path for name, path in dependencies(folder, files).items()}
    for name, source in ({name: folder / name for name in files} | needs).items():
        (target / "engine" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target / "engine" / name)
    unused = shutil.ignore_patterns("share", "gconv")
    shutil.copytree(standalone_stunnel(), target / "stunnel", symlinks=True, ignore=unused)


if __name__ == "__main__":
    from gpupool.errors import GpupoolError

    try:
        bundle(Path(sys.argv[1]))
    except GpupoolError as error:
        sys.exit(f"error: {error}")
