"""What shows only when the whole cluster is looked at."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from gpupool.doctor.catalogue import finding
from gpupool.doctor.facts import Cluster, ClusterNode, ClusterPod, RemoteTenant
from gpupool.doctor.versions import parse_version
from gpupool.model.finding import Finding
from gpupool.model.pool_names import COMING_UP, Stage
from gpupool.model.sizes import count_of, some_of

NAMES_SHOWN = 5
# Those that a pod keeps after admission, although gpupool does not advertise them.
_FOREIGN_RESOURCE = re.compile(
    r"nvidia\.com/(?:gpu(?:mem|cores|\.shared)|priority)|aliyun\.com/gpu|volcano\.sh/vgpu|virtaitech\.com/gpu"
)
_GPU_VENDOR = re.compile(r"nvidia|nvdp|gpushare|hami|vgpu|orion")
_OTHER_DEVICES = re.compile(r"rdma|sriov|mellanox|kubevirt|sandbox|dra-driver|exporter|validator")


def judge_cluster(cluster: Cluster) -> Iterator[Finding]:
    if cluster.webhook_failure:
        yield finding("webhook-unreachable", cluster.webhook_failure)
    yield from _skew(cluster)
    yield from _remote_use(cluster.remote_tenants)
    pods: defaultdict[str, list[ClusterPod]] = defaultdict(list)
    for pod in cluster.pods:
        pods[pod.node].append(pod)
    for node in cluster.nodes:
        yield from (msgspec.structs.replace(each, node=node.name) for each in _of_node(node, pods[node.name]))


def _of_node(node: ClusterNode, pods: list[ClusterPod]) -> Iterator[Finding]:
    where = f"at the stage {node.stage}: {node.stage_message}"
    if node.stage_failed and node.stage != Stage.AGENT:
        yield finding("node-bring-up-failed", where)
    elif node.stage in COMING_UP:
        yield finding("node-coming-up", where)
    elif node.agent_alive is False:
        yield finding("agent-not-serving", "its agent has not renewed its Lease")
    elif node.not_ready:
        yield finding("agent-not-serving", f"its GpuNode is not ready: {node.not_ready}")
    for card in node.unhealthy_cards:
        yield finding("card-out-of-service", card)
    if node.cordoned_cards:
        yield finding("cards-cordoned", *node.cordoned_cards)
    if node.observed:
        return
    for pod in filter(_is_gpu_plugin, pods):
        yield finding("second-device-plugin", f"pod {pod.name} runs {', '.join(pod.images)}")
    listed = node.capacity | node.allocatable
    if stale := [name for name, amount in listed.items() if amount == "0" and _FOREIGN_RESOURCE.match(name)]:
        gone = dict.fromkeys(stale)
        patch = msgspec.json.encode({"status": {"capacity": gone, "allocatable": gone}}).decode()
        yield finding(
            "stale-resource-capacity",
            *(f"{name}: capacity {node.capacity.get(name, 'none')}, allocatable 0" for name in stale),
            fix=f"Remove the plugin that listed it, then run `kubectl patch node {node.name} "
            f"--subresource=status --type=merge -p '{patch}'`.",
        )


def _remote_use(tenants: Sequence[RemoteTenant]) -> Iterator[Finding]:
    def use(tenant: RemoteTenant) -> str:
        cards = " and ".join(f"{count_of(leg.cards, 'card')} of {leg.node}" for leg in tenant.legs)
        return f"pod {tenant.name} on {tenant.node} has {cards}"

    for tenant in (each for each in tenants if not each.reaches_cards):
        troubles = [f"on {leg.node}, {leg.trouble}" for leg in tenant.legs if leg.trouble]
        causes = troubles or ["its servers run, so suspect the network between the nodes"]
        yield msgspec.structs.replace(
            finding("remote-cards-unreachable", use(tenant), *causes), node=tenant.node
        )
    if working := [use(each) for each in tenants if each.reaches_cards]:
        yield finding("remote-cards-in-use", *working)


def _is_gpu_plugin(pod: ClusterPod) -> bool:
    registers = any(path.rstrip("/").endswith("/device-plugins") for path in pod.host_paths)
    own_name = pod.name.partition("/")[2]
    words = " ".join((own_name, *pod.images)).lower()
    return (
        registers
        and not pod.component
        and bool(_GPU_VENDOR.search(words))
        and not _OTHER_DEVICES.search(own_name)
    )


def _skew(cluster: Cluster) -> Iterator[Finding]:
    agents: defaultdict[str, list[str]] = defaultdict(list)
    # A node that is still being brought up has had no report from an agent of any release.
    for node in (each for each in cluster.nodes if each.agent_version or not each.not_ready):
        agents[node.agent_version or "an earlier release"].append(node.name)
    if len(agents.keys() | {cluster.chart_version} - {""}) > 1:
        yield finding(
            "version-skew",
            cluster.chart_version and f"the chart is {cluster.chart_version}",
            *(
                f"the agent is {version} on {some_of(names, NAMES_SHOWN)}"
                for version, names in sorted(agents.items())
            ),
        )
    server = parse_version(cluster.server_version)
    images = {image for pod in cluster.pods if pod.component == "controller" for image in pod.images}
    for image in sorted(image for image in images if "kube-scheduler" in image):
        scheduler = parse_version(image.partition("@")[0].rpartition("/")[2].partition(":")[2])
        if server and scheduler and not 0 <= server[1] - scheduler[1] <= 1:
            yield finding(
                "version-skew", f"the API server is {cluster.server_version}, and the scheduler {image}"
            )
