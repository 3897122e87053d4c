"""The API server, asked from this process. Polling with kubectl would slow down what it waits for."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import msgspec

from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import Credentials, https_address
from gpupool.overview.cluster import read_report
from gpupool.sandbox.cluster.api import Api
from gpupool.sandbox.cluster.network import API_PORT, CONTROL_ADDRESS, open_network
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.isolation.syscalls import join_namespace
from gpupool.sandbox.state import CONTROL

# Owners come before what they own, so that nothing is made again.
WORKLOADS = (
    ("/apis/apps/v1", "deployments"),
    ("/apis/apps/v1", "replicasets"),
    ("/apis/apps/v1", "statefulsets"),
    ("/apis/batch/v1", "jobs"),
    ("/apis/policy/v1", "poddisruptionbudgets"),
    ("/api/v1", "pods"),
)
PROMPTLY = {"propagationPolicy": "Background", "gracePeriodSeconds": 1}


class ClusterApi(Api):
    def __init__(self, sandbox):
        super().__init__(Machine(sandbox.state, CONTROL))

    def items(self, kind, namespace, **selectors):
        return self.get(f"/api/v1/namespaces/{namespace}/{kind}?{urlencode(selectors)}")["items"]

    def create_namespace(self, name):
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def empty(self, namespace):
        """Deletes its workloads, and its objects of every custom kind, such as quotas and pod groups."""
        for group, kind in (*WORKLOADS, *self._custom_kinds()):
            self.request("DELETE", f"{group}/namespaces/{namespace}/{kind}", PROMPTLY)

    def report(self):
        """What `gpupool status -o json` prints."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(join_namespace, open_network(self._control)).result()
            return json.loads(msgspec.json.encode(thread.submit(asyncio.run, self._read_report()).result()))

    async def _read_report(self):
        async def no_token():
            return None

        server = https_address(CONTROL_ADDRESS, API_PORT)
        async with ApiClient(Credentials(server, self._tls, no_token)) as client:
            return await read_report(client)

    def _custom_kinds(self):
        for definition in self.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")["items"]:
            spec, status = definition["spec"], definition["status"]
            if spec["scope"] == "Namespaced" and "deletionTimestamp" not in definition["metadata"]:
                yield f"/apis/{spec['group']}/{status['storedVersions'][-1]}", spec["names"]["plural"]
