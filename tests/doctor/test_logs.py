import bz2
import codecs
import gzip
import json
import lzma
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gpupool.controller.metrics import _CONTROLLER_CODES
from gpupool.doctor.catalogue import FAULTS
from gpupool.doctor.logs.scanner import OVERLAP_BYTES, Scanner
from tests.doctor.messages import HARMLESS, OWN, SAMPLES, xid
from tests.doctor.nodes import CASES, evidence, examine, faults, run

LOGS = sorted((CASES / "logs").glob("*.log"))
UNKNOWN_ERROR = "Failed to initialize NVML: Unknown Error"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines()).encode()


SAVED_AS = {
    "CRLF with a mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 LE, no mark": lambda text: text.encode("utf-16-le"),
    "UTF-16 BE, no mark": lambda text: text.encode("utf-16-be"),
    "GBK": lambda text: text.encode("gbk"),
    "after a crash": lambda text: bytes(5000) + text.encode(),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "coloured words": each_line(
        lambda line: " ".join(f"\x1b[1;31m{word}\x1b[0m" for word in line.split(" "))
    ),
    "wrapped at words": each_line(lambda line: textwrap.fill(line, 40, subsequent_indent="    ")),
    "wrapped anywhere": each_line(lambda line: "\n".join(line[n : n + 37] for n in range(0, len(line), 37))),
    "quoted in a reply": each_line(
        lambda line: textwrap.fill(line, 50, initial_indent="> ", subsequent_indent="> ")
    ),
    "Docker's JSON": each_line(
        lambda line: json.dumps({"log": f"\x1b[31m{line}\x1b[0m\n"}).replace(">", "\\u003e")
    ),
    "JSON in JSON": lambda text: json.dumps({"message": json.dumps(text)}).encode(),
    "one line": lambda text: " ".join(text.split()).encode(),
}


def ids(content):
    return {each["id"] for each in examine("--log", "-", stdin=content)}


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.stem)
def test_the_sample_logs_however_they_were_saved(log):
    expected = set(json.loads(log.with_suffix(".expect.json").read_text())["faults"])
    assert {each["id"] for each in examine("--log", log)} == expected
    found = {form: ids(save(log.read_text())) for form, save in SAVED_AS.items()}
    assert found == dict.fromkeys(SAVED_AS, expected)


@pytest.mark.parametrize(
    ("expected", "text"), [(name, text) for name, texts in SAMPLES.items() for text in texts]
)
def test_other_wordings(expected, text):
    assert ids(text.encode()) == set(expected.split())


@pytest.mark.parametrize("text", HARMLESS)
def test_look_alikes_give_nothing(text):
    assert ids(text) == set()


@pytest.mark.parametrize(("expected", "folder", "words", "example"), OWN)
def test_gpupools_own_messages_are_those_in_its_source(expected, folder, words, example):
    sources = (Path(__file__).parents[2] / folder).rglob("*")
    assert any(words in path.read_text() for path in sources if path.suffix in (".py", ".c"))
    assert ids(example.format(words)) == {expected}


@pytest.mark.parametrize("block_bytes", [1, 7, OVERLAP_BYTES, 5000])
def test_a_message_is_found_once_wherever_the_blocks_end(block_bytes):
    line = b'{"log":"\\u001b[31mFailed to initialize\\u001b[0m NVML:\\n Unknown Error"}\n'
    content = (b"filler\n" * 320 + line) * 2
    scanner = Scanner("log")
    for offset in range(0, len(content), block_bytes):
        scanner.feed(content[offset : offset + block_bytes])
    assert [(hit.id, hit.line) for hit in scanner.finish()] == [("nvml-unknown-error", n) for n in (321, 642)]


def test_evidence_is_short_and_harmless_to_a_terminal():
    text = "x" * 3_000_000 + f" \x1b]0;title\x07 password=hunter2 {UNKNOWN_ERROR} " + "y" * 3_000_000
    output = run("--log", "-", stdin=text).stdout
    assert "stdin:1: ... xxx" in output
    assert len(output) < 1500
    assert not {"\x1b", "\x07"} & set(output)
    assert "hunter2" not in output


def test_a_rare_fault_is_found_in_a_flood_of_another():
    findings = examine("--log", "-", stdin=xid(13) * 20_000 + xid(79, 9000))
    assert faults(findings) == {"xid-application", "xid-fell-off-bus"}
    assert evidence(findings, "xid-fell-off-bus").startswith("stdin:20001: ")
    assert len(evidence(findings, "xid-application").splitlines()) == 4


@pytest.mark.parametrize("boot", ["[    0.000000] Linux version 6.8.0\n", f"-- Boot {'3f' * 16} --\n"])
def test_a_fault_that_a_later_boot_ended_is_a_notice(boot):
    findings = examine("--log", "-", stdin=xid(79) + boot + UNKNOWN_ERROR)
    assert faults(findings) == {"nvml-unknown-error"}
    assert "ended by stdin:2:" in evidence(findings, "xid-fell-off-bus")
    assert faults(examine("--log", "-", stdin=xid(79) + boot + xid(79))) == {"xid-fell-off-bus"}


@pytest.mark.parametrize(
    ("between", "pod", "waits"), [("", "", False), ("", "pod/b", True), ("Name: b\n" * 20, "", True)]
)
def test_a_pod_that_was_scheduled_later_no_longer_waits(between, pod, waits):
    text = (
        f"Warning FailedScheduling 9m default-scheduler 3 Insufficient nvidia.com/gpu.\n{between}"
        f"Normal Scheduled {pod or '2m5s default-scheduler'} Successfully assigned a/b to node-1\n"
    )
    (found,) = examine("--log", "-", stdin=text)
    assert (found["id"], found["severity"]) == ("insufficient-gpu", "error" if waits else "notice")


def test_a_quoted_version_is_a_notice_and_hides_no_other_sign():
    findings = examine("--log", "-", stdin="runc version 1.1.4\nNo devices were found\n")
    assert {each["id"]: each["severity"] for each in findings} == {
        "gpu-init-failed": "error",
        "runc-cve": "notice",
    }


def test_a_flood_of_look_alikes_is_owned_up_to():
    findings = examine("--log", "-", stdin="audio driver not loaded\n" * 6000)
    assert "passed over" in evidence(findings, "not-checked")


def test_a_cut_archive_gives_what_it_holds_and_a_notice():
    packed = gzip.compress((UNKNOWN_ERROR + "".join(f"\n{n}" for n in range(9000))).encode())
    assert ids(packed[:-500]) == {"nvml-unknown-error", "not-checked"}


@pytest.mark.parametrize(
    "content", [b"", b" \n", codecs.BOM_UTF16, b"\x89PNG\r\n", b"\x1f\x8bnot gzip", bytes(range(256)) * 9]
)
def test_what_holds_no_text_gets_no_clean_bill(content):
    assert ids(content) == {"not-checked"}


def test_a_pipe_is_read_without_any_option():
    command = [sys.executable, "-m", "gpupool", "doctor"]
    result = subprocess.run(command, input=UNKNOWN_ERROR, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.endswith("1 error in standard input: nvml-unknown-error.\n")


@pytest.mark.parametrize(
    "arguments",
    ["--log /absent", "--root /absent", "--log - --fix", "--yes", "--context x", "--cluster --log -"],
)
def test_wrong_use(arguments):
    assert run(*arguments.split()).exit_code == 2


def test_every_reason_code_is_known_and_an_orderly_wait_is_no_fault():
    waits = {"QuotaExceeded", "WaitingForVictims", "CardsCordoned", "PodGroupMissing"}
    signs = " ".join(each.sign for each in FAULTS.values())
    for code in ("CardsCordoned", *_CONTROLLER_CODES):
        assert code in signs, code
        if code in waits or code.startswith("Gang"):
            result = run("--log", "-", stdin=f"Warning  {code}  5s  gpupool")
            assert (result.exit_code, "Evidence" in result.stdout) == (0, True), code
