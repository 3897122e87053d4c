import subprocess
import sys

SERVICE = """
import asyncio, gc, weakref
from gpupool import service

class Term:
    pass

async def main(_stopping):
    term = Term()
    term.itself, ended = term, weakref.ref(term)
    gc.collect()  # it has lived long
    del term
    async with asyncio.timeout(30):
        while ended():
            await asyncio.sleep(0.01)

service.SHORTEST_COLLECTING_GAP_S = 0.01
service.run_until_stopped(main)
"""


def test_a_service_frees_what_is_left_in_cycles():
    subprocess.run([sys.executable, "-c", SERVICE], check=True)
