import asyncio

import pytest

from gpupool.agent.containers.kubelet import KubeletView
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.device_plugin import allocator as allocating
from gpupool.agent.device_plugin.allocator import Allocator
from gpupool.agent.devices.access import running_containers
from gpupool.agent.devices.delivery import Edits
from gpupool.dialects import DialectSettings
from gpupool.errors import GpupoolError
from gpupool.model.grant import Grant
from gpupool.model.names import SHARE_RESOURCE
from tests.agent.nodes import local_pod
from tests.support.builders import grant, pod

REMOTE = Grant(node="here", containers=(), legs=(grant("there-0", 1024),))


class ForgetfulKubelet:
    """Lists no devices, as the kubelet does of init containers."""

    def __init__(self, *pods):
        self.pods = list(pods)

    async def view(self):
        return KubeletView(list(self.pods), {("team", each.metadata.name): {} for each in self.pods})


def test_a_remote_tenant_gets_nothing_and_is_not_mistaken_for_the_next_pod(tmp_path):
    kubelet = ForgetfulKubelet(pod("far", granted=REMOTE, init=["main"], containers=[]))
    tenants = TenantStore(tmp_path)
    allocator = Allocator(None, kubelet, None, tenants, None, None, None, DialectSettings())

    edits = asyncio.run(allocator.allocate(SHARE_RESOURCE, ["slot-0"]))
    assert edits == Edits(variables={"NVIDIA_VISIBLE_DEVICES": "void"})
    assert not tenants.uids()

    kubelet.pods.append(pod("next"))
    allocator.kubelet_connected()
    with pytest.raises(GpupoolError, match=r"team/next .* NoGrant"):
        asyncio.run(allocator.allocate(SHARE_RESOURCE, ["slot-1"]))


def test_a_remote_tenant_has_no_device_nodes_to_lose():
    containers = [{"name": "main", "resources": {"limits": {SHARE_RESOURCE: "1"}}}]
    assert list(running_containers([local_pod(containers)], [], {}))
    assert not list(running_containers([local_pod(containers, granted=REMOTE)], [], {}))


class ApiThatKnowsOfARejection:
    async def get(self, path, _kind):
        name = path.rpartition("/")[2]
        return pod(name, status={"phase": "Failed"} if name == "rejected" else None)


async def test_the_kubelet_is_steered_to_the_granted_card_though_it_still_lists_a_rejected_pod(tmp_path):
    """Otherwise its books name another card. Once the granted one breaks, it fails each pod for the other."""
    pods = pod("rejected", granted=grant("here-0", 1024)), pod("next", granted=grant("here-1", 1024))
    kubelet, tenants = ForgetfulKubelet(*pods), TenantStore(tmp_path)
    allocator = Allocator(
        ApiThatKnowsOfARejection(), kubelet, None, tenants, None, None, None, DialectSettings()
    )
    assert await allocator.preferred(SHARE_RESOURCE, 1, ["here-0", "here-1"], []) == ["here-1"]


async def test_between_two_pods_that_could_be_asking_it_refuses_and_does_not_guess(tmp_path, monkeypatch):
    monkeypatch.setattr(allocating, "IDENTIFY_S", 0)
    kubelet, tenants = ForgetfulKubelet(pod("one", granted=REMOTE), pod("two")), TenantStore(tmp_path)
    allocator = Allocator(
        ApiThatKnowsOfARejection(), kubelet, None, tenants, None, None, None, DialectSettings()
    )
    with pytest.raises(GpupoolError, match=r"UnknownPod: .* team/one .* or team/two"):
        await allocator.allocate(SHARE_RESOURCE, ["slot-0"])
