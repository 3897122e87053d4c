"""The second shared sandbox, for what changes nodes or the release. Only tests marked `cluster` start it."""

from pathlib import Path

import pytest

from tests.cluster.fixtures import cluster, pytest_runtest_makereport  # noqa: F401
from tests.support.shared_sandbox import shared_sandbox

HERE = Path(__file__).parent
GPUS = ["1xT4", "1xT4", "1xH100", "none"]
BARE = ["node1", "node2"]
# The first test also waits for the nodes to come up, beside the other parts of the suite.
TIMEOUT_S = 900
# The first sees the cluster as `helm install` left it. Other files follow by name, and then these.
FIRST_FILES = ("test_bare_nodes.py",)
LAST_FILES = ("test_upgrade.py", "test_migration.py", "test_uninstall.py")


@pytest.fixture(scope="session")
def sandbox(request):
    values = [HERE / "values.yaml"]
    with shared_sandbox("bringup", request.session, gpus=GPUS, bare=BARE, values=values) as sandbox:
        yield sandbox


def pytest_collection_modifyitems(items):
    ranks = dict.fromkeys(FIRST_FILES, -1) | {name: rank for rank, name in enumerate(LAST_FILES, 1)}
    places = [place for place, item in enumerate(items) if item.path.parent == HERE]
    ordered = sorted((items[place] for place in places), key=lambda item: ranks.get(item.path.name, 0))
    for place, item in zip(places, ordered, strict=True):
        items[place] = item
        if item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.timeout(TIMEOUT_S))
