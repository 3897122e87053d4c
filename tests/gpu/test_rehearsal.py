"""The real-card checks still run. The caps are left out, since they are timed."""

import json
import subprocess
import sys


def test_the_untimed_checks_pass_on_a_simulated_card(tmp_path):
    names = ["inventory", "sensors", "links", "lookups-*", "allocation-*", "killed-process", "torch"]
    names += ["park-driver-1gi", "checkpoint-*"]
    command = [sys.executable, "-m", "tests.gpu", "--simulate=H100", f"--output={tmp_path}/out.json", *names]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["simulated"]
    assert sorted(check["outcome"] for check in report["checks"]) == ["passed"] * 13 + ["skipped"]
    (full_card,) = (check for check in report["checks"] if check["name"] == "checkpoint-full-card")
    assert [step["result"] for step in full_card["measured"]["steps"]] == [0, 0, 2, 304]
