"""Program: SECONDS [TARGET...]. Fuzzes each target for so much time, guided by coverage. Needs atheris.

What was learnt, and any input that fails, stays under build/fuzz/TARGET.
"""

import importlib
import logging
import random
import subprocess
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutated

OUT = Path(__file__).parents[2] / "build/fuzz"
SHIM = "shim"


def options(name, samples, seconds):
    corpus = OUT / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    limits = [f"-max_total_time={seconds}", "-timeout=60", "-max_len=20000"]
    return [
        str(corpus),
        f"-artifact_prefix={corpus.parent}/",
        "-print_final_stats=1",
        "-verbosity=0",
        *limits,
    ]


def fuzz_shim(seconds):
    """gcc cannot instrument for libFuzzer, and zig has no sanitizer runtimes, so each does a half."""
    from tests.fuzz.shim_inputs import CC, FLAGS, SAMPLES, SANITIZERS, SOURCE

    arguments, program = options(SHIM, SAMPLES, seconds), OUT / SHIM / "program"
    coverage = ["-fsanitize-coverage-inline-8bit-counters", "-fsanitize-coverage-trace-cmp"]
    to_clang = ["-fsanitize=address", "-fsanitize-coverage-type=3", *coverage]
    zig = [sys.executable, "-m", "ziglang", "cc", "-O1", "-UNDEBUG", "-DGUIDED", "-fno-sanitize=undefined"]
    zig += [word for flag in to_clang for word in ("-Xclang", flag)]
    subprocess.run([*zig, *FLAGS, "-c", SOURCE, "-o", f"{program}.o"], check=True)
    lib_fuzzer = [Path(atheris.path()) / "libclang_rt.fuzzer_no_main.a", "-l:libstdc++.so.6", "-lm"]
    subprocess.run([CC, *SANITIZERS, f"{program}.o", *lib_fuzzer, "-o", program], check=True)
    sys.exit(subprocess.run([program, *arguments]).returncode)


def fuzz_python(name, seconds):
    logging.disable(logging.WARNING)
    with atheris.instrument_imports(include=["gpupool"], enable_loader_override=False):
        target = importlib.import_module("tests.fuzz.targets").TARGETS[name]

    def mutate(data, most_bytes, seed):
        if seed % 4 == 0:
            return atheris.Mutate(data, most_bytes)
        return mutated(data, random.Random(seed), target.samples)[:most_bytes]

    atheris.Setup([name, *options(name, target.samples, seconds)], target.run, custom_mutator=mutate)
    atheris.Fuzz()


def main(seconds, *names):
    if len(names) == 1:
        fuzz_shim(seconds) if names[0] == SHIM else fuzz_python(names[0], seconds)
    # libFuzzer ends its process, so each target gets one.
    failed = []
    for name in names or (*importlib.import_module("tests.fuzz.targets").TARGETS, SHIM):
        print(f"== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", __package__, seconds, name]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}. The inputs are under {OUT}." if failed else 0)


main(*sys.argv[1:])
