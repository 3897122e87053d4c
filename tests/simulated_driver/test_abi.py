"""Our declarations against NVIDIA's headers, and our entry points against NVIDIA's driver."""

import ctypes
import re
import subprocess

import pytest

from gpupool.simulated_driver import DRIVER_VERSION
from tests.simulated_driver.programs import REPOSITORY, run
from tests.support.nvidia_files import real_drivers, real_headers

INCLUDE = REPOSITORY / "native/include"
OURS_ONLY = re.compile(r"_RESULTS$|_ENUMERATOR$|^NVML_VERSION_OF$")
VERSIONS = [major * 1000 + minor * 10 for major in range(2, 14) for minor in range(10)]


def abi_expressions(header):
    """Every constant, and the size of every struct with the offset of each of its fields."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    constants = set(re.findall(r"\b(?:CU_|CUDA_|NVML_|nvmlEventType)\w+", text))
    structs = re.findall(r"^typedef struct \{\n(.*?)^\} (\w+);", text, flags=re.S | re.M)
    expressions = sorted(
        name for name in constants - {name for _, name in structs} if not OURS_ONLY.search(name)
    )
    for body, name in structs:
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"^ {12}.*$", "", body, flags=re.M))
        expressions += [
            f"sizeof({name})",
            *(f"offsetof({name}, {field})" for field in fields if field != "unused"),
        ]
    return expressions


def evaluate(header, expressions, folder):
    lines = "".join(f'printf("%lld\\n", (long long)({expression}));\n' for expression in expressions)
    (folder / "abi.c").write_text(
        f'#include <stddef.h>\n#include <stdio.h>\n#include "{header}"\nint main() {{{lines}}}'
    )
    subprocess.run(["cc", "-w", "abi.c", "-o", "abi"], cwd=folder, check=True)
    return dict(zip(expressions, subprocess.check_output([folder / "abi"]).split(), strict=True))


@pytest.mark.parametrize("name", ["cuda", "nvml"])
def test_constants_and_layouts_match_nvidias(tmp_path, name):
    ours = INCLUDE / f"{name}_abi.h"
    expressions = abi_expressions(ours)
    assert len(expressions) > 100
    assert evaluate(ours, expressions, tmp_path) == evaluate(
        real_headers() / f"{name}.h", expressions, tmp_path
    )


def exports(path):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", path], text=True)
    return re.findall(r" T (cu[A-Z]\w+)", listing)


def lookups(path, symbols, names):
    """The exported symbol that each lookup answers with."""
    library = ctypes.CDLL(str(path))
    by_address = {ctypes.cast(library[symbol], ctypes.c_void_p).value: symbol for symbol in symbols}
    assert len(by_address) == len(symbols)
    answers = {}
    for key in ((name, version, flags) for name in names for version in VERSIONS for flags in (0, 1, 2)):
        function, status = ctypes.c_void_p(), ctypes.c_int()
        result = library.cuGetProcAddress_v2(
            key[0].encode(), ctypes.byref(function), key[1], ctypes.c_uint64(key[2]), ctypes.byref(status)
        )
        answers[key] = by_address[function.value] if function.value else (result, status.value)
    return answers


def test_lookups_answer_as_the_real_driver_does(machine):
    (real,) = (driver.libcuda for driver in real_drivers() if driver.version == DRIVER_VERSION)
    ours = machine.library_dir / "libcuda.so.1"
    symbols = exports(ours)
    names = sorted({symbol.split("_")[0] for symbol in exports(real)} | {"cuNothing"})
    simulated, expected = run(lookups, ours, symbols, names), run(lookups, real, exports(real), names)
    assert set(symbols) <= set(simulated.values())
    assert {key: answer for key, answer in expected.items() if simulated[key] != answer} == {}
