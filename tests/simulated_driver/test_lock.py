import subprocess
from pathlib import Path

import pytest

from tests.simulated_driver.programs import REPOSITORY

NO_NAMESPACES = 77


def test_a_killed_waiter_does_not_free_the_lock_of_its_namesake_in_another_container(tmp_path):
    source, kernel = Path(__file__).with_name("namesakes.c"), REPOSITORY / "native/simulated_driver/kernel"
    subprocess.run(
        ["cc", "-D_GNU_SOURCE", "-pthread", f"-I{kernel}", source, "-o", tmp_path / "run"], check=True
    )
    if (status := subprocess.call([tmp_path / "run"])) == NO_NAMESPACES:
        pytest.skip("this user may not make namespaces")
    assert status == 0
