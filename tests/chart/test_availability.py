import yaml

from tests.chart.rendering import render

BUDGET = "PodDisruptionBudget", "gpupool-controller"
# client-go stretches each retry by up to this factor.
JITTER = 2.2


def controller_pod(chart):
    return chart["Deployment", "gpupool-controller"]["spec"]["template"]


def test_two_replicas_are_kept_apart_and_never_both_drained():
    chart = render("--set=controller.replicas=2")
    pod, budget = controller_pod(chart), chart[BUDGET]["spec"]
    assert (budget["maxUnavailable"], budget["selector"]["matchLabels"]) == (1, pod["metadata"]["labels"])
    terms = pod["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert {
        term["topologyKey"]: term["labelSelector"] for term in (each["podAffinityTerm"] for each in terms)
    } == dict.fromkeys(["kubernetes.io/hostname", "topology.kubernetes.io/zone"], budget["selector"])

    settings = yaml.safe_load(chart["ConfigMap", "gpupool-controller"]["data"]["scheduler.yaml"])
    lease_s, retry_s = (int(settings["leaderElection"][key][:-1]) for key in ("leaseDuration", "retryPeriod"))
    assert lease_s + 2 * JITTER * retry_s < 17, "the standby needs the rest of 20 s to rebuild the ledger"


def test_one_replica_blocks_no_drain_and_a_given_affinity_replaces_the_default():
    chart = render('--set-json=controller.affinity={"nodeAffinity": {}}')
    assert BUDGET not in chart
    assert controller_pod(chart)["spec"]["affinity"] == {"nodeAffinity": {}}
