from types import SimpleNamespace

from gpupool.agent.accounting.occupancy import Occupancy
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.containers.tenants import TenantStore
from gpupool.model.grant import ContainerGrant
from tests.agent.nodes import UID, add_process, in_container, tenant


async def test_a_force_deleted_pod_keeps_its_limits_file_until_its_processes_have_ended(tmp_path):
    """Parked, or not yet on its card, so that the driver does not list it."""

    async def no_pods():
        return []

    tenants, proc = TenantStore(tmp_path), tmp_path / "proc"
    tenants.add(tenant(ContainerGrant(container="main", cards=())))
    occupancy = Occupancy(NodePods(None, "a"), SimpleNamespace(pods=no_pods), None, tenants, None, tmp_path)
    add_process(proc, 7, in_container("main"))
    await occupancy.remove_old_files(proc)
    assert tenants.uids() == {UID}
    add_process(proc, 7, "/system.slice/cron.service")
    await occupancy.remove_old_files(proc)
    assert not tenants.uids()
