"""The shim over NVIDIA's own libraries. With no card, they still load and answer lookups."""

import json
import re
import subprocess

import pytest

from gpupool import assets
from gpupool.model.grant import CardShare
from gpupool.shim import Elastic, Limits, host_environment, install_shim
from gpupool.shim.install import STAND_INS
from tests.shim.harness import PROGRAMS, PYTHON, REPOSITORY
from tests.support.nvidia_files import real_drivers, real_headers

SHARE = CardShare(uuid="GPU-00000000-0000-0000-0000-000000000000", memory_mib=1024)
# The calls that take device memory, report it, or start work. Every variant of each must be hooked.
MUST_BE_HOOKED = re.compile(
    r"cu(MemAlloc(Pitch|Managed|Async|FromPoolAsync)?|MemCreate|MemFree(Async)?|MemGetInfo|DeviceTotalMem"
    r"|(Array|Array3D|MipmappedArray|Ctx|GreenCtx)Create|DevicePrimaryCtxRetain|Graph(Launch|Upload|Instantiate\w*)"
    r"|Launch(?!HostFunc)\w*|GetProcAddress)(_v\d)?(_ptsz)?"
)


@pytest.fixture(scope="module", params=[0, 1, 2], ids=["535", "550", "595"])
def driver(request):
    return real_drivers()[request.param]


def run_over(driver, folder, *command, stdin="", elastic=None, **inherited):
    limits = Limits((SHARE,), driver.version, ("/nowhere", str(driver.libcuda.parent)), elastic=elastic)
    environment = host_environment(folder / "tenant", install_shim(folder / "shim"), limits, inherited)
    done = subprocess.run([*PYTHON, *command], env=environment, input=stdin, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def exported_functions(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return re.findall(r" T (\w+)", table)


def compare(driver, folder, library, soname):
    names = exported_functions(library)
    script = PROGRAMS / "compare_with_driver.py"
    return names, run_over(driver, folder, script, library, soname, stdin=" ".join(names))


def test_every_export_and_lookup_is_the_drivers_own_variant(driver, tmp_path):
    names, report = compare(driver, tmp_path, driver.libcuda, "libcuda.so.1")
    assert len(names) > 500
    assert report["lookups_answered"] > 40_000
    assert report["missing"] == report["misdirected"] == report["wrong_lookups"] == []
    assert set(filter(MUST_BE_HOOKED.fullmatch, names)) <= set(report["hooked"])
    assert "cuGetExportTable" not in report["hooked"]


@pytest.mark.parametrize("driver", [0, 1], ids=["535", "550"], indirect=True)
def test_every_nvml_export_is_forwarded(driver, tmp_path):
    names, report = compare(driver, tmp_path, driver.libnvidia_ml, "libnvidia-ml.so.1")
    assert len(names) > 300
    assert report["missing"] == report["misdirected"] == []
    assert "nvmlInternalGetExportTable" not in report["hooked"]


def test_a_call_that_the_driver_lacks_is_not_offered(driver, tmp_path):
    """numba takes any _v2 that dlsym finds."""
    offered = exported_functions(assets.native_dir("shim") / "libcuda.so.1")
    script = """import ctypes, json, sys
cuda = ctypes.CDLL("libcuda.so"); cuda.cuInit(0)
print(json.dumps([name for name in sys.stdin.read().split() if hasattr(cuda, name)]))"""
    found = run_over(driver, tmp_path, "-c", script, stdin=" ".join(offered))
    assert set(found) == set(exported_functions(driver.libcuda))


@pytest.mark.parametrize(
    ("node", "library_path", "cuda_version"),
    [(1, [2], 13020), (1, [0], 12040), (1, [1, 2], 12040)],
    ids=["newer", "older", "behind the node's"],
)
def test_a_compat_library_is_used_if_newer_and_first(tmp_path, node, library_path, cuda_version):
    drivers = real_drivers()
    for index in library_path:
        (tmp_path / str(index)).mkdir()
        (tmp_path / str(index) / "libcuda.so.1").symlink_to(drivers[index].libcuda)
    script = """from ctypes import *
version = c_int(); CDLL("libcuda.so.1").cuDriverGetVersion(byref(version)); print(version.value)"""
    path = ":".join(str(tmp_path / str(index)) for index in library_path)
    assert run_over(drivers[node], tmp_path, "-c", script, LD_LIBRARY_PATH=path) == cuda_version


def test_an_elastic_process_gets_the_same_answers_through_its_gate(driver, tmp_path):
    script = """import json, sys; from ctypes import *
cuda, found, version = CDLL("libcuda.so.1"), c_void_p(), c_int()
def look_up(name): return cuda.cuGetProcAddress(name.encode(), byref(found), 12000, c_uint64()) or bool(found)
answers = [look_up(name) for name in [*sys.stdin.read().split(), "cuDriverGetVersion"]]
print(json.dumps([CFUNCTYPE(c_int)(found.value)(byref(version)), version.value, cuda.cuInit(0), answers]))"""
    names = " ".join(exported_functions(driver.libcuda))
    plain, gated = (
        run_over(driver, tmp_path / str(number), "-c", script, stdin=names, elastic=elastic)
        for number, elastic in enumerate([None, Elastic(1, "@gpupool-test-nobody")])
    )
    assert plain == gated
    assert plain[1] >= 12000


def parameter_counts(pattern, sources, *flags):
    text = subprocess.check_output(["cc", "-E", "-P", *flags, *sources], text=True)
    return {name: parameters.count(",") + 1 for name, parameters in re.findall(pattern, text)}


def test_every_call_made_or_hooked_has_as_many_parameters_as_nvidia_declares():
    """No test without a card would otherwise run the old variants, or those of green contexts."""
    headers, shim = [real_headers() / "cuda.h", real_headers() / "nvml.h"], REPOSITORY / "native/shim"
    prototype = r"(?:CUresult|nvmlReturn_t)\s+(\w+)\s*\(([^;{]*)\);"
    theirs = parameter_counts(prototype, headers, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    theirs |= parameter_counts(prototype, headers)
    theirs |= parameter_counts(
        prototype, headers, "-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"
    )
    ours = parameter_counts(
        r"int (?:hook_|\(\*)((?:cu|nvml)\w+)\)?\s*\(([^;{]*)\);",
        sorted(shim.glob("*/*.c")),
        f"-I{shim}",
        f"-I{shim.parent / 'include'}",
    )
    assert len(ours) > 120
    assert max(theirs.values()) <= 6 + 12  # registers, and the GATE_STACK_WORDS that the gate copies
    assert {name: count for name, count in ours.items() if theirs.get(name) != count} == {}


def test_the_preloaded_libraries_replace_nothing_else():
    """A hook on dlsym or the like would run in every program."""
    for name in STAND_INS:
        offered = exported_functions(assets.native_dir("shim") / name)
        assert [
            function for function in offered if not function.startswith(("cu", "nvml", "__asan_default"))
        ] == []
