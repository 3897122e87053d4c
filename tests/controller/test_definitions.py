import json

import pytest

from gpupool.controller import definitions
from gpupool.kube.client import ApiError


def definition(revision, schema):
    annotations = {} if revision is None else {definitions.REVISION_ANNOTATION: revision}
    return {"metadata": {"name": "gpunodes.gpupool.io", "annotations": annotations}, "spec": schema}


class Api:
    def __init__(self, installed):
        self.installed, self.failures = installed, [ApiError(403, "not yet allowed")]

    async def get(self, _path, _kind):
        if self.failures:
            raise self.failures.pop()
        return self.installed | {"metadata": self.installed["metadata"] | {"resourceVersion": "7"}}

    async def patch(self, _path, body):
        assert body["metadata"]["resourceVersion"] == "7"
        self.installed = body


@pytest.mark.parametrize(("revision", "schema"), [(None, "ours"), ("1", "ours"), ("2", "its"), ("10", "its")])
async def test_only_an_older_definition_is_replaced(tmp_path, monkeypatch, revision, schema):
    monkeypatch.setattr(definitions, "RETRY_S", 0)
    api, shipped = Api(definition(revision, "its")), tmp_path / "gpunodes.json"
    shipped.write_text(json.dumps(definition("2", "ours")))
    await definitions.update_definition(api, shipped)
    assert api.installed["spec"] == schema
