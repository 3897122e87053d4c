import re
from pathlib import Path

from gpupool.agent.hardware.health import CARD_XIDS
from gpupool.doctor.catalogue import FAULTS
from gpupool.doctor.page import troubleshooting_page
from gpupool.doctor.rules.xids import XIDS_BY_FAULT
from tests.doctor.messages import OWN, SAMPLES
from tests.doctor.node_variants import FAILED, VARIANTS
from tests.doctor.nodes import CASES, DPKG, build, examine
from tests.doctor.test_cluster_rules import CLUSTERS


def test_the_troubleshooting_page_is_current():
    page = Path(__file__).parents[2] / "docs/reference/findings.md"
    assert page.read_text() == troubleshooting_page(), f"run `python -m gpupool.doctor.page > {page}`"


def test_every_finding_has_a_case(tmp_path):
    expected = [*SAMPLES, *(each[0] for each in OWN), *(each[1] for each in (*VARIANTS.values(), *CLUSTERS))]
    of_nodes = [
        *examine("--root", CASES / "nodes/cpu-only"),
        *examine("--root", build(tmp_path, FAILED | {DPKG: None})),
    ]
    assert {name for names in expected for name in names.split()} | {each["id"] for each in of_nodes} == set(
        FAULTS
    )


def test_no_fix_names_a_vulnerable_runc():
    for fault in FAULTS.values():
        assert not re.search(r"downgrad|roll back|\b1\.[0-2]\.\d", fault.fix, re.IGNORECASE), fault.id


def test_the_agent_and_the_doctor_blame_the_card_for_the_same_xids():
    blaming = ("xid-fell-off-bus", "xid-memory-error", "xid-reset-needed")
    assert {number for fault in blaming for number in XIDS_BY_FAULT[fault]} == set(CARD_XIDS)
