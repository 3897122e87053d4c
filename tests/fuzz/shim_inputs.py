"""How shim_inputs.c is built, and what it starts from."""

import os
from pathlib import Path

from gpupool.agent.elastic.protocol import GO, park_order, refusal
from gpupool.model.grant import CardShare
from gpupool.shim.limits import MAX_CARDS, MAX_DIR_BYTES, MAX_DRIVER_DIRS, Elastic, Limits, encode_limits

CC = os.environ.get("CC", "cc")
SOURCE = Path(__file__).with_suffix(".c")
FLAGS = ["-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{SOURCE.parents[2] / 'native/shim'}"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

_CARDS = tuple(
    CardShare(uuid=f"GPU-{number:08x}-0000-0000-0000-000000000000", memory_mib=1024, compute_percent=30)
    for number in range(MAX_CARDS)
)
_LONGEST_DIRS = ("/" * MAX_DIR_BYTES,) * MAX_DRIVER_DIRS
SAMPLES = [
    encode_limits(Limits(_CARDS[:1], "580.105.08", ("/lib",), True, Elastic(300, "@" * 107))),
    encode_limits(Limits(_CARDS, "580.105.08", _LONGEST_DIRS)),
    GO,
    park_order(1024, even_if_busy=False),
    park_order(1024, even_if_busy=True),
    refusal("no report came"),
]
