"""A pool of any size, as the JSON that the API server and the agents would give."""

import random
import uuid
from datetime import UTC, datetime, timedelta

from gpupool.model import names, stored
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.request import ContainerRequest, Request

SYSTEM = "gpupool-system"
MODELS = [("NVIDIA A100-SXM4-80GB", 81152), ("Tesla T4", 14912), ("NVIDIA H100 80GB HBM3", 81008)]
TEAMS = ["search", "vision", "speech", "research", "ranking", "notebooks"]
JOBS = ["embedder", "reranker", "ocr", "whisper", "finetune", "detector", "chat", "evaluate"]
NO_ROOM = "0/2 nodes are available: 2 InsufficientMemory: asks 40 GiB on one card. The most free is 9 GiB."


class SimulatedPool:
    def __init__(self):
        self.nodes, self.usages, self.pods, self.silent = {}, {}, {}, set()
        self.quotas = None  # as in a cluster without the CRD
        self._random = random.Random(1)

    def add_node(self, name, cards=2, model="Tesla T4", memory_mib=16000):
        listed = [
            {"uuid": f"GPU-{self._uid()}", "index": index, "model": model, "memoryMiB": memory_mib}
            for index in range(cards)
        ]
        status = {"ready": True, "driverVersion": "580.82.07", "cards": listed, "tenants": []}
        self.nodes[name] = {"metadata": {"name": name, "uid": self._uid()}, "status": status}
        idle = {"mode": "free", "memory_used_mib": 0, "compute_used_percent": 0, "temperature_celsius": 41}
        used = [{"uuid": card["uuid"], "tenants": [], "unaccounted": [], **idle} for card in listed]
        self.usages[name] = {"version": 1, "node": name, "cards": used}

    def add_tenant(
        self, name, node, index, granted, used, *, namespace="team", owner=None, whole=False, **standing
    ):
        """`granted` and `used` are (MiB, percent). A `state`, with or without a `note`, makes it elastic."""
        card = self.usages[node]["cards"][index]
        share = CardShare(uuid=card["uuid"], memory_mib=granted[0], compute_percent=granted[1])
        own = ContainerGrant(container="main", whole=whole, elastic=bool(standing), cards=(share,))
        grant = Grant(node=node, containers=(own,))
        pod = self._add_pod(name, namespace, owner, granted[0])
        pod["metadata"]["annotations"][names.GRANT_ANNOTATION] = stored.encode(grant)
        pod["spec"]["nodeName"], pod["status"]["phase"] = node, "Running"
        uid = pod["metadata"]["uid"]
        state = {"podUID": uid, "container": "main", "layer": "card" if whole else "shim"}
        self.nodes[node]["status"]["tenants"].append(state | standing)
        who = {"namespace": namespace, "pod": name, "pod_uid": uid, "container": "main"} | standing
        card["tenants"].append(who | _use(card, used) | {"throttled_s": 12.5, "refused_allocations": 0})
        return pod

    def add_outsider(self, node, index, cause, owner, used):
        card, listed = self.usages[node]["cards"][index], self.nodes[node]["status"]["cards"][index]
        card["unaccounted"].append({"cause": cause, "owner": owner} | _use(card, used))
        listed["unaccountedMiB"] = listed.get("unaccountedMiB", 0) + used[0]
        listed.setdefault("outsiders", []).append({"cause": cause, "owner": owner, "memoryMiB": used[0]})

    def add_pending(self, name, reason=NO_ROOM, *, namespace="team", owner=None, memory_mib=40960):
        pod = self._add_pod(name, namespace, owner, memory_mib)
        pod["status"]["conditions"] = [{"type": "PodScheduled", "message": reason}]
        return pod

    def add_quota(self, namespace, name, status=None, **spec):
        metadata = {"namespace": namespace, "name": name, "uid": self._uid()}
        self.quotas = [*(self.quotas or ()), {"metadata": metadata, "spec": spec, "status": status}]
        return self.quotas[-1]

    def cordon(self, node, index):
        self.nodes[node]["status"]["cards"][index]["cordoned"] = True

    def break_card(self, node, index, reason="Xid 79: it has fallen off the bus"):
        self.nodes[node]["status"]["cards"][index] |= {"healthy": False, "unhealthyReason": reason}

    def leases(self):
        now = datetime.now(UTC)
        spec = {"leaseDurationSeconds": 8, "renewTime": now}
        return [
            {
                "metadata": {"name": name},
                "spec": spec | {"holderIdentity": "" if name in self.silent else name},
            }
            for name in (*self.nodes, "gpupool-scheduler")
        ]

    def hosts(self):
        status = {"allocatable": {"cpu": "64", "memory": "512Gi", "pods": "1000"}}
        return [{"metadata": node["metadata"], "status": status} for node in self.nodes.values()]

    def agents(self):
        return [
            {"metadata": {"uid": f"agent-{name}"}, "spec": {"nodeName": name}, "status": {"podIP": name}}
            for name in self.nodes
        ]

    def fill(self, nodes, cards, tenants):
        """About `tenants` on each card, with some of every trouble."""
        chance = self._random.random
        for number in range(nodes):
            name, (model, memory_mib) = f"gpu-{number:04}", MODELS[number * len(MODELS) // nodes]
            self.add_node(name, cards, model, memory_mib)
            load = chance()
            for index in range(cards):
                if (draw := chance()) < 0.003:
                    self.break_card(name, index)
                elif draw < 0.01:
                    self.add_outsider(name, index, "docker-container", "jupyter", (memory_mib // 3, 30))
                elif draw > 0.07:
                    count = 1 if draw < 0.2 else round(tenants * (0.8 + 0.83 * chance()))
                    self._fill_card(name, index, memory_mib, count, load)
            if number % 200 == 150:
                self.silent.add(name)
            if number % 20 == 0:
                too_large = {"namespace": "research", "owner": ("Job", "finetune"), "memory_mib": 200_000}
                self.add_pending(f"finetune-{number}", **too_large)
        return self

    def _fill_card(self, node, index, memory_mib, count, load):
        pick, chance = self._random.choice, self._random.random
        for _ in range(count):
            part = 1 if count == 1 else (0.6 + 0.4 * chance()) / count
            granted = (int(memory_mib * part), max(1, int(100 * part)))
            used = (int(granted[0] * chance()), round(granted[1] * min(1, 2 * load * chance()), 1))
            job = f"{pick(JOBS)}-{self._random.randrange(100)}"
            name, owner = f"{job}-{self._uid()[:8]}", ("Deployment", job)
            self.add_tenant(
                name, node, index, granted, used, namespace=pick(TEAMS), owner=owner, whole=count == 1
            )

    def _add_pod(self, name, namespace, owner, memory_mib):
        request = Request(containers=(ContainerRequest(container="main", gpus=1, memory_mib=memory_mib),))
        metadata = {
            "name": name,
            "namespace": namespace,
            "uid": self._uid(),
            "creationTimestamp": (datetime.now(UTC) - timedelta(minutes=17)).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "annotations": {names.REQUEST_ANNOTATION: stored.encode(request)},
        }
        if owner:
            kind, owner_name = ("ReplicaSet", f"{owner[1]}-7d9c") if owner[0] == "Deployment" else owner
            metadata["labels"] = {"pod-template-hash": "7d9c"}
            metadata["ownerReferences"] = [
                {
                    "apiVersion": "apps/v1",
                    "kind": kind,
                    "name": owner_name,
                    "uid": owner_name,
                    "controller": True,
                }
            ]
        limits = {names.SHARE_RESOURCE: "1", "gpupool.io/memory": f"{memory_mib}Mi"}
        spec = {"schedulerName": "gpupool", "containers": [{"name": "main", "resources": {"limits": limits}}]}
        self.pods[metadata["uid"]] = {"metadata": metadata, "spec": spec, "status": {}}
        return self.pods[metadata["uid"]]

    def _uid(self):
        return str(uuid.UUID(int=self._random.getrandbits(128)))


def _use(card, used):
    card["memory_used_mib"] += used[0]
    card["compute_used_percent"] += used[1]
    return {"memory_used_mib": used[0], "compute_used_percent": used[1]}


def four_cards():
    pool = SimulatedPool()
    pool.add_node("node1")
    pool.add_node("node2", model="NVIDIA A10", memory_mib=24000)
    web = ("Deployment", "web")
    pool.add_tenant("web-7d9c-bcdfg", "node1", 0, (4096, 30), (1024, 25), owner=web)
    pool.add_tenant("notebook", "node1", 0, (8000, None), (6000, 10), namespace="research")
    pool.add_tenant("web-7d9c-hjklm", "node2", 0, (4096, 30), (2048, 0), owner=web)
    pool.add_tenant("train-xw2z4", "node2", 1, (24000, 100), (20000, 90), owner=("Job", "train"), whole=True)
    pool.add_outsider("node2", 0, "docker-container", "jupyter", (6000, 0))
    pool.add_pending("web-7d9c-npqrs", owner=web)
    return pool


def teams():
    """A card on which four elastic tenants take turns, a cordoned one, a free one, and quotas."""
    pool = SimulatedPool()
    pool.add_node("node1", cards=3)
    pool.add_tenant("api", "node1", 0, (4000, 30), (3000, 20), namespace="serving")
    for name, granted, used, standing in (
        ("ada", (8000, 50), (6000, 40), {"state": "active"}),
        ("bo", (6000, 50), (0, 0), {"state": "parked"}),
        (
            "cy",
            (8000, 40),
            (0, 0),
            {"state": "waiting", "note": "waits for 7.8 GiB on its card, and is next"},
        ),
        ("di", (2000, None), (0, 0), {"state": "idle"}),
    ):
        pool.add_tenant(name, "node1", 0, granted, used, namespace="research", **standing)
    pool.cordon("node1", 1)
    pool.add_pending("big", namespace="research")
    status = {
        "used": {"cards": 1.53, "memory": "24000Mi", "compute": 153},
        "borrowed": {"cards": 0.53, "memory": "0Mi", "compute": 0},
        "pendingPods": 1,
    }
    pool.add_quota("research", "gpus", status, guarantee={"cards": 1}, ceiling={"cards": 2, "memory": "32Gi"})
    pool.add_quota("newcomers", "t4", model="T4", guarantee={"memory": "8Gi"})
    return pool
