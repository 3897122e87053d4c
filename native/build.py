"""Builds the C parts from each folder's targets.toml.

Release builds use zig's C compiler, because it can link against glibc 2.17 for either architecture
on any host. Sanitizer builds use the host's compiler, which has the runtimes.
"""

import argparse
import hashlib
import os
import platform
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
PACKAGE_OUTPUT = NATIVE.parent / "src" / "gpupool" / "native"
GLIBC = "2.17"
COMMON_FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fPIC", "-D_GNU_SOURCE"]
STAMP = ".built"


@dataclass(frozen=True)
class Target:
    """One [[target]] table. Sources are globs; in flags, {out} stands for the output folder."""

    output: str
    sources: list[str]
    flags: list[str] = field(default_factory=list)


def default_arch() -> str:
    return os.environ.get("GPUPOOL_ARCH") or platform.machine().replace("arm64", "aarch64")


def compiler(arch: str, sanitize: str | None = None) -> list[str]:
    if sanitize:
        return [os.environ.get("CC", "cc"), "-g", f"-fsanitize={sanitize}", "-fno-sanitize-recover=all"]
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{arch}-linux-gnu.{GLIBC}", "-s"]


def components() -> list[str]:
    return sorted(path.parent.name for path in NATIVE.glob("*/targets.toml"))


def fingerprint(folder: Path, command: Sequence[str]) -> str:
    digest = hashlib.sha256(" ".join([*command[1:], *COMMON_FLAGS]).encode())
    for path in sorted([*folder.rglob("*"), *NATIVE.glob("include/**/*")]):
        if path.is_file():
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def build(component: str, output_root: Path, command: Sequence[str]) -> None:
    """Compiles one component's targets in order, unless nothing has changed."""
    folder, out = NATIVE / component, output_root.resolve() / component
    stamp, wanted = out / STAMP, fingerprint(folder, command)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    out.mkdir(parents=True, exist_ok=True)
    for table in tomllib.loads((folder / "targets.toml").read_text())["target"]:
        target = Target(**table)
        sources = [
            str(path.relative_to(folder)) for glob in target.sources for path in sorted(folder.glob(glob))
        ]
        flags = [flag.replace("{out}", str(out)) for flag in target.flags]
        # Renamed into place: a running process may have the old file mapped.
        partial = out / f"{target.output}.{os.getpid()}.partial"
        arguments = [*COMMON_FLAGS, f"-I{NATIVE / 'include'}", *sources, *flags, "-o", str(partial)]
        subprocess.run([*command, *arguments], cwd=folder, check=True)
        partial.replace(out / target.output)
    stamp.write_text(wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("component", nargs="*", help=f"default: {' '.join(components())}")
    parser.add_argument("--arch", default=default_arch(), choices=["x86_64", "aarch64"])
    parser.add_argument("--sanitize", help="for example address,undefined or thread")
    parser.add_argument("--out", type=Path, default=PACKAGE_OUTPUT)
    arguments = parser.parse_args()
    try:
        for component in arguments.component or components():
            build(component, arguments.out, compiler(arguments.arch, arguments.sanitize))
    except subprocess.CalledProcessError:
        sys.exit(f"the C build of {component} failed; the compiler's messages are above")


if __name__ == "__main__":
    main()
