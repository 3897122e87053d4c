"""The real-card checks still run. The caps are left out, since they are timed."""

import json
import os
import subprocess
import sys

from gpupool.sandbox.supply.stunnel import standalone_stunnel
from tests.remote.engines import REAL_ENGINE_VARIABLE, real_engine, small_engine


def test_the_untimed_checks_pass_on_a_simulated_card(tmp_path):
    names = ["inventory", "sensors", "links", "lookups-*", "allocation-*", "killed-process", "torch"]
    names += ["park-driver-1gi", "checkpoint-*", "remote-driver"]
    variables = os.environ | {REAL_ENGINE_VARIABLE: str(real_engine() or small_engine())}
    variables["PATH"] += f"{os.pathsep}{standalone_stunnel()}/bin"
    command = [sys.executable, "-m", "tests.gpu", "--simulate=H100", f"--output={tmp_path}/out.json", *names]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["simulated"]
    assert sorted(check["outcome"] for check in report["checks"]) == ["passed"] * 14 + ["skipped"]
    (full_card,) = (check for check in report["checks"] if check["name"] == "checkpoint-full-card")
    assert [step["result"] for step in full_card["measured"]["steps"]] == [0, 0, 2, 304]
