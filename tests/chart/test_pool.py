"""The chart's `pool` values, and how they reach the GpuPool."""

import json

import msgspec
import pytest
import yaml

from gpupool import assets
from gpupool.bringup.acting.chart_spec import new_pool, pool_patch
from gpupool.bringup.state.objects import Pool
from gpupool.bringup.state.snapshot import Site
from gpupool.model.pool import PoolSpec
from tests.chart.test_chart import helm_template, render


def test_the_charts_defaults_are_the_codes_and_the_agent_is_the_charts():
    rendered = render("imagePullSecrets[0].name=pull", "migration.mode=takeover")
    files = rendered["ConfigMap", "gpupool-pool"]["data"]
    assert msgspec.json.decode(files["spec.json"], type=PoolSpec) == PoolSpec()
    site = msgspec.json.decode(files["site.json"], type=Site)
    assert (site.image_pull_secrets, site.migration) == (("pull",), "takeover")
    assert json.loads(files["agent.json"])["spec"] == rendered["DaemonSet", "gpupool-agent"]["spec"]


def test_the_schema_and_the_code_have_the_same_fields():
    def compare(kind, schema):
        fields = {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
        assert fields.keys() == schema["properties"].keys()
        for name, inner in fields.items():
            if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                compare(inner, schema["properties"][name])

    compare(PoolSpec, yaml.safe_load((assets.chart_dir() / "files/pool-schema.yaml").read_text()))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("pool.driver.version=570", "pool.driver.version must be of type string"),
        ("pool.driver.verison=x", "pool.driver.verison is not a field"),
        ("pool.driver.usePrecompiled=true", "pool.driver.version must be a driver branch"),
        ("pool.driver.env[0].value=x", "pool.driver.env[0].name is required"),
        ("pool.upgrade.maxUnavailable=0%", "pool.upgrade.maxUnavailable must match"),
        ("pool.upgrade.maxParallel=-1", "pool.upgrade.maxParallel must be at least 0"),
        ("pool.mig.strategy=both", "pool.mig.strategy must be one of"),
        ("pool.daemonsets.tolerations[0].value=x", "pool.daemonsets.tolerations"),
    ],
)
def test_helm_refuses_what_the_api_server_would(setting, said):
    assert said in helm_template(setting).stderr


def test_only_changed_values_overwrite_a_users_edits():
    values = {"driver": {"version": "1", "args": ["a"]}, "mig": {"strategy": "single"}}
    edited = new_pool(values) | {"spec": {"driver": {"version": "2"}, "mig": {"strategy": "mixed", "own": 1}}}
    pool = msgspec.convert(edited, Pool)
    assert pool_patch(pool, values) is None
    later = {"driver": {"version": "1", "image": "other"}}
    assert pool_patch(pool, later)["spec"] == {
        "driver": {"image": "other", "args": None},
        "mig": {"strategy": None},
    }


def test_a_pool_that_a_user_made_first_keeps_its_settings():
    pool = Pool(spec={"driver": {"version": "2"}})
    values = {"driver": {"version": "1", "image": "driver"}, "mig": {"strategy": "none"}}
    assert pool_patch(pool, values)["spec"] == {"driver": {"image": "driver"}, "mig": {"strategy": "none"}}
