"""The command: its answers to the cases, its sources and its output."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.dialects.builders import container, pod, pod_of
from tests.manifests.running import CASES, check, check_text, run, sizes


@pytest.mark.parametrize("case", sorted(CASES.glob("*.yaml")), ids=lambda path: path.stem)
def test_case(case):
    expected = json.loads(case.with_suffix(".expect.json").read_text())
    report = check(case)
    assert (report["ok"], sizes(report)) == (expected["ok"], expected["requests"])
    warns = any(problem["severity"] == "warning" for problem in report["problems"])
    assert warns == expected.get("warns", False)


def test_a_problem_names_file_line_field_and_fix():
    case = CASES / "nvidia-requests-only.yaml"
    (problem,) = check(case)["problems"]
    assert problem["message"] == (
        f"{case}, line 11: LimitMissing: spec.containers[0].resources.requests[nvidia.com/gpu]: "
        "Kubernetes refuses a GPU request that has no limit. Add nvidia.com/gpu: 1 under limits."
    )


def test_a_folder_is_read_in_order_and_past_a_bad_file(tmp_path):
    for case, name in [
        ("nvidia-tab-indent", "a.yaml"),
        ("hami-3k", "b/c.YML"),
        ("aliyun-memory", "d.yaml"),
        ("orion-client", ".git/e.yaml"),
        ("orion-client", "notes.txt"),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CASES / f"{case}.yaml", tmp_path / name)
    (tmp_path / "dangling.yaml").symlink_to("nowhere")
    report = check(tmp_path)
    assert [request["container"] for request in report["requests"]] == ["asr", "ocr"]
    assert [problem["code"] for problem in report["problems"]] == ["MalformedFile", "UnreadableFile"]


def test_a_folder_with_no_manifest_is_an_error(tmp_path):
    assert "no .yaml" in check(tmp_path)["problems"][0]["message"]


@pytest.mark.parametrize(
    "arguments", [[], ["no-such.yaml"], ["-", "-o", "xml"], ["-", "--shares-per-card", "0"]]
)
def test_wrong_use_exits_with_2(arguments):
    assert run(*arguments).exit_code == 2


@pytest.mark.parametrize(
    ("limits", "options", "field", "expected"),
    [
        ({"aliyun.com/gpu-mem": 3000}, ["--aliyun-memory-unit", "MiB"], "memory_mib", 3000),
        ({"nvidia.com/gpumem": 3}, ["--hami-memory-factor", 1000], "memory_mib", 3000),
        ({"volcano.sh/vgpu-memory": 300}, ["--volcano-memory-factor", 10], "memory_mib", 3000),
        ({"a.b/c": 1}, ["--orion-resource", "a.b/c", "--shares-per-card", 8], "implied_memory_percent", 12.5),
    ],
)
def test_dialect_flags(limits, options, field, expected):
    assert check_text(json.dumps(pod(limits)), *options)["requests"][0][field] == expected


def test_default_output():
    assert run("-", stdin=(CASES / "hami-memory-and-percentage.yaml").read_text()).stdout.splitlines() == [
        "OBJECT   CONTAINER  SYNTAX  CARDS     MEMORY    COMPUTE     FILE",
        "Pod/asr  asr        hami    1 shared  4000 MiB  not booked  <stdin>:7",
        "",
        "<stdin>:13: warning: NoEffect",
        "  spec.containers[0].resources.limits[nvidia.com/gpumem-percentage]: "
        "50 is ignored, since nvidia.com/gpumem (4000) wins. Remove one.",
        "",
        "OK: 1 GPU request in 1 file, 1 warning.",
    ]


def test_users_text_stays_text():
    manifest = pod_of(container({"nvidia.com/gpu": 1}, name="[red]模型\x1b[2J\n"))
    assert "[red]模型\\x1b[2J\\n" in run("-", stdin=json.dumps(manifest)).stdout


def test_nothing_slow_is_imported():
    command = [sys.executable, "-X", "importtime", "-m", "gpupool", "check", CASES / "hami-3k.yaml"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "yaml" in imported
    assert not imported & {"aiohttp", "asyncio", "cryptography", "grpc", "kubernetes_asyncio", "rich"}
