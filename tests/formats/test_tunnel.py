"""A tenant keeps its sidecar, and a server pod that is made anew after an upgrade must answer to it."""

import pytest
import yaml

from gpupool.remote.containers import certificate_in
from gpupool.remote.names import SERVER_PORT
from gpupool.tunnel.proxy import ENGINE, WATCH, tls_name
from tests.formats.kept import RELEASES


# The first release has no remote cards.
@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_server_is_found_at_the_same_port_and_by_the_same_names(release):
    sample = yaml.safe_load((release / "tunnel.yaml").read_text())
    certificate = certificate_in(sample["termination_message"])
    assert sample["port"] == SERVER_PORT
    assert sample["server_names"] == {each: tls_name(each, certificate) for each in (ENGINE, WATCH)}
