"""Which nodes `sandbox up` waits for."""

from types import SimpleNamespace

import pytest

from gpupool.model.migration import OWN_STACK, STACK_LABEL, Migration
from gpupool.sandbox.cluster.release import _check_brought_up
from gpupool.sandbox.cluster.waiting import NotYetError


def check(migration, labels):
    api = SimpleNamespace(get=lambda path: {"metadata": {"labels": labels}})
    _check_brought_up(api, SimpleNamespace(name="node1", gpus="1xT4"), migration)


def test_it_waits_only_for_nodes_that_gpupool_brings_up():
    check(Migration.OBSERVE, {})
    check(Migration.TAKEOVER, {})
    for own in ((Migration.NONE, {}), (Migration.TAKEOVER, {STACK_LABEL: OWN_STACK})):
        with pytest.raises(NotYetError, match="node1 is at the stage Discovery"):
            check(*own)
