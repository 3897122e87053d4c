"""`confine`, under which the engine runs."""

import os
import signal
import subprocess
import sys

import pytest

from gpupool import assets
from gpupool.remote import names
from tests.remote.echoing import is_alive
from tests.support.waiting import eventually

LAUNCHER = assets.native_dir("remote") / names.LAUNCHER


def confined(*argv):
    return [LAUNCHER, "/nonexistent/engine.sock", *argv]


@pytest.mark.parametrize("victim", ["launcher", "engine"])
def test_the_engines_children_end_with_it(victim):
    script = "trap '' TERM; sleep 600 & echo $$ $!; wait"
    with subprocess.Popen(confined("sh", "-c", script), stdout=subprocess.PIPE) as launcher:
        engine, child = map(int, launcher.stdout.readline().split())
        assert is_alive(child)
        os.kill(*((engine, signal.SIGKILL) if victim == "engine" else (launcher.pid, signal.SIGTERM)))
        assert launcher.wait() == (137 if victim == "engine" else 0)
    eventually(lambda: not is_alive(child) and not is_alive(engine), timeout_s=30)


@pytest.mark.parametrize("arguments", ["AF_INET", "AF_INET6", "AF_INET, SOCK_DGRAM", "AF_PACKET, SOCK_RAW"])
def test_an_engine_without_the_preloaded_library_has_no_network(arguments):
    program = [
        "env",
        "-u",
        "LD_PRELOAD",
        sys.executable,
        "-ISc",
        f"from _socket import *; socket({arguments})",
    ]
    assert "PermissionError" in subprocess.run(confined(*program), capture_output=True, text=True).stderr


def test_a_missing_engine_is_named():
    result = subprocess.run(confined("/nonexistent/server"), capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "gpupool: cannot run /nonexistent/server: No such file or directory\n"
