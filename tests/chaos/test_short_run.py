import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import faults, workloads
from tests.support.shared_sandbox import KEPT_LOGS

pytestmark = pytest.mark.cluster


@pytest.mark.timeout(1200)
def test_every_kind_of_share_survives_every_kind_of_fault():
    out = KEPT_LOGS / "chaos"
    command = [
        sys.executable,
        "-m",
        "tests.chaos",
        f"--faults={len(faults.KINDS)}",
        "--pods=60",
        f"--out={out}",
    ]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as run:
        try:
            assert run.wait() == 0
        finally:
            run.terminate()  # which takes its sandbox down
    result = json.loads((out / "result.json").read_text())
    assert result["faults_by_kind"].keys() == faults.KINDS.keys()
    assert result["pods_by_kind"].keys() == workloads.WEIGHTS.keys()
    assert result["expired_watches"]
