"""Kernels that nvcc compiled, against NumPy; and what happens to bad ones."""

import ctypes
import random
import shutil
import subprocess
from ctypes import c_float, c_int

import numpy as np
import pytest

from tests.simulated_driver.gpu import (
    KERNELS,
    PTX_HEADER,
    allocated_mib,
    cu,
    download,
    kernel,
    launch,
    load,
    ok,
    outcome,
    pack,
    start,
    upload,
)
from tests.simulated_driver.programs import as_program, run


@as_program
def test_vector_add_and_a_grid_stride_saxpy():
    start()
    x, y = np.random.default_rng(1).standard_normal((2, 10_000), np.float32)
    on_x, on_y, sums = upload(x), upload(y), upload(np.zeros_like(x))
    ok(launch(kernel("vector_add"), on_x, on_y, sums, c_int(len(x)), grid=(40, 1), block=(256, 1)))
    ok(launch(kernel("saxpy"), c_int(len(x)), c_float(2), on_x, on_y, grid=(3, 1), block=(64, 1)))
    np.testing.assert_array_equal(download(sums, np.empty_like(x)), x + y)
    np.testing.assert_array_equal(download(on_y, np.empty_like(x)), 2 * x + y)


@as_program
def test_matmul():
    start()
    a, b = np.random.default_rng(2).standard_normal((2, 37, 37))
    product = upload(np.zeros_like(a))
    ok(launch(kernel("matmul"), upload(a), upload(b), product, c_int(37), grid=(3, 5), block=(16, 8)))
    np.testing.assert_allclose(download(product, np.empty_like(a)), a @ b, atol=1e-12)


@as_program
def test_reduction_with_shared_memory_barriers_atomics_and_variables():
    start()
    module, total = load(), upload(np.zeros(1))
    values = np.random.default_rng(3).integers(-99, 99, (6, 128 * 4)).astype(np.float32)
    ok(launch(kernel("reduce", module), upload(values), total, grid=(6, 1), block=(128, 1), shared=512))
    assert download(total, np.zeros(1))[0] == 1.5 * values[::2].sum() + 2 * values[1::2].sum()
    launches, size = ok(cu.cuModuleGetGlobal(module, b"launches"))
    assert (size, download(launches, np.zeros(1, np.int32))[0]) == (4, 8)


@as_program
def test_integer_arithmetic():
    start()
    a, b = np.random.default_rng(4).integers(-(2**31), 2**31, (2, 256), np.int32)
    b[::2] = b[::2] >> 20 | 1
    results = np.zeros((256, 8), np.int64)
    pointer = upload(results)
    ok(launch(kernel("integers"), upload(a), upload(b), pointer, block=(256, 1)))
    for x, y, got in zip(a.tolist(), b.tolist(), download(pointer, results).tolist(), strict=True):
        low_x, low_y = x % 2**32, y % 2**32
        assert got == [
            int(x / y),
            x - int(x / y) * y,
            int(x / 7),
            x * y,
            x >> (y & 31),
            low_x >> (y & 31),
            min(x, y) ^ ctypes.c_int8(x).value,
            low_x.bit_count() if low_x < low_y else 32 - low_y.bit_length(),
        ]


@as_program
def test_real_arithmetic():
    start()
    x, results = (
        np.random.default_rng(5).uniform(-20, 20, 256).astype(np.float32),
        np.zeros((256, 5), np.float32),
    )
    pointer = upload(results)
    ok(launch(kernel("reals"), upload(x), pointer, block=(256, 1)))
    got = download(pointer, results).T
    np.testing.assert_allclose(got[0], np.exp(x), rtol=1e-6)
    np.testing.assert_array_equal(
        got[1:], [np.sqrt(abs(x)) / 3, np.floor(x), np.trunc(x), np.maximum(x, x / 2)]
    )


@pytest.mark.parametrize("case", ["past the end", "freed", "host", "another card", "misaligned"])
@as_program
def test_a_bad_access_shows_at_the_next_wait_and_lasts_until_reset(case):
    start(1)
    foreign = ok(cu.cuMemAlloc(4096))
    start()
    function, good, freed, host = (
        kernel("vector_add"),
        ok(cu.cuMemAlloc(4096)),
        ok(cu.cuMemAlloc(4096)),
        np.zeros(4096),
    )
    ok(cu.cuMemFree(freed))
    bad = {
        "past the end": int(good) + 4092,
        "freed": freed,
        "host": host.ctypes.data,
        "another card": foreign,
        "misaligned": int(good) + 2,
    }[case]
    ok(launch(function, good, good, bad, c_int(2), block=(2, 1)))
    expected = "MISALIGNED_ADDRESS" if case == "misaligned" else "ILLEGAL_ADDRESS"
    assert outcome(cu.cuCtxSynchronize()) == outcome(cu.cuMemAlloc(1)) == expected
    ok(cu.cuDevicePrimaryCtxReset(0))
    start()
    ok(cu.cuMemAlloc(1))


def load_with_log(image):
    log, option = bytearray(300), cu.CUjit_option
    names = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    answer = cu.cuModuleLoadDataEx(image + b"\0", 2, names, [log, len(log)])
    if outcome(answer) == "SUCCESS":
        ok(cu.cuModuleUnload(answer[1]))
    return outcome(answer), log.rstrip(b"\0").decode(errors="replace")


@as_program
def test_what_cannot_run_is_refused_at_load_with_the_cause():
    start()
    body = PTX_HEADER + ".entry k() {\n.reg .b32 %%r<2>;\n%s\n}"
    for text, result, cause in [
        (
            body % "shfl.sync.down.b32 %r0, %r1, 1, 31, -1;",
            "INVALID_PTX",
            "line 6: 'shfl.sync.down.b32' is not",
        ),
        (body % "add.sat.s32 %r0, %r0, %r1;", "INVALID_PTX", "'add.sat.s32' is not supported"),
        (body % "add.f16 %r0, %r0, %r1;", "INVALID_PTX", "'add.f16' is not supported"),
        (body % "mov.u32 %r2, 1;", "INVALID_PTX", "'%r2' is not a declared register"),
        (body % "bra NOWHERE;", "INVALID_PTX", "line 6: there is no label 'NOWHERE'"),
        (PTX_HEADER + ".func f() { ret; }", "INVALID_PTX", "'.func' is not supported"),
        (PTX_HEADER + ".entry k() {", "INVALID_PTX", "ends too soon"),
        (PTX_HEADER.replace("sm_70", "sm_90"), "INVALID_PTX", "targets sm_90, and Tesla T4 is sm_75"),
        (PTX_HEADER.replace("7.0", "99.0"), "UNSUPPORTED_PTX_VERSION", "newer than"),
        ("\x7fELF", "NO_BINARY_FOR_GPU", "nvcc -ptx"),
    ]:
        got, log = load_with_log(text.encode())
        assert got == result
        assert cause in log


@as_program
def test_damaged_ptx_loads_or_is_refused_and_leaks_nothing():
    start()
    text, chance, results = (KERNELS / "kernels.generated.ptx").read_bytes(), random.Random(6), set()
    for _ in range(1500):
        at, source = chance.randrange(len(text)), chance.randrange(len(text))
        rest = text[at + chance.randrange(8) :] if chance.random() < 0.9 else b""
        results.add(load_with_log(text[:at] + text[source : source + chance.randrange(8)] + rest)[0])
    assert {"SUCCESS", "INVALID_PTX"} <= results <= {"SUCCESS", "INVALID_PTX", "UNSUPPORTED_PTX_VERSION"}
    assert allocated_mib() == 0


@as_program
def test_bad_launches_are_refused():
    start()
    module = load()
    nap = kernel("nap", module)
    for shape in ({"block": (1025, 1)}, {"block": (64, 32)}, {"grid": (0, 1)}, {"shared": 1 << 20}):
        assert outcome(launch(nap, c_int(0), **shape)) == "INVALID_VALUE"
    assert outcome(cu.cuModuleGetFunction(module, b"absent")) == "NOT_FOUND"
    ok(cu.cuModuleUnload(module))
    assert outcome(launch(nap, c_int(0))) == "INVALID_HANDLE"


@as_program
def test_a_library_loads_at_first_use_and_describes_its_parameters():
    start()
    image = (KERNELS / "kernels.generated.ptx").read_bytes() + b"\0"
    library = ok(cu.cuLibraryLoadData(image, [], [], 0, [], [], 0))
    saxpy = ok(cu.cuLibraryGetKernel(library, b"saxpy"))
    layout = [(0, 4), (4, 4), (8, 8), (16, 8)]
    assert [ok(cu.cuKernelGetParamInfo(saxpy, index)) for index in range(4)] == layout
    assert allocated_mib() == 0
    ok(launch(cu.CUfunction(int(saxpy)), c_int(0), c_float(0), 0, 0))
    assert allocated_mib() == 2
    function = ok(cu.cuKernelGetFunction(saxpy))
    assert [ok(cu.cuFuncGetParamInfo(function, index)) for index in range(4)] == layout
    ok(cu.cuLibraryUnload(library))
    assert allocated_mib() == 0


@as_program
def test_every_launch_call_runs_the_kernel():
    start()
    saxpy, stream = kernel("saxpy"), ok(cu.cuStreamCreate(0))
    x, y = upload(np.ones(1, np.float32)), upload(np.zeros(1, np.float32))
    packed = pack([c_int(1), c_float(1), x, y])
    parameters, config, each = ctypes.addressof(packed), cu.CUlaunchConfig(), cu.CUDA_LAUNCH_PARAMS()
    for shape in (config, each):
        shape.gridDimX = shape.gridDimY = shape.gridDimZ = shape.blockDimX = shape.blockDimY = (
            shape.blockDimZ
        ) = 1
    each.function, each.hStream, each.kernelParams = saxpy, stream, parameters
    ok(cu.cuLaunchKernelEx(config, saxpy, parameters, 0))
    ok(cu.cuLaunchCooperativeKernel(saxpy, 1, 1, 1, 1, 1, 1, 0, stream, parameters))
    ok(cu.cuLaunchCooperativeKernelMultiDevice([each], 1, 0))
    ok(cu.cuFuncSetBlockShape(saxpy, 1, 1, 1))
    ok(cu.cuParamSeti(saxpy, 0, 1))
    ok(cu.cuParamSetf(saxpy, 4, 1.0))
    ok(cu.cuParamSetv(saxpy, 8, np.array([int(x), int(y)], np.uint64), 16))
    ok(cu.cuLaunch(saxpy))
    ok(cu.cuLaunchGrid(saxpy, 1, 1))
    ok(cu.cuLaunchGridAsync(saxpy, 1, 1, stream))
    per_thread = ctypes.CDLL("libcuda.so.1").cuLaunchKernel_ptsz
    assert per_thread(ctypes.c_void_p(int(saxpy)), 1, 1, 1, 1, 1, 1, 0, None, packed, None) == 0
    assert download(y, np.zeros(1, np.float32))[0] == 7
    too_large = cu.cuLaunchCooperativeKernel(saxpy, 41, 1, 1, 1024, 1, 1, 0, stream, parameters)
    assert outcome(too_large) == "COOPERATIVE_LAUNCH_TOO_LARGE"


def load_file(path):
    start()
    answer = cu.cuModuleLoad(bytes(path))
    return outcome(cu.cuModuleGetFunction(answer[1], b"matmul") if outcome(answer) == "SUCCESS" else answer)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="building a fatbin needs nvcc")
@pytest.mark.parametrize(("flags", "result"), [(["--no-compress"], "SUCCESS"), ([], "NO_BINARY_FOR_GPU")])
def test_fatbins(machine, tmp_path, flags, result):
    subprocess.run(["nvcc", "-fatbin", *flags, KERNELS / "kernels.cu", "-o", tmp_path / "fatbin"], check=True)
    assert run(load_file, tmp_path / "fatbin", environment=machine.environment) == result
