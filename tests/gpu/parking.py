"""Checks of parking, and of the driver's checkpoint calls beneath it."""

import json
import platform
import re
import time
from pathlib import Path

from gpupool.simulated_driver import client
from tests.gpu.bench import SkippedError, require

NOTEBOOK = Path(__file__).with_name("notebook.py")
FIRST_DRIVER = 570
HEADROOM_MIB = 4096  # for the context, libraries and a training step
REHEARSAL_DIVISOR = 64  # a simulated card's data is the host's
FREEING_S = 10
STEPS = {"Lock": "locked", "Checkpoint": "checkpointed", "Restore": "locked", "Unlock": "running"}


def figure_mib(path, name):
    return int(re.search(rf"^{name}:\s*(\d+)", Path(path).read_text(), re.M)[1]) // 1024


def used_mib(driver):
    """Over all cards, and not by PID: in a container, NVML's PIDs are not ours."""
    return sum(driver.read(card.uuid).used_mib for card in driver.cards())


def soon(condition):
    deadline = time.monotonic() + FREEING_S
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds


class Notebook:
    """notebook.py, started with `gib` on the card. It skips the check where that could not be parked."""

    def __init__(self, driver, bench, kind, gib, share=None):
        mib = gib * 1024 // (REHEARSAL_DIVISOR if bench.simulated else 1)
        if int(driver.version.split(".")[0]) < FIRST_DRIVER or platform.machine() != "x86_64":
            raise SkippedError(f"checkpoints need driver {FIRST_DRIVER} on x86-64")
        if mib + HEADROOM_MIB > driver.cards()[0].total_mib:
            raise SkippedError("the card is too small")
        if mib + (0 if bench.simulated else HEADROOM_MIB) > figure_mib("/proc/meminfo", "MemAvailable"):
            raise SkippedError("the host has too little free memory")
        # An earlier check's programs may still be dying.
        soon(lambda: not any(driver.read(card.uuid).memory_by_pid for card in driver.cards()))
        self._driver, self._bench, self._idle_mib = driver, bench, used_mib(driver)
        self.process = bench.start(NOTEBOOK, kind, mib, share=share)
        self._pid = json.loads(bench.line(self.process))["pid"]
        bench.measured |= {"data_mib": mib, "before": self.memory()}
        require(self.card_mib() > mib, "NVML does not show the data on the card. Is the card idle?")

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        return json.loads(self._bench.line(self.process))

    def memory(self):
        return {"card_mib": self.card_mib(), "host_rss_mib": figure_mib(f"/proc/{self._pid}/status", "VmRSS")}

    def card_mib(self):
        return used_mib(self._driver) - self._idle_mib

    def step(self, name):
        answer = {"call": name} | self.ask(name)
        self._bench.measured.setdefault("steps", []).append(answer)
        return answer

    def park_itself(self):
        require(not any(self.step(name)["result"] for name in ("Lock", "Checkpoint")), "it was not parked")

    def compare(self, first_call="wait"):
        answer = self.ask(f"compare {first_call}")
        require(not answer["differences"], f"these came back changed: {answer['differences'][:10]}")
        return answer

    def kill_and_expect_a_free_card(self):
        self.process.kill()
        require(soon(lambda: self.card_mib() <= 16), "memory stays on the card after the process's death")


def _share_of_most(cards, gib):
    share_mib = max(gib * 1024 + HEADROOM_MIB, cards[0].total_mib * 6 // 10)
    return ["--elastic", "--memory", f"{share_mib}Mi", "--idle-seconds", 1]


def park(driver, kind, gib, bench):
    """Two elastic shares that cannot both have the card: the second one's start must park the first."""
    cards = driver.cards()
    share = _share_of_most(cards, gib)
    notebook = Notebook(driver, bench, kind, gib, [*share, "--park"])
    # NVIDIA's libraries also enter the driver by private tables, where the shim cannot see a call.
    for first_call in ("wait", "multiply", "replay") if (kind, gib) == ("torch", 1) else ("wait",):
        turn = bench.measured[f"woken_by_{first_call}"] = {}
        turn["other_share_ran_s"] = _run_another(bench, [*share, "--gpus", len(cards)])
        is_parked = soon(lambda: notebook.card_mib() < bench.measured["data_mib"])
        turn["parked"] = notebook.memory()
        require(is_parked, "the other share ran, but the first was not parked")
        turn["wake_s"] = round(notebook.compare(first_call)["first_call_s"], 3)
        turn["after"] = notebook.memory()


def _run_another(bench, share):
    """It writes to the card, so that what was merely left there is unlikely to pass for restored."""
    started = time.monotonic()
    bench.run(NOTEBOOK, "driver", min(bench.measured["data_mib"], 1024), share=share)
    return round(time.monotonic() - started, 2)


def managed_variable(driver, bench):
    """No call announces such memory, so the shim must find it by asking about the process's mappings."""
    cards = driver.cards()
    share = _share_of_most(cards, 1)
    notebook = Notebook(driver, bench, "driver", 1, [*share, "--park"])
    notebook.ask("variable")
    other = bench.start(
        client.__file__, "alloc", 1, share=[*share, "--gpus", len(cards), "--wait-seconds", 3]
    )
    bench.measured["was_parked"] = other.wait() == 0
    notebook.compare()


def checkpoint_calls(driver, bench):
    """With no gpupool in the way: the states, the blocking and the memory that parking relies on."""
    notebook = Notebook(driver, bench, "driver", 1)
    for name, state in STEPS.items():
        answer = notebook.step(name)
        answer |= notebook.memory()
        require((answer["result"], answer["state"]) == (0, state), f"{name} answered {answer}")
        if name == "Checkpoint":
            require(answer["card_mib"] < bench.measured["data_mib"], "the card is not free")
            require(not notebook.ask("call")["returned"], "a CUDA call did not block")
    while not notebook.ask("call")["returned"]:
        pass  # a call that stays blocked runs into the check's time limit
    notebook.compare()


def exit_while_parked(driver, bench):
    """The shim does not restore a program just to end it, so the driver's exit handlers must not block."""
    notebook = Notebook(driver, bench, "driver", 1)
    notebook.park_itself()
    notebook.process.communicate()
    require(notebook.process.returncode == 0, f"it ended with status {notebook.process.returncode}")


def restore_on_a_full_card(driver, bench):
    """Records whether a failed restore can be tried again. The simulated driver assumes not."""
    notebook = Notebook(driver, bench, "driver", 1)
    notebook.park_itself()
    free_mib = bench.run(client.__file__, "info")["cards"][0]["free_mib"]
    filler = bench.start(client.__file__, "alloc", free_mib - 128, "--hold", 60)
    require(bench.line(filler) == "CUDA_SUCCESS", "the card could not be filled")
    require(notebook.step("Restore")["result"], "a restore onto a full card succeeded")
    filler.kill()
    filler.wait()
    if notebook.step("Restore")["result"] == 0 and notebook.step("Unlock")["result"] == 0:
        notebook.compare()
    notebook.kill_and_expect_a_free_card()


def unsaveable_memory(driver, kind, bench):
    """Records what becomes of a process with such memory. Whatever it is, its death must free the card."""
    notebook = Notebook(driver, bench, "driver", 1)
    notebook.ask(kind)
    results = [notebook.step(name)["result"] for name in STEPS]
    if not any(results):
        notebook.compare()
    notebook.kill_and_expect_a_free_card()
