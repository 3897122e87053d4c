"""What the commands say when there is no cluster, or can be none."""

import json
import os
import platform
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gpupool.cli.main import main
from gpupool.sandbox import Sandbox, host
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.plan import make_plan


@pytest.fixture
def run(tmp_path, monkeypatch, private_cache):
    monkeypatch.setenv("GPUPOOL_SANDBOX_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    yield lambda *arguments: CliRunner().invoke(main, ["sandbox", *arguments])
    assert not private_cache.exists(), "nothing may be downloaded"


@pytest.mark.parametrize(
    ("nodes", "gpus", "expected"),
    [
        (None, "2xT4", ["2xT4", "2xT4"]),
        (None, ["1xA100", "none", "T4"], ["1xA100", None, "T4"]),
        (3, ["1xA100", "0"], ["1xA100", None, None]),
    ],
)
def test_cards_go_to_the_nodes_in_turn(nodes, gpus, expected):
    assert list(make_plan(nodes, gpus, None, (), True).gpus.values()) == expected


@pytest.mark.parametrize(
    ("arguments", "mentioned"),
    [
        (["up", "--gpus", "2xZ9"], "Z9"),
        (["up", "--nodes", "0"], "--nodes"),
        (["up", "--nodes", "1", "--gpus", "T4", "--gpus", "A10"], "once for each node"),
        (["up", "--values", "absent.yaml"], "absent.yaml"),
        (["up", "--gpus", "none", "--driver-memory-limits", "node1"], "a node with cards"),
        (["up", "--old-driver", "node9"], "--old-driver needs the name of a node with cards"),
        (["up", "--old-driver", "node1", "--driver-memory-limits", "node1"], "cannot limit memory"),
        (["exec"], "CMD"),
        (["fault", "node1", "0", "fire"], "xid:NUMBER"),
    ],
)
def test_wrong_use(run, arguments, mentioned):
    result = run(*arguments)
    assert result.exit_code == 2
    assert mentioned in result.stderr


@pytest.mark.parametrize(
    ("module", "function", "answer", "advice"),
    [
        (os, "geteuid", 1000, ["sudo", "gpupool run --simulate T4"]),
        (platform, "system", "Darwin", ["Linux VM"]),
        (platform, "machine", "riscv64", ["riscv64", "aarch64"]),
        (platform, "release", "4.18.0-553.el8", ["5.4 or newer"]),
    ],
)
def test_an_unsuitable_host_is_told_at_once(run, monkeypatch, tmp_path, module, function, answer, advice):
    monkeypatch.setattr(module, function, lambda: answer)
    result = run("up")
    assert result.exit_code == 1
    assert [words for words in advice if words not in result.stderr] == []
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("start", [["./tool.py"], [sys.executable, "-m", "tool"]])
def test_commands_to_type_next_repeat_how_the_program_was_started(start, tmp_path):
    (tool := tmp_path / "tool.py").write_text(
        f"#!{sys.executable}\n"
        "import os\n"
        "from gpupool.sandbox import host\n"
        "print(host.as_typed('sandbox down'))\n"
        "os.geteuid = lambda: 1000\n"
        "host.require_root()\n"
    )
    tool.chmod(0o755)
    variables = os.environ | {"SUDO_USER": "ada"}
    result = subprocess.run(
        [*start, "up", "a b"], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert result.stdout == f"sudo {' '.join(start)} sandbox down\n"
    assert f"Run `sudo {' '.join(start)} up 'a b'`." in result.stderr


def test_a_default_docker_container_lacks_capabilities():
    status = "CapPrm:\t000001ffffffffff\nCapEff:\t00000000a80425fb\n"
    assert host.missing_capabilities(status) == ["CAP_NET_ADMIN", "CAP_SYS_PTRACE", "CAP_SYS_ADMIN"]


@pytest.mark.parametrize("arguments", [["exec", "--", "true"], ["reload"], ["fault", "node1", "0", "ecc"]])
def test_commands_that_need_a_cluster_say_how_to_get_one(run, arguments):
    result = run(*arguments)
    assert result.exit_code == 1
    assert "gpupool sandbox up" in result.stderr


def test_down_when_down_makes_nothing(run, tmp_path):
    result = run("down")
    assert (result.exit_code, result.stderr) == (0, "The sandbox was not up.\n")
    assert not (tmp_path / "state").exists()


def test_after_a_reboot_a_reused_pid_is_not_taken_for_the_sandbox(run, tmp_path):
    sandbox = Sandbox()
    machines = [Machine(sandbox.state, name) for name in ("control", "node1")]
    for machine in machines:
        machine.folder.mkdir(parents=True)
        machine.record_init(os.getpid())
    sandbox._record(make_plan(1, "none", None, (), False))
    (tmp_path / "state/notes.txt").write_text("the user's own")
    assert sandbox.is_up()

    pid, identity = json.loads(machines[0].pid_file.read_text())
    machines[0].pid_file.write_text(json.dumps([pid, f"another-boot {identity.split()[1]}"]))

    assert not sandbox.is_up()
    assert run("down").stderr == "The sandbox is down.\n"
    assert sorted(path.name for path in (tmp_path / "state").iterdir()) == ["notes.txt", "sandbox.lock"]
