from types import SimpleNamespace

from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.enforcer import Enforcer
from gpupool.agent.settings import AgentSettings
from gpupool.model.request import Role
from tests.agent.nodes import UID, local_pod, tenant
from tests.support.builders import container_grant

CARD = "GPU-00000000-0000-0000-0000-000000000000"


def test_a_pods_peak_follows_the_order_in_which_its_containers_start(tmp_path):
    """By name, `setup` would come after `main`, and seem to run beside it."""
    store = TenantStore(tmp_path)
    store.add(tenant(container_grant(CARD, 1000, 40)))
    store.add(tenant(container_grant(CARD, 3000, 50, name="setup", role=Role.INIT)))
    enforcer = Enforcer(AgentSettings(), None, store, {UID: local_pod(init=["setup"])})
    enforcer.follow_tenants(SimpleNamespace(driver_version="550.1", library_dirs=("/lib",)), {}, {})
    assert (enforcer.booked[CARD].memory_mib, enforcer.booked[CARD].compute_percent) == (3000, 50)
