"""The checks, most valuable first. To add one, write a function of a Bench and list it in CHECKS."""

import dataclasses
import importlib.util
import math
import re
import subprocess
from functools import cache, partial
from pathlib import Path

from gpupool.agent.hardware.nvml import Driver
from gpupool.local.site import find_nvml
from gpupool.simulated_driver import client
from tests.gpu import parking, remote, telemetry
from tests.gpu.bench import PROGRAMS, SkippedError, require

SHARE_MIB = 4096
SHARE = ["--memory", f"{SHARE_MIB}Mi"]
FRAMEWORKS = Path(__file__).with_name("frameworks.py")
LOAD = PROGRAMS / "gpu_load.py"
CAP_TOLERANCE_POINTS = 3
MAX_STEP_LOSS_PERCENT = 1


@cache
def driver():
    return Driver(find_nvml())


def first_card():
    return driver().cards()[0]


def inventory(bench):
    card = first_card()
    holder = bench.start(client.__file__, "alloc", 1024, "--hold", 60)
    require(bench.line(holder) == "CUDA_SUCCESS", "the bare driver refused 1 GiB")
    reading = driver().read(card.uuid)
    bench.measured |= dataclasses.asdict(card) | {
        "driver": driver().version,
        "nvml_pids_match": holder.pid in reading.memory_by_pid,
        "context_mib": reading.used_mib - 1024,
    }
    require(reading.fault is None, f"the agent would take this card out of service: {reading.fault}")


def lookups_after_init(bench):
    library = find_nvml().with_name(f"libcuda.so.{driver().version}")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    names = " ".join(re.findall(r" T (\w+)", symbols))
    program = (PROGRAMS / "compare_with_driver.py", library, "libcuda.so.1", "--after-init")
    found = bench.run(*program, stdin=names, share=SHARE)
    faults = {key: found[key][:20] for key in ("missing", "misdirected", "wrong_lookups")}
    bench.measured |= faults | {"hooked": len(found["hooked"]), "lookups_answered": found["lookups_answered"]}
    require(found["lookups_answered"] and not any(faults.values()), "the shim and the driver disagree")


def require_framework(bench, name):
    if bench.simulated:
        raise SkippedError("the CUDA runtime does not accept a simulated driver")
    if importlib.util.find_spec(name) is None:
        raise SkippedError(f"{name} is not installed")


def framework(name, variables, bench):
    require_framework(bench, name)
    bare = bench.measured["bare"] = bench.run(FRAMEWORKS, name, variables=variables)
    shared = bench.run(FRAMEWORKS, name, "--past-mib", SHARE_MIB + 1, share=SHARE, variables=variables)
    bench.measured["shared"] = shared
    pairs = zip(bare["values"], shared["values"], strict=True)
    require(all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs), "the results differ under the shim")
    require(
        math.isclose(shared["total_mib"], SHARE_MIB, rel_tol=0.05), "it does not see the share as the card"
    )
    require(shared["refused"], "an allocation past the share succeeded")


def allocation_paths(options, bench):
    results = bench.results(process := bench.start(PROGRAMS / "allocation_paths.py", *options, share=SHARE))
    bench.measured["paths"] = results
    failed = [each["path"] for each in results if not each["ok"]]
    require(not failed and process.returncode == 0, f"status {process.returncode}; not held: {failed}")


def killed_process(bench):
    script = f"""
import subprocess, sys
alloc = [sys.executable, {client.__file__!r}, "alloc", "2500"]
holder = subprocess.Popen([*alloc, "--hold", "60"], stdout=subprocess.PIPE)
holder.stdout.readline()
subprocess.run(alloc)
holder.kill(), holder.wait()
subprocess.run(alloc)
"""
    process = bench.start("-c", script, share=SHARE)
    answers = bench.measured["answers"] = [bench.line(process), bench.line(process)]
    require(answers == ["CUDA_ERROR_OUT_OF_MEMORY", "CUDA_SUCCESS"], "expected a refusal, then a grant")


def training_step(bench):
    require_framework(bench, "torch")
    bare, shared = bench.measured.setdefault("bare_ms", []), bench.measured.setdefault("shared_ms", [])
    for _ in range(2):
        bare.append(bench.run(FRAMEWORKS, "training-step")["step_ms"])
        shared.append(bench.run(FRAMEWORKS, "training-step", share=["--memory", "8Gi"])["step_ms"])
    loss = bench.measured["loss_percent"] = round(100 * (min(shared) / min(bare) - 1), 2)
    require(loss < MAX_STEP_LOSS_PERCENT, f"an uncapped step is {loss}% slower")


def remote_training(bench):
    require_framework(bench, "torch")
    remote.training(bench)


def park(kind, gib, bench):
    if kind == "torch":
        require_framework(bench, kind)
    elif gib > 1 and not bench.simulated and importlib.util.find_spec("torch"):
        raise SkippedError("to save time, since PyTorch is parked at this size")
    parking.park(driver(), kind, gib, bench)


_calibration = []


def calibration(bench):
    if not bench.simulated and not _calibration:
        _calibration[:] = ["--rounds-per-ms", bench.run(LOAD, "--calibrate")["rounds_per_ms"]]
    return _calibration


def compute_caps(kind, caps, bench):
    """A cap of None is a busy neighbour that named no figure. Scores are against the bare card's work."""
    load = (LOAD, *calibration(bench), "--kind", kind)
    bare = bench.measured["bare_percent"] = bench.run(*load, "--seconds", 1)["percent"]
    shares = [["--memory", "2Gi", *(["--compute", cap] if cap else [])] for cap in caps]
    tenants = [
        bench.start(*load, "--seconds", 10, "--warm-up-s", 1, "--wait", share=share) for share in shares
    ]
    for tenant in tenants:
        bench.line(tenant)
    for tenant in tenants:
        print(file=tenant.stdin, flush=True)
    scores = [round(100 * bench.results(tenant)[-1]["percent"] / bare, 1) for tenant in tenants]
    bench.measured |= {"caps": caps, "percent": scores}
    misses = [abs(score - cap) for score, cap in zip(scores, caps, strict=True) if cap]
    require(max(misses) <= CAP_TOLERANCE_POINTS, f"caps of {caps} got {scores}")


# The whole table of caps and kinds would take the ten minutes alone; each cap meets two kinds.
CAP_CASES = [
    *(("short", [10]), ("long", [25]), ("graph", [50]), ("short", [75])),
    *(("long", [10, None]), ("graph", [25, None]), ("short", [50, None]), ("graph", [75, None])),
    *((kind, [30, 70]) for kind in ("short", "long", "graph")),
]
ALLOCATORS = {"torch-expandable": "expandable_segments:True", "torch-async": "backend:cudaMallocAsync"}

# Name, time limit in seconds, check.
CHECKS = [
    ("inventory", 20, inventory),
    ("sensors", 30, lambda bench: telemetry.sensors(driver(), calibration(bench), bench)),
    ("links", 20, lambda bench: telemetry.links(driver(), bench)),
    ("lookups-after-init", 40, lookups_after_init),
    *((name, 60, partial(framework, name, {})) for name in ("torch", "cupy", "jax", "triton")),
    ("remote-driver", 60, remote.driver_program),
    ("remote-runtime", 90, remote.runtime_program),
    ("remote-torch", 120, remote_training),
    ("checkpoint-calls", 40, lambda bench: parking.checkpoint_calls(driver(), bench)),
    *(
        (f"park-{kind}-{gib}gi", 60 + 3 * gib, partial(park, kind, gib))
        for gib in (1, 8, 32)
        for kind in ("driver", "torch")
    ),
    ("allocation-paths", 60, partial(allocation_paths, [])),
    ("allocation-paths-looked-up", 60, partial(allocation_paths, ["--looked-up"])),
    ("killed-process", 30, killed_process),
    *(
        (f"cap-{'-'.join(str(cap or 'busy') for cap in caps)}-{kind}", 35, partial(compute_caps, kind, caps))
        for kind, caps in CAP_CASES
    ),
    ("training-step", 90, training_step),
    *(
        (name, 40, partial(framework, "torch", {"PYTORCH_CUDA_ALLOC_CONF": setting}))
        for name, setting in ALLOCATORS.items()
    ),
    # Last, because each may leave a process stuck in the driver.
    ("checkpoint-exit", 20, lambda bench: parking.exit_while_parked(driver(), bench)),
    ("park-managed-variable", 30, lambda bench: parking.managed_variable(driver(), bench)),
    ("checkpoint-full-card", 30, lambda bench: parking.restore_on_a_full_card(driver(), bench)),
    ("checkpoint-managed", 20, lambda bench: parking.unsaveable_memory(driver(), "managed", bench)),
    ("checkpoint-ipc", 20, lambda bench: parking.unsaveable_memory(driver(), "ipc", bench)),
]
