"""Files as people save them, break them and blow them up."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupool.manifests.documents import parse_documents
from gpupool.manifests.sources import LARGEST_FILE_MIB
from tests.admission.strategies import PODS, damaged, in_deployment
from tests.dialects.builders import pod
from tests.manifests.running import CASES, check_text, run, sizes

CLEAN = (CASES / "hami-memory-and-percentage.yaml").read_text()
HEAD = "apiVersion: v1\nkind: Pod\n"
ONE_CARD = pod({"nvidia.com/gpu": 1}, annotations={"note": "\U0001f680 \\ud83d \x85"})
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
seeded = settings(derandomize=True, deadline=None, max_examples=300)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_read_alike(encoding, newline):
    assert check_text(CLEAN.replace("\n", newline).encode(encoding)) == check_text(CLEAN)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (json.dumps(ONE_CARD), [1]),
        (json.dumps(ONE_CARD, ensure_ascii=False, separators=(",", ":")), [1]),
        (json.dumps(ONE_CARD, indent="\t"), [12]),
        (f"\n{json.dumps(ONE_CARD)}\n{json.dumps(ONE_CARD)}\n", [2, 3]),
        (yaml.safe_dump(ONE_CARD, default_flow_style=True, width=999), [1]),
    ],
)
def test_json(text, lines):
    report = check_text(text)
    assert ([request["line"] for request in report["requests"]], report["problems"]) == (lines, [])


def test_values_are_typed_as_kubectl_types_them():
    """The expected values are what kubectl 1.34 printed for this text."""
    text = (
        "v: [y, 1e3, 2024-01-01, 12:30, 010, 0o17, 1_000, 0x1f, 08, .5, =]\nm: {k: 2, <<: [{k: 1}, {k: 3}]}"
    )
    assert parse_documents(text)[0].root == {
        "v": [True, 1000, "2024-01-01", "12:30", 8, 15, 1000, 31, 8, 0.5, "="],
        "m": {"k": 1},
    }


def test_anchors_and_merges():
    report = check_text(
        f"{HEAD}spec:\n  containers:\n"
        "  - &base {name: a, resources: {limits: {nvidia.com/gpu: 0.5}}}\n"
        "  - {<<: *base, name: b}\n"
    )
    assert [(each["container"], each["memory_percent"]) for each in sizes(report)] == [("a", 50), ("b", 50)]
    assert report["problems"] == []


MALFORMED = {
    "indent": (f"{HEAD}spec:\n  a: 1\n b: 2\n", 5, "indentation"),
    "colon": (f"{HEAD}spec\nmetadata: {{}}\n", 3, "':'"),
    "quote": (f'{HEAD}spec: "open\nmetadata: 1\n', 3, "quoted scalar"),
    "comma": ('{\n"kind": "Pod"\n"spec": {}\n}', 3, "commas"),
    "second-document": (f"{CLEAN}---\na:\n\tb: 1\n", 16, "tabs"),
    "helm-value": (f"{HEAD}spec: {{{{ .Values.spec }}}}\n", 3, "helm template"),
    "helm-block": (f"{HEAD}{{{{- if .Values.gpu }}}}\nspec: 1\n", 3, "helm template"),
    "fence": (f"```yaml\n{CLEAN}```\n", 1, "Markdown"),
    "json-comment": ('// a pod\n{\n"kind": "Pod"}', 1, "comment"),
    "no-break-indent": (f"{HEAD}spec:\n\u00a0\u00a0containers: []\n", 4, "U+00A0"),
    "no-break-value": (f"apiVersion:\u00a0v1\n{HEAD}", 1, "no-break"),
    "control": (f"{HEAD}note: \x07\n", 3, "control character"),
    "latin-1": (f"{HEAD}# café\n".encode("latin-1"), 3, "UTF-8"),
    "cycle": (f"{HEAD}spec: &loop [*loop]\n", 3, "*loop"),
    "prose": ("see the wiki\n", 1, "not a Kubernetes object"),
    "data": ("- 1\n" * 1000, 1, "not a Kubernetes object"),
    "bomb": (BOMB, 15, "aliases expand"),
    "long-text-bomb": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 1000}]", 2, "aliases expand"),
    "deep": ("[" * 200 + "]" * 200, 1, "nested"),
    "very-deep": ("[" * 200_000, 1, "nest"),
    "deep-by-alias": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
        101,
        "nested",
    ),
    "large": ("#" * (LARGEST_FILE_MIB * 2**20 + 1), None, "over 16 MiB"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_file_names_its_line_and_cause(name):
    text, line, cause = MALFORMED[name]
    (problem,) = check_text(text)["problems"]
    assert (problem["severity"], problem["line"]) == ("error", line)
    assert cause in problem["message"]


@pytest.mark.parametrize(
    ("text", "severity", "line"),
    [
        (f"{CLEAN}      limits:\n        cpu: 1\n", "error", 14),
        (f"{CLEAN}        nvidia.com/gpu: 2\n", "error", 14),
        (f"{HEAD}metadata:\n  labels:\n    app: a\n    app: b\n", "warning", 6),
    ],
)
def test_a_duplicate_key_is_an_error_where_a_request_is_at_stake(text, severity, line):
    problem = check_text(text)["problems"][0]
    assert (problem["code"], problem["severity"], problem["line"]) == ("DuplicateKey", severity, line)


def test_an_empty_file_is_pointed_out():
    assert [problem["code"] for problem in check_text("# nothing\n---\n")["problems"]] == ["NotAManifest"]


def assert_answered(content):
    report = check_text(content)
    assert report["ok"] == all(problem["severity"] != "error" for problem in report["problems"])
    assert run("-", stdin=content).stdout.splitlines()[-1].startswith("OK" if report["ok"] else "Refused")


@seeded
@given(damaged(PODS | PODS.map(in_deployment)))
def test_any_structure_gets_an_answer(manifest):
    assert_answered(yaml.safe_dump(manifest))


_SCRAPS = st.sampled_from(
    [b"&a ", b"*a", b"<<: ", b"!!int ", b"? ", b"---\n", b'"\\ud800"', b"%YAML 9", b"\r"]
)


@seeded
@given(st.sampled_from([CLEAN, json.dumps(ONE_CARD), ""]), st.data())
def test_any_bytes_get_an_answer(text, data):
    content = text.encode()
    for _ in range(2):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.integers(0, 20))
        content = content[:start] + data.draw(_SCRAPS | st.binary(max_size=4)) + content[end:]
    assert_answered(content)
