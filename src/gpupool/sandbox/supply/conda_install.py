"""Program: PREFIX RUNS_FROM SPEC... Installs from conda-forge; rattler checks each package's checksum.

It runs apart because rattler's threads cannot be interrupted, while a process can be killed.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve

from gpupool.sandbox.isolation.syscalls import die_with_parent
from gpupool.sandbox.supply.cache import cache_dir

CHANNEL_VARIABLE = "GPUPOOL_CONDA_CHANNEL"


async def create(prefix: Path, runs_from: str, specs: list[str]) -> None:
    records = await solve(
        [os.environ.get(CHANNEL_VARIABLE) or "conda-forge"],
        specs,
        gateway=Gateway(cache_dir=cache_dir() / "conda-index"),
        virtual_packages=VirtualPackage.detect(),
    )
    packages = cache_dir() / "conda-packages"
    await install(
        records,
        prefix,
        alternative_target_prefix=runs_from,
        cache_dir=packages,
        execute_link_scripts=False,
        show_progress=False,
    )


def main() -> None:
    die_with_parent()
    status = 0
    try:
        asyncio.run(create(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
    except Exception as error:  # rattler's errors have no common base
        print(error, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash the interpreter as it shuts down


if __name__ == "__main__":
    main()
