"""A real Prometheus scrapes the sandbox, with the chart's own scrape configuration, rules and dashboards."""

import contextlib
import json
import re
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from gpupool import assets
from gpupool.history.profiles import LEAST_SAMPLES
from gpupool.sandbox.cluster.network import CONTROL_ADDRESS
from tests.cluster.driving import SYSTEM, container, memory, on_node, pod, stranger
from tests.support.prometheus import promtool, running_prometheus
from tests.support.terminal import in_terminal
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
FILES = assets.chart_dir() / "files"
GPUPOOL = [sys.executable, "-m", "gpupool"]
# No node fails to come up, and no pod has remote cards.
EMPTY_HERE = {"gpupool_node_stage_failed", "gpupool_remote_link"}
# promtool's objections to names that dcgm-exporter has fixed.
NVIDIAS_STYLE = r"DCGM_FI_\w+ .*(_total. suffix|not 'camelCase'|not include type 'counter')"
# Only a process on the sandbox's network can reach its addresses.
FETCH = """
import json, sys, urllib.parse, urllib.request
def fetch(url, query):
    return urllib.request.urlopen(f"{url}?{urllib.parse.urlencode(query)}").read().decode()
print(json.dumps([fetch(*each) for each in json.load(sys.stdin)]))
"""


class Scraper:
    def __init__(self, cluster, url):
        self.cluster, self.url = cluster, url

    def fetch(self, requests):
        return json.loads(self.cluster.run(sys.executable, "-c", FETCH, stdin=json.dumps(requests)).stdout)

    def api(self, path):
        return json.loads(self.fetch([(f"{self.url}/api/v1/{path}", {})])[0])["data"]

    def without_data(self, queries):
        answers = self.fetch([(f"{self.url}/api/v1/query", {"query": query}) for query in queries])
        values = ([each["value"][1] for each in json.loads(text)["data"]["result"]] for text in answers)
        return [query for query, found in zip(queries, values, strict=True) if set(found) <= {"NaN"}]

    def wait_for_data(self, queries):
        """A scrape that takes over a second fails, and its series are gone until the next."""
        missing = list(queries)

        def has_all():
            missing[:] = self.without_data(missing)
            return not missing

        with contextlib.suppress(AssertionError):  # the comparison below shows which
            eventually(has_all)
        assert missing == []


@contextlib.contextmanager
def scraping(cluster, folder):
    config = yaml.safe_load((FILES / "scrape.yaml").read_text())
    (job,) = config["scrape_configs"]
    job["scrape_interval"] = "1s"
    job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.sandbox.state.kubeconfig)
    config |= {"global": {"evaluation_interval": "1s"}, "rule_files": [str(FILES / "alerts.yaml")]}
    with running_prometheus(folder, config=config, host=CONTROL_ADDRESS, wrap=cluster.sandbox.command) as url:
        yield Scraper(cluster, url)


def prometheus_service(url):
    """The API server proxies only to pods, so one relays to the Prometheus outside."""
    relay = ["nc", "-ll", "-p", "9090", "-e", "nc", CONTROL_ADDRESS, str(urlsplit(url).port)]
    manifest = pod("relay", containers=[container({}, command=relay)])
    manifest["metadata"]["labels"] = {"app": "relay"}
    spec = {"selector": {"app": "relay"}, "clusterIP": "None", "ports": [{"name": "web", "port": 9090}]}
    return manifest, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "prometheus"}, "spec": spec}


def quota_and_elastic_pod(card):
    figures = {"cards": 64, "memory": "1Ti", "compute": 6400}
    spec = {"guarantee": {"cards": 0.1, "memory": "1Gi", "compute": 10}, "ceiling": figures}
    quota = {
        "apiVersion": "gpupool.io/v1alpha1",
        "kind": "GpuQuota",
        "metadata": {"name": "all"},
        "spec": spec,
    }
    asleep = container(memory(1024), command=["sleep", "600"])
    return quota, pod("asleep", containers=[asleep], card=card, annotations={"gpupool.io/elastic": "true"})


@contextlib.contextmanager
def charts_prometheus(cluster, url):
    def change(to):
        patch = json.dumps({"data": {"prometheusUrl": to}})
        cluster.kubectl("patch", "configmap/gpupool-monitoring", "-p", patch, namespace=SYSTEM)

    before = cluster.get("configmap/gpupool-monitoring", namespace=SYSTEM)["data"]["prometheusUrl"]
    change(url)
    try:
        yield
    finally:
        change(before)


def dashboard_queries(namespace):
    chosen = {"$node": "node1", "$gpu": ".*", "$namespace": namespace, "$pod": ".*", "$__rate_interval": "5m"}
    queries = set()
    for path in FILES.glob("dashboards/*.json"):
        page = json.loads(re.sub(r"\$[a-z_]+", lambda name: chosen[name[0]], path.read_text()))
        queries |= {target["expr"] for panel in page["panels"] for target in panel.get("targets", ())}
        for variable in page["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            queries.add(f"group by ({label}) ({series}) unless on ({label}) vector(1)")  # has the label
    return sorted(queries)


def assert_promtool_passes(scraper):
    def all_up():
        found = scraper.api("targets")["activeTargets"]
        return all(each["health"] == "up" for each in found) and found

    targets = eventually(all_up)
    jobs = sorted((each["labels"]["job"], each["labels"].get("node")) for each in targets)
    assert jobs == [("gpupool-agent", "node1"), ("gpupool-agent", "node2"), ("gpupool-controller", None)]
    for page in scraper.fetch([(each["scrapeUrl"], {}) for each in targets]):
        result = promtool("check", "metrics", stdin=page)
        assert [line for line in result.stderr.splitlines() if not re.fullmatch(NVIDIAS_STYLE, line)] == []


def assert_alerts_name_the_card_and_pods(scraper, namespace, card):
    def alerts():
        found = {each["labels"]["alertname"]: each for each in scraper.api("alerts")["alerts"]}
        return {"GpupoolCardUnhealthy", "GpupoolUnaccountedUse"} <= found.keys() and found

    found = eventually(alerts)
    said = found["GpupoolCardUnhealthy"]["annotations"]["description"]
    assert all(word in said for word in (card, "Xid 79", f"Pods on it: {namespace}/doomed."))
    assert found["GpupoolUnaccountedUse"]["labels"]["owner"] == f"{namespace}/stranger"
    rules = scraper.api("rules")["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    names = {name for rule in rules for name in re.findall(r"gpupool_\w+", rule["query"])}
    scraper.wait_for_data(sorted(names - EMPTY_HERE))
    pages = scraper.fetch([(each["scrapeUrl"], {}) for each in scraper.api("targets")["activeTargets"]])
    assert set(re.findall(r"# TYPE (\w+)", "".join(pages))) >= EMPTY_HERE


def assert_top_shows(cluster):
    with in_terminal(cluster.sandbox.command([*GPUPOOL, "top"]), columns=140) as terminal:
        terminal.shows("no Grant: privileged-pod")
        terminal.type("q")
        assert terminal.process.wait() == 0
    lines = cluster.run(*GPUPOOL, "top", "-n", cluster.namespace).stdout
    assert re.search(r"/worker \(main\) +1\.[1-4]/4\.0 \S+ +\d+/30 ", lines), lines
    assert re.search(r"/waiting +pending [\d.]+[sm]: .*InsufficientMemory", lines), lines


def assert_report_sums(cluster, scraper):
    samples = 'count_over_time(gpupool_container_memory_used_bytes{pod="worker"}[20s])'
    scraper.wait_for_data([f"{samples} > {LEAST_SAMPLES + 1}"])
    address = f"http://prometheus.{cluster.namespace}:9090"
    with charts_prometheus(cluster, address):
        options = ("--since=20s", "--min-hours=1", "-n", cluster.namespace, "-o", "json")
        report = json.loads(cluster.run(*GPUPOOL, "report", *options).stdout)
    usage = next(each for each in report["usage"] if each["model"] == "Tesla T4")
    assert 0 < usage["used_memory_gib_hours"] < usage["granted_memory_gib_hours"] <= 5 * 20 / 3600 + 1e-4
    assert usage["idle_hours"] > 0
    assert usage["released_gpu_hours"] > 0
    assert [each["cause"] for each in report["unaccounted"]] == ["privileged-pod"]
    (size,) = (each for each in report["right_sizes"] if each["workload"] == "Pod/worker")
    assert size["change"]["limits"]["gpupool.io/memory"] == "1792Mi"


def test_metrics_alerts_dashboards_top_and_report_all_see_the_cluster(cluster, tmp_path):
    first, second, *_ = (card["uuid"] for card in cluster.cards("node1"))
    working = container(
        memory(4096) | {"gpupool.io/compute": 30}, command=["cuda-client", "work", "--hold-mib", "1024"]
    )
    outsider = stranger("stranger", "node1")
    outsider["spec"]["containers"][0]["command"] = [
        "cuda-client",
        "alloc",
        "512",
        "--card",
        "2",
        "--hold",
        "600",
    ]
    with scraping(cluster, tmp_path) as scraper:
        cluster.apply(
            pod("worker", containers=[working], card=first),
            pod("doomed", memory(1024), card=second),
            pod("waiting", memory(500_000)),
            outsider,
            *quota_and_elastic_pod(first),
            *prometheus_service(scraper.url),
        )
        cluster.running("worker", "doomed", "stranger", "relay", "asleep")
        scraper.wait_for_data(["gpupool_leader"])
        # Rates need something to happen between two scrapes.
        cluster.apply(pod("late", memory(1024), **on_node("node2")))
        cluster.sandbox.inject_fault("node1", 1, "xid:79")
        try:
            cluster.run(*GPUPOOL, "cordon", "node1", "3")
            assert_alerts_name_the_card_and_pods(scraper, cluster.namespace, second)
            scraper.wait_for_data(dashboard_queries(cluster.namespace))
            assert_promtool_passes(scraper)
            assert_top_shows(cluster)
            assert_report_sums(cluster, scraper)
        finally:
            cluster.sandbox.inject_fault("node1", 1, "clear")
            cluster.run(*GPUPOOL, "uncordon", "node1", "3")
