import hashlib
import http.client
import json
import os
import subprocess
import sys
import tarfile
import threading

import pytest

from gpupool.sandbox.images.distributions import copy_distributions, dependency_closure, installed
from gpupool.sandbox.images.layers import build_layer, write_program
from gpupool.sandbox.images.registry import Registry
from gpupool.sandbox.images.store import Image, ImageStore


def test_the_same_files_give_the_same_layer_which_any_user_can_read(tmp_path):
    def fill(root, time):
        write_program(root / "bin/program", "text")
        (root / "bin").chmod(0o700)
        os.utime(root / "bin/program", (time, time))

    first, second = (build_layer(lambda root, time=time: fill(root, time), tmp_path) for time in (1, 2))

    assert first == second
    with tarfile.open(first.path) as tar:
        assert {member.name: member.mode for member in tar} == {"bin": 0o755, "bin/program": 0o755}


def test_the_closure_has_indirect_dependencies_and_no_extras():
    names = {distribution.name for distribution in dependency_closure("gpupool")}
    assert {"aiohttp", "multidict", "cffi"} <= names
    assert not names & {"gpupool", "pytest", "py-rattler", "ziglang"}


def test_copied_distributions_import_on_their_own(tmp_path):
    copy_distributions([installed("aiohttp"), *dependency_closure("aiohttp")], tmp_path)
    script = "import aiohttp; print(aiohttp.__file__)"
    found = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path, text=True)
    assert found.startswith(str(tmp_path))


@pytest.fixture
def pull(tmp_path):
    layer = build_layer(lambda root: write_program(root / "program", "text"), tmp_path)
    ImageStore(tmp_path / "store").publish(
        "gpupool.local/team/app:latest", Image([layer], command=["/program"])
    )

    with Registry(tmp_path / "store", "127.0.0.1", 0) as registry:

        def get(path):
            connection = http.client.HTTPConnection(*registry.server_address)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status, response.read()

        threading.Thread(target=registry.serve_forever, args=[0.01]).start()
        yield get
        registry.shutdown()


def test_a_published_image_can_be_pulled(pull):
    status, content = pull("/v2/team/app/manifests/latest?ns=gpupool.local")
    assert status == 200
    manifest = json.loads(content)
    for blob in (manifest["config"], *manifest["layers"]):
        _, content = pull(f"/v2/team/app/blobs/{blob['digest']}")
        assert (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content)) == (
            blob["digest"],
            blob["size"],
        )


@pytest.mark.parametrize(
    "path",
    [
        "/v2/team/app/manifests/v2?ns=gpupool.local",
        "/v2/team/app/manifests/latest?ns=other.test",
        f"/v2/team/app/blobs/sha256:{'0' * 64}",
        "/v2/team/app/blobs/..",
        f"/v2/{'a' * 300}/manifests/latest",
    ],
)
def test_anything_else_is_not_found(pull, path):
    assert pull(path)[0] == 404
