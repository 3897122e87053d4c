"""The driver that `run` and `status --local` use: the machine's own, or a simulated one."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gpupool.errors import GpupoolError
from gpupool.local.claims import pool_name
from gpupool.local.connection import Site
from gpupool.local.site import find_nvml, private_folder, require_outside_a_share
from gpupool.simulated_driver import SimulatedMachine, client, parse_cards

AGENT = (sys.executable, "-P", "-m", "gpupool", "local-agent")


def checked_cards(_context: click.Context, _option: click.Parameter, cards: str | None) -> str | None:
    try:
        if cards is not None and not parse_cards(cards):
            raise GpupoolError("name at least one card, such as T4.")
    except GpupoolError as error:
        raise click.BadParameter(str(error)) from error
    return cards


simulate_option = click.option(
    "--simulate", metavar="CARDS", callback=checked_cards, help="Use simulated cards, such as T4 or 2xA100."
)


def find_site(simulate: str | None) -> Site:
    require_outside_a_share()
    if simulate is None:
        nvml, environment, options = find_nvml(), {}, []
        folder = private_folder() / pool_name(nvml).rpartition("/")[2]
    else:
        # T4 and 1xT4 are one machine.
        folder = private_folder() / hashlib.sha256(repr(parse_cards(simulate)).encode()).hexdigest()[:8]
        machine = SimulatedMachine(folder, simulate)
        nvml = machine.library_dir / f"libnvidia-ml.so.{machine.driver_version}"
        environment, options = machine.environment, [f"--simulate={simulate}"]
    folder.mkdir(exist_ok=True)
    return Site(nvml, folder, [*AGENT, f"--nvml={nvml}", f"--folder={folder}", *options], environment)


@contextmanager
def simulated_machine(folder: Path, cards: str) -> Iterator[None]:
    with SimulatedMachine(folder, cards) as machine:
        script = machine.root / "usr/bin/cuda-client"
        script.write_text(f"#!{sys.executable} -I\n{Path(client.__file__).read_text()}")
        script.chmod(0o755)
        yield
