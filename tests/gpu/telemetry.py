"""What the agent reads through NVML, against what nvidia-smi says of the same card."""

import dataclasses
import re
import subprocess
import time

from gpupool.agent.hardware.sensors import read_sensors
from gpupool.agent.hardware.topology import read_topology
from tests.gpu.bench import PROGRAMS, require

PERIOD_S = 2
# The field of Sensors, nvidia-smi's name for it, and how far two readings a moment apart may differ.
COMPARED = [
    ("used_mib", "memory.used", 64),
    ("free_mib", "memory.free", 64),
    ("temperature_celsius", "temperature.gpu", 5),
    ("power_watts", "power.draw", 100),
    ("gpu_percent", "utilization.gpu", 25),
]


def nvidia_smi(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=15).stdout


def sensors(driver, load_options, bench):
    card = driver.cards()[0]
    load = bench.start(PROGRAMS / "gpu_load.py", *load_options, "--kind", "long", "--seconds", 30, "--wait")
    bench.line(load)
    print(file=load.stdin, flush=True)
    time.sleep(PERIOD_S + 0.5)
    started = time.monotonic()
    read = read_sensors(card.uuid, int((time.time() - PERIOD_S) * 1e6))
    bench.measured |= dataclasses.asdict(read) | {"read_ms": round((time.monotonic() - started) * 1000, 1)}
    query = ",".join(name for _, name, _ in COMPARED)
    row = nvidia_smi(f"--query-gpu={query}", "--format=csv,noheader,nounits", "-i", card.uuid).split(",")
    bench.measured["nvidia_smi"] = row
    for (field, _, tolerance), theirs in zip(COMPARED, row, strict=True):
        ours = getattr(read, field)
        agree = (
            ours is None if "N/A" in theirs else ours is not None and abs(ours - float(theirs)) <= tolerance
        )
        require(agree, f"{field} is {ours}, where nvidia-smi says {theirs.strip()}")
    require((read.busy_percent or 0) > 50, f"a busy card reads as {read.busy_percent}% busy")
    reading = driver.read(card.uuid)
    bench.measured["unattributed_mib"] = reading.used_mib - sum(filter(None, reading.memory_by_pid.values()))
    attributed = sum((read.busy_percent_by_pid or {}).get(pid, 0) for pid in reading.memory_by_pid)
    require(abs(attributed - read.busy_percent) < 1, "NVML does not give the card's time to its processes")


def links(driver, bench):
    cards = driver.cards()
    positions = read_topology(cards)
    ours = bench.measured["links"] = [list(positions[card.uuid].links) for card in cards]
    bench.measured["numa_nodes"] = [positions[card.uuid].numa_node for card in cards]
    require(all(map(all, ours)), f"some links are unknown: {ours}")
    if not bench.simulated:  # the simulated nvidia-smi has no `topo`
        rows = [line.split() for line in nvidia_smi("topo", "-m").splitlines() if re.match(r"GPU\d", line)]
        theirs = [row[1 : len(cards) + 1] for row in rows]
        require(ours == theirs, f"the links are {ours}, where nvidia-smi says {theirs}")
