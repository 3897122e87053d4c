import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    # Slow ones last, so that a plain mistake fails quickly.
    items.sort(key=lambda item: item.get_closest_marker("cluster") is not None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster") and os.geteuid() != 0 and os.environ.get("CI") != "true":
        pytest.skip("starting a sandbox cluster needs root")
