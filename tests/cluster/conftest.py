from pathlib import Path

import pytest

from tests.cluster.fixtures import cluster, pytest_runtest_makereport  # noqa: F401
from tests.remote.engines import small_engine
from tests.support.nvidia_files import real_nvidia_smi
from tests.support.shared_sandbox import shared_sandbox

GPUS = ["4xT4", "2xA10", "none"]


@pytest.fixture(scope="session")
def sandbox(request):
    with shared_sandbox(
        "cluster",
        request.session,
        gpus=GPUS,
        nvidia_smi=real_nvidia_smi(),
        values=[Path(__file__).with_name("values.yaml")],
        driver_memory_limits=["node2"],
        remote_engine=small_engine(),
    ) as sandbox:
        yield sandbox
