import shutil

import pytest
from msgspec.structs import replace

from gpupool import assets
from gpupool.agent.containers.shims import Shims
from gpupool.agent.containers.tenants import RECORD, Tenant, TenantStore
from gpupool.model.grant import CardShare, ContainerGrant

SHARE = ContainerGrant(container="main", cards=(CardShare(uuid="GPU-a", memory_mib=1024),))
TENANT = Tenant(uid="old", namespace="team", pod="old", grant=SHARE)


@pytest.fixture
def upgrade(tmp_path):
    """Starts the agent of another release."""

    def start():
        changed = shutil.copytree(assets.native_dir("shim"), tmp_path / "build", dirs_exist_ok=True)
        (changed / "libgpupool.so").write_bytes(b"the next release's")
        tenants = TenantStore(tmp_path)
        return Shims(tmp_path, tenants, changed), tenants

    return start


@pytest.fixture
def first(tmp_path):
    return Shims(tmp_path, TenantStore(tmp_path)).choose(TENANT.key)[0]


def test_a_container_keeps_its_shim_which_goes_when_the_container_does(tmp_path, first, upgrade):
    TenantStore(tmp_path).add(replace(TENANT, shim=first.name))
    TenantStore(tmp_path).add(replace(TENANT, uid="whole", grant=replace(SHARE, whole=True)))
    (first.parent / ".partial-x").mkdir()
    shims, tenants = upgrade()
    second, name = shims.choose(("new", "main"))
    shims.clear_unused()
    assert set(first.parent.iterdir()) == {first, second}
    assert (shims.choose(TENANT.key), name) == ((first, first.name), second.name)

    tenants.remove("old")
    shims.clear_unused()
    assert list(first.parent.iterdir()) == [second]


@pytest.mark.parametrize("record", [None, '{"version": 2}'], ids=["of the first release", "of a later one"])
def test_a_record_that_names_no_shim_keeps_them_all(tmp_path, first, upgrade, record):
    TenantStore(tmp_path).add(TENANT)
    if record:
        (tmp_path / "tenants/old/main" / RECORD).write_text(record)
    shims, tenants = upgrade()
    shims.clear_unused()
    assert first.is_dir()
    assert record or shims.choose(TENANT.key)[1] == ""
    tenants.remove("old")
    shims.clear_unused()
    assert not first.exists()
