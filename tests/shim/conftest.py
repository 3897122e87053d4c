import itertools
from contextlib import ExitStack

import pytest

from gpupool.simulated_driver import SimulatedMachine
from tests.shim.harness import PROGRAMS, Puppet, Share, compile_program


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with SimulatedMachine(tmp_path_factory.mktemp("machine"), "2xT4,1xH100") as running:
        yield running


@pytest.fixture
def new_share(machine, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Share(tmp_path / f"tenant-{next(numbers)}", machine, *arguments, **options)
        )


@pytest.fixture
def share(new_share):
    return new_share(2048)


@pytest.fixture
def outsider(machine, tmp_path):
    """A program with no shim, which sees the machine as it is."""
    puppet = Puppet(machine.environment, tmp_path / "stderr-outsider")
    puppet("nvml = Nvml()")
    yield puppet
    puppet.kill()


@pytest.fixture(scope="session")
def client():
    return compile_program(PROGRAMS / "client.c", "-ldl")
