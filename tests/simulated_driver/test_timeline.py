"""Simulated GPU time. Work is queued behind a long kernel, so the host's speed does not enter the figures."""

import ctypes
import time
from ctypes import c_int

import pynvml
import pytest

from tests.simulated_driver.gpu import card, cu, kernel, launch, load, ok, outcome, start
from tests.simulated_driver.programs import Program, as_program, run

MS = 1_000_000


def elapsed_ms(spin, submissions, head_start_ms=100):
    """How long each submission takes, by the events around it."""
    events = [ok(cu.cuEventCreate(0)) for _ in range(len(submissions) + 1)]
    ok(launch(spin, head_start_ms * MS))
    ok(cu.cuEventRecord(events[0], 0))
    for submit, event in zip(submissions, events[1:], strict=True):
        ok(submit())
        ok(cu.cuEventRecord(event, 0))
    if outcome(cu.cuEventQuery(events[0])) == "SUCCESS":  # a slow host let the card run dry
        return elapsed_ms(spin, submissions, 2 * head_start_ms)
    ok(cu.cuEventSynchronize(events[-1]))
    return [ok(cu.cuEventElapsedTime(events[index], events[index + 1])) for index in range(len(submissions))]


@as_program
def test_kernels_and_graphs_take_the_time_that_they_ask_for():
    start()
    module, stream = load(), ok(cu.cuStreamCreate(0))
    spin, cycles, nap = (kernel(name, module) for name in ("spin", "spin_cycles", "nap"))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    for _ in range(5):
        ok(launch(spin, MS, stream=stream))
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    cases = [
        (30, lambda: launch(spin, 30 * MS)),
        (10, lambda: launch(cycles, 15_900_000)),  # at 1590 MHz
        (0.25, lambda: launch(nap, c_int(250_000))),
        (1, lambda: launch(nap, c_int(50 * MS))),  # PTX allows no longer sleep
        (0.002, lambda: launch(nap, c_int(0))),
        (2, lambda: launch(spin, MS, grid=(641, 1))),  # one block more than the card holds at once
        (5, lambda: cu.cuGraphLaunch(graph, 0)),
    ]
    assert elapsed_ms(spin, [submit for _, submit in cases]) == pytest.approx(
        [ms for ms, _ in cases], rel=0.002
    )


@as_program
def test_a_launch_returns_before_its_kernel_ends():
    start()
    stream, event = ok(cu.cuStreamCreate(1)), ok(cu.cuEventCreate(0))
    ok(launch(kernel("spin"), 3_600_000 * MS, stream=stream))
    ok(cu.cuEventRecord(event, stream))
    assert outcome(cu.cuStreamQuery(stream)) == outcome(cu.cuEventQuery(event)) == "NOT_READY"
    assert outcome(cu.cuEventElapsedTime(event, event)) == "NOT_READY"
    ok(cu.cuStreamQuery(0))


@as_program
def test_events_keep_their_times_after_the_queue_has_wrapped():
    start()
    spin, first, second = kernel("spin"), ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(first, 0))
    ok(launch(spin, MS))
    ok(cu.cuEventRecord(second, 0))
    ok(cu.cuCtxSynchronize())
    before = ok(cu.cuEventElapsedTime(first, second))
    for _ in range(2500):
        ok(launch(spin, 100_000))
    ok(cu.cuCtxSynchronize())
    assert ok(cu.cuEventElapsedTime(first, second)) == before >= 1


@as_program
def test_a_host_function_runs_after_earlier_work_and_may_not_call_cuda():
    start()
    library, event, results = ctypes.CDLL("libcuda.so.1"), ok(cu.cuEventCreate(0)), []
    ok(launch(kernel("spin"), 50 * MS))
    ok(cu.cuEventRecord(event, 0))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: results.append(library.cuCtxSynchronize()))
    assert library.cuLaunchHostFunc(None, function, None) == 0
    ok(cu.cuEventQuery(event))
    assert results == [cu.CUresult.CUDA_ERROR_NOT_PERMITTED]


def keep_busy():
    start()
    ok(launch(kernel("spin"), 3_600_000 * MS))
    yield


def time_a_kernel():
    start()
    spin = kernel("spin")
    ok(cu.cuMemGetInfo())  # notices dead processes now, not at the next sample
    return elapsed_ms(spin, [lambda: launch(spin, 20 * MS)])[0]


def test_event_timings_include_a_neighbours_turns_until_it_is_killed(machine):
    with Program(keep_busy, environment=machine.environment) as neighbour:
        neighbour.step()
        assert run(time_a_kernel, environment=machine.environment) == pytest.approx(40, abs=2.1)
    assert run(time_a_kernel, environment=machine.environment) == pytest.approx(20, abs=0.01)


def sample_utilization():
    def samples_since(since_us):
        while True:
            try:
                return pynvml.nvmlDeviceGetSamples(card(), pynvml.NVML_GPU_UTILIZATION_SAMPLES, since_us)[1]
            except pynvml.NVMLError_NotFound:
                time.sleep(0.05)

    since_us = samples_since(time.time_ns() // 1000)[-1].timeStamp
    whole = {sample.sampleValue.uiVal for sample in samples_since(since_us)}
    each = {sample.pid: sample.smUtil for sample in pynvml.nvmlDeviceGetProcessUtilization(card(), since_us)}
    rates = [pynvml.nvmlDeviceGetUtilizationRates(card(index)).gpu for index in (0, 1)]
    return whole, each, rates, pynvml.nvmlDeviceGetPowerUsage(card())


def test_nvml_samples_the_card_and_each_process(machine):
    with (
        Program(keep_busy, environment=machine.environment) as one,
        Program(keep_busy, environment=machine.environment) as two,
    ):
        one.step()
        two.step()
        whole, each, rates, milliwatts = run(sample_utilization, environment=machine.environment)
    assert (whole, rates, milliwatts) == ({100}, [100, 0], 70_000)
    assert each == pytest.approx({one.process.pid: 50, two.process.pid: 50}, abs=2)
