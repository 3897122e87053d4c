"""Compares the loaded shim with the real library behind it, and prints what differs, as JSON.

    python compare_with_driver.py REAL_LIBRARY SONAME < names of the real library's functions

It needs no card. With --after-init it calls cuInit first, which does.
"""

import ctypes
import json
import platform
import re
import sys
from ctypes import byref, c_int, c_uint64, c_void_p
from pathlib import Path

VERSIONS = [2000, 3000, 3020, 4000, 6050, 7000, 10000, 10010]
VERSIONS += [major * 1000 + minor * 10 for major in (11, 12, 13) for minor in range(10)]


def address(library, name):
    function = getattr(library, name, None)
    return function and ctypes.cast(function, c_void_p).value


def target_of(trampoline):
    """Decodes the load that each trampoline starts with, and reads the table entry."""
    if platform.machine() == "x86_64":
        entry = trampoline + 7 + ctypes.c_int32.from_address(trampoline + 3).value
    else:
        adrp, add = (ctypes.c_uint32 * 2).from_address(trampoline)
        entry = (
            (trampoline & ~0xFFF)
            + (((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3) << 12)
            + (add >> 10 & 0xFFF)
        )
    return c_void_p.from_address(entry).value


def is_in_core(pointer):
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if "libgpupool" in line]
    spans = [[int(edge, 16) for edge in line.split()[0].split("-")] for line in lines]
    return any(start <= pointer < end for start, end in spans)


def look_up(library, name, version, flags, with_status):
    found, status = c_void_p(), c_int(-1)
    call = library.cuGetProcAddress_v2 if with_status else library.cuGetProcAddress
    return (
        call(name.encode(), byref(found), version, c_uint64(flags), byref(status)),
        status.value,
        found.value,
    )


def compare_lookups(shim, real, names, hooked):
    expected_for = {address(real, name): address(shim, name) for name in hooked}
    families = {re.sub(r"(_v\d+)?(_pt[sd][sz])?$", "", name) for name in names} | {"cuNoSuchCall"}
    questions = [
        (family, version, flags, with_status)
        for family in sorted(families)
        for version in VERSIONS
        for flags, with_status in ((0, True), (1, True), (2, True), (2, False))
    ]
    wrong, answered = [], 0
    for question in questions:
        result, status, pointer = look_up(real, *question)
        answered += pointer is not None
        if look_up(shim, *question) != (result, status, expected_for.get(pointer, pointer)):
            wrong.append(question)
    return {"lookups_answered": answered, "wrong_lookups": wrong}


def main():
    real_path, soname = sys.argv[1:3]
    names = sys.stdin.read().split()
    shim, real = ctypes.CDLL(soname), ctypes.CDLL(real_path)
    is_cuda = "cuda" in soname
    if "--after-init" in sys.argv:
        assert shim.cuInit(0) == 0
    shim.cuDriverGetVersion(byref(c_int())) if is_cuda else shim.nvmlErrorString(0)
    targets = {name: target_of(address(shim, name)) for name in names if address(shim, name)}
    hooked = [name for name, target in targets.items() if target != address(real, name)]
    report = {
        "missing": sorted(set(names) - set(targets)),
        "hooked": hooked,
        "misdirected": [name for name in hooked if not is_in_core(targets[name])],
    }
    print(json.dumps(report | (compare_lookups(shim, real, names, hooked) if is_cuda else {})))


if __name__ == "__main__":
    main()
