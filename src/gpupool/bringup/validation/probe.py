"""Program: what a validator runs on its cards. It reports to its log, and in its termination message."""

import argparse
import array
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from ctypes import c_int
from pathlib import Path

from msgspec.structs import replace

from gpupool.bringup.validation.cuda import THREADS_PER_BLOCK, Cuda, CudaError
from gpupool.bringup.validation.outcome import LIMIT_STEP, SUM_STEP, ProbeReport, State, Step
from gpupool.model import stored
from gpupool.model.sizes import MIB, count_of

ELEMENTS = 256 * THREADS_PER_BLOCK
LONGEST_MESSAGE_BYTES = 4096  # the kubelet's limit


def probe(uuids: Sequence[str], share_mib: int | None) -> Iterator[Step]:
    try:
        cuda = Cuda()
        devices = cuda.devices()
    except OSError as error:
        yield _failed("driver", "DriverMissing", f"the container did not get the driver: {error}")
        return
    except CudaError as error:
        yield _failed("driver", "DriverUnusable", f"the driver does not work in the container: {error}")
        return
    wanted = {uuid.partition("-")[2]: uuid for uuid in uuids}
    if missing := [uuid for bare, uuid in wanted.items() if bare not in devices]:
        yield _failed(
            "driver", "WrongCards", f"the container does not see {missing[0]}, which it was granted"
        )
    elif others := len(devices) - len(wanted):
        yield _failed(
            "driver", "WrongCards", f"the container sees {count_of(others, 'card')} not granted to it"
        )
    else:
        yield Step("driver", State.PASSED, "CUDA shows the granted cards, and no other", cards=tuple(uuids))
        for bare, uuid in wanted.items():
            yield from (replace(step, cards=(uuid,)) for step in _test_card(cuda, devices[bare], share_mib))


def _test_card(cuda: Cuda, device: c_int, share_mib: int | None) -> Iterator[Step]:
    name = SUM_STEP
    try:
        cuda.use(device)
        yield _check_sum(cuda)
        name = LIMIT_STEP
        if share_mib is None:
            yield Step(name, State.UNTESTED, "held whole, so there is no limit to check", "NoLimit")
        else:
            yield _check_limit(cuda, share_mib)
    except CudaError as error:
        yield _failed(name, "CudaError", str(error))


def _check_sum(cuda: Cuda) -> Step:
    left, right = (array.array("I", (random.getrandbits(31) for _ in range(ELEMENTS))) for _ in range(2))
    for index, (x, y, total) in enumerate(zip(left, right, cuda.add(left, right), strict=True)):
        if total != x + y:
            return _failed(
                SUM_STEP, "WrongSum", f"the card says that {x} + {y} = {total}, at element {index}"
            )
    return Step(SUM_STEP, State.PASSED, f"{ELEMENTS:,} sums are right")


def _check_limit(cuda: Cuda, share_mib: int) -> Step:
    free_mib, total_mib = (size // MIB for size in cuda.free_and_total_bytes())
    # Checked first: without a limit, the allocations below would take memory that is a tenant's.
    if total_mib > share_mib:
        cause = f"a share of {share_mib} MiB sees {total_mib} MiB, so the shim is not loaded"
        return _failed(LIMIT_STEP, "ShimAbsent", cause)
    inside_mib = max(1, free_mib * 3 // 4)
    past_mib = share_mib - inside_mib + 1
    held = [cuda.allocate(inside_mib * MIB)]
    try:
        held.append(cuda.allocate(past_mib * MIB))
    except CudaError as error:
        if not error.out_of_memory:
            raise
        return Step(
            LIMIT_STEP, State.PASSED, f"of {share_mib} MiB, got {inside_mib}, and not {past_mib} more"
        )
    finally:
        for pointer in held:
            cuda.free(pointer)
    return _failed(LIMIT_STEP, "LimitNotHeld", f"a share of {share_mib} MiB was given {share_mib + 1} MiB")


def _failed(name: str, reason: str, detail: str) -> Step:
    return Step(name, State.FAILED, detail, reason)


def termination_message(steps: Iterable[Step]) -> str:
    """Cards with the same result share a step. If that is still too long, the failures are what is kept."""
    cards: dict[Step, tuple[str, ...]] = {}
    for step in steps:
        alike = replace(step, cards=())
        cards[alike] = cards.get(alike, ()) + step.cards
    merged = [replace(step, cards=uuids) for step, uuids in cards.items()]
    if len(text := stored.encode(ProbeReport(tuple(merged)))) <= LONGEST_MESSAGE_BYTES:
        return text
    failures = [step for step in merged if step.state is State.FAILED]
    return stored.encode(ProbeReport(tuple(failures[:3] or (s for s in merged if s.name == SUM_STEP))))


def main() -> int:
    parser = argparse.ArgumentParser(description="Add two vectors on each card, and check its memory limit.")
    parser.add_argument("--share-mib", type=int, help="the limit on each card; leave it out for whole cards")
    parser.add_argument("--report", type=Path, default=Path("/dev/termination-log"))
    parser.add_argument("uuids", nargs="+", metavar="UUID")
    arguments, steps = parser.parse_args(), []
    for step in probe(arguments.uuids, arguments.share_mib):
        print(step.name, *step.cards, f"{step.state}: {step.detail}", flush=True)
        steps.append(step)
    arguments.report.write_text(termination_message(steps))
    return any(step.state is State.FAILED for step in steps)


if __name__ == "__main__":
    sys.exit(main())
