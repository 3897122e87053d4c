"""The read-only commands of the Operate and Troubleshoot pages, as they stand there."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.cluster.driving import Cluster, memory, pod
from tests.manual.pages import Page
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
OPERATE, TROUBLESHOOT, ASK = (
    Page.read(f"docs/{name}.md") for name in ("operate", "troubleshoot", "ask-for-gpus")
)
# `gpupool report` only reads too, but needs Prometheus; test_monitoring.py runs it.
READS = re.compile(
    r"kubectl (-n \S+ )?(get|describe|events|logs|exec) |helm history "
    r"|gpupool (status|top|quota|why|doctor --cluster|drain .* --dry-run)"
)
# The start of a line, and something that it must print.
SHOWS = {
    "gpupool status": "research/notebook",
    "gpupool top": "research/notebook",
    "gpupool quota": "research/gpus",
    "gpupool why": "InsufficientMemory",
    "gpupool drain": "node1 card 0",
    "kubectl -n research exec": "4096MiB",
    "kubectl -n research events --for pod/train": "InsufficientMemory",
}


def test_the_read_only_commands_run(cluster):
    research = Cluster(cluster.sandbox, "research")
    research.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "research"}})
    cluster.namespaces.append("research")
    eventually(lambda: research.api.items("serviceaccounts", "research"))
    quota, notebook = (yaml.safe_load(page.blocks("yaml")[0]) for page in (OPERATE, ASK))
    notebook["spec"]["terminationGracePeriodSeconds"] = 1
    try:
        research.apply(quota, notebook, pod("train", memory(40 * 1024)))
        research.running("notebook")
        research.event("train", "InsufficientMemory")
        lines = [line for line in OPERATE.lines + TROUBLESHOOT.lines if READS.match(line)]
        with ThreadPoolExecutor(3) as threads:
            results = list(threads.map(lambda line: cluster.run("sh", "-c", line, check=False), lines))
    finally:
        research.kubectl("delete", "gpuquota", "gpus", "--ignore-not-found")

    for line, result in zip(lines, results, strict=True):
        # The sandbox's runc is the distribution's, and the doctor may find it old.
        fails = "# exits with 1" in line or re.search(r"ERROR .*\[runc-cve\]", result.stdout)
        assert result.returncode == bool(fails), f"{line}\n{result.stdout}{result.stderr}"
        assert result.stdout.strip(), line
    for start, text in SHOWS.items():
        printed = [each.stdout for line, each in zip(lines, results, strict=True) if line.startswith(start)]
        assert printed, start
        assert all(text in each for each in printed), printed
