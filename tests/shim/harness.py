"""Shares on a simulated machine, and programs that run inside them."""

import hashlib
import json
import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import msgspec

from gpupool.model.grant import CardShare
from gpupool.shim import Limits, host_environment, install_shim, write_limits

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).parent / "programs"
BUILD = REPOSITORY / "build" / "shim-tests"
PYTHON = [sys.executable, "-S"]  # the programs use the standard library alone
SUCCESS, OUT_OF_MEMORY, NO_DEVICE, NOT_PERMITTED = 0, 2, 100, 800

# "address,undefined" or "thread": runs these tests over that build of the shim.
SANITIZE = os.environ.get("GPUPOOL_SHIM_SANITIZE")


@cache
def sanitized_build(sanitize):
    out = BUILD / sanitize.replace(",", "-")
    build = [sys.executable, REPOSITORY / "native/build.py", "shim", "--sanitize", sanitize, "--out", out]
    subprocess.run(build, check=True)
    return out / "shim"


@cache
def sanitizer_runtime(sanitize):
    name = "libtsan.so" if sanitize == "thread" else "libasan.so"
    return subprocess.check_output(
        [os.environ.get("CC", "cc"), f"-print-file-name={name}"], text=True
    ).strip()


def compile_program(source, *flags):
    """Builds a C program once for each content."""
    flags = [*map(str, flags), "-target", f"{platform.machine()}-linux-gnu.2.17"]
    content = b"".join(Path(name).read_bytes() for name in (str(source), *flags) if name.endswith(".c"))
    content += b"".join(header.read_bytes() for header in sorted(REPOSITORY.glob("native/shim/*/*.h")))
    digest = hashlib.sha256(content + " ".join(flags).encode()).hexdigest()[:12]
    program = BUILD / f"{source.stem}-{digest}"
    if not program.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = program.with_suffix(f".{os.getpid()}")
        common = [
            "-O2",
            "-s",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-D_GNU_SOURCE",
            f"-I{REPOSITORY / 'native/include'}",
        ]
        subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", *common, source, *flags, "-o", partial], check=True
        )
        partial.replace(program)
    return program


class Puppet:
    """A running CUDA program. Calling it runs a line of Python there; see programs/puppet.py."""

    def __init__(self, environment, errors_path, runner=()):
        self._errors_path = errors_path
        with errors_path.open("w") as errors:
            self.process = subprocess.Popen(
                [*runner, *PYTHON, PROGRAMS / "puppet.py"],
                env=environment,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )

    @property
    def errors(self):
        return self._errors_path.read_text()

    def send(self, source):
        print(json.dumps(source), file=self.process.stdin, flush=True)

    def receive(self):
        answer = self.process.stdout.readline()
        assert answer, f"the program ended:\n{self.errors}"
        return json.loads(answer)

    def __call__(self, source):
        self.send(source)
        return self.receive()

    def free_mib(self):
        return self("cuda.memory_mib()[0]")

    def kill(self):
        self.process.kill()
        self.process.communicate()
        assert "Sanitizer" not in self.errors, self.errors


class Share(ExitStack):
    """One tenant. `memory_mib` is for card 0, or maps the machine's card numbers to sizes."""

    def __init__(self, folder, machine, memory_mib=2048, compute_percent=None, lend=False, sanitize=SANITIZE):
        super().__init__()
        sizes = memory_mib if isinstance(memory_mib, dict) else {0: memory_mib}
        cards = tuple(
            CardShare(uuid=machine.uuids[card], memory_mib=size, compute_percent=compute_percent)
            for card, size in sizes.items()
        )
        self.folder = folder
        self.limits = Limits(cards, machine.driver_version, (str(machine.library_dir),), lend_compute=lend)
        self.shim_dir = install_shim(folder.parent / "shim", sanitize and sanitized_build(sanitize))
        self.environment = machine.environment | host_environment(
            folder, self.shim_dir, self.limits, machine.environment
        )
        self._puppet_count = 0
        if sanitize:
            self.environment["LD_PRELOAD"] = f"{sanitizer_runtime(sanitize)}:{self.environment['LD_PRELOAD']}"
            self.environment["ASAN_OPTIONS"] = (
                "detect_leaks=0"  # Python and the driver both keep memory to the end
            )
            self.environment["TSAN_OPTIONS"] = (
                "halt_on_error=1 die_after_fork=0 ignore_noninstrumented_modules=1"
            )

    def rewrite(self, card=0, **changes):
        cards = list(self.limits.cards)
        cards[card] = msgspec.structs.replace(cards[card], **changes)
        self.limits = msgspec.structs.replace(self.limits, cards=tuple(cards))
        write_limits(self.folder, self.limits)

    def puppet(self, start=True, runner=(), **variables):
        self._puppet_count += 1
        puppet = Puppet(self.environment | variables, self.folder / f"stderr-{self._puppet_count}", runner)
        self.callback(lambda: puppet.process.returncode is None and puppet.kill())
        if start:
            puppet("cuda.start()")
        return puppet

    def run(self, *command, **variables):
        return subprocess.run(
            command,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
