import platform
import subprocess
import sys

import pytest

# Buffers of a TLS connection's size come and go, among smaller objects that stay.
SERVICE = """
import asyncio, re, sys
from gpupool.service import run_until_stopped

def resident_mib():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

async def main(_):
    bytearray(1 << 20)
    before = resident_mib()
    connections = [(bytearray(256 << 10), bytearray(40 << 10)) for _ in range(200)]
    stay = [small for _, small in connections]
    del connections
    print(resident_mib() - before - len(stay) * 40 / 1024)

run_until_stopped(main) if sys.argv[1] == "service" else asyncio.run(main(None))
"""


def kept_mib(how):
    return float(subprocess.check_output([sys.executable, "-c", SERVICE, how]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's allocator")
def test_a_service_gives_back_the_buffers_of_closed_connections():
    assert kept_mib("service") < 10 < kept_mib("plain")
