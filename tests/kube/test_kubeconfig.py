"""Kubeconfigs, against a server that demands TLS and says who it saw."""

import base64
import json
import os
import ssl
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from gpupool.controller.admission.authority import KeyPair, new_authority, new_serving_pair
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.contexts import default_namespace
from gpupool.kube.credentials import from_kubeconfig

AUTHORITY = new_authority(datetime.now(UTC))
SERVING = new_serving_pair(AUTHORITY, "api.test", datetime.now(UTC))


def self_signed(pair):
    """With no extension to restrict its use."""
    own = pair.certificate
    builder = x509.CertificateBuilder(
        own.subject, own.subject, own.public_key(), 1, own.not_valid_before_utc, own.not_valid_after_utc
    )
    return KeyPair(builder.sign(pair.key, hashes.SHA256()), pair.key)


USER = self_signed(new_serving_pair(AUTHORITY, "user", datetime.now(UTC)))
CERTIFICATE = {"clientCertificateData": USER.certificate_pem, "clientKeyData": USER.key_pem}


def inline(pem):
    return base64.b64encode(pem).decode()


def plugin(status):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return {"exec": {"apiVersion": version, "command": "printf", "args": ["%s", answer]}}


def write(path, cluster, user=None, name="a"):
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"in-{name}"}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(config))
    return str(path)


@pytest.fixture
async def cluster(tmp_path):
    async def who(request):
        certified = bool(request.transport.get_extra_info("peercert"))
        acting_as = [value for name, value in request.headers.items() if name.startswith("Impersonate-")]
        return web.json_response([request.headers.get("Authorization"), certified, *acting_as])

    (tmp_path / "serving.pem").write_bytes(SERVING.certificate_pem + SERVING.key_pem)
    (tmp_path / "ca.crt").write_bytes(AUTHORITY.certificate_pem)
    (tmp_path / "user.crt").write_bytes(USER.certificate_pem)
    (tmp_path / "user.key").write_bytes(USER.key_pem)
    (tmp_path / "token").write_text("filed\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "serving.pem")
    tls.load_verify_locations(tmp_path / "user.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL
    app = web.Application()
    app.router.add_get("/who", who)
    await (server := TestServer(app)).start_server(ssl=tls)
    yield {"server": str(server.make_url("/")), "tls-server-name": "api.test"}
    await server.close()


async def seen_as(path):
    async with ApiClient(await from_kubeconfig(path)) as api:
        return await api.get("/who", list)


@pytest.mark.parametrize(
    ("user", "seen"),
    [
        (None, [None, False]),
        ({"token": "plain"}, ["Bearer plain", False]),
        ({"token": "t", "as": "lead", "as-groups": ["a", "b"]}, ["Bearer t", False, "lead", "a", "b"]),
        ({"tokenFile": "token"}, ["Bearer filed", False]),
        ({"client-certificate": "user.crt", "client-key-data": inline(USER.key_pem)}, [None, True]),
        (
            {"client-certificate-data": inline(USER.certificate_pem), "client-key": "user.key"},
            [None, True],
        ),
        ({"username": "u", "password": "p"}, ["Basic dTpw", False]),
        (plugin({"token": "issued"}), ["Bearer issued", False]),
        (plugin({key: pem.decode() for key, pem in CERTIFICATE.items()}), [None, True]),
    ],
)
async def test_each_way_to_say_who_one_is(tmp_path, cluster, user, seen):
    assert (
        await seen_as(write(tmp_path / "config", cluster | {"certificate-authority": "ca.crt"}, user)) == seen
    )


async def test_the_server_is_verified_unless_the_file_says_not_to(tmp_path, cluster):
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        await seen_as(write(tmp_path / "config", cluster | {"insecure-skip-tls-verify": False}))
    assert await seen_as(write(tmp_path / "config", cluster | {"insecure-skip-tls-verify": True}))


async def test_of_several_files_the_first_chooses_the_context_as_for_kubectl(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [write(tmp_path / name, {"server": f"https://{name}.test"}, name=name) for name in "ab"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "empty"), "", *files]))
    assert ((await from_kubeconfig()).server, default_namespace(None, None)) == ("https://a.test", "in-a")
    assert (await from_kubeconfig(context="b")).server == "https://b.test"
    with pytest.raises(GpupoolError, match=r"no context 'c'\. Pass --context with one of 'a', 'b'"):
        await from_kubeconfig(context="c")


@pytest.mark.parametrize("text", ["token: s3cret: x", "- s3cret", "contexts: [s3cret]", "s3cret: \x00"])
async def test_a_broken_file_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(GpupoolError, match="cannot use the kubeconfig") as caught:
        await from_kubeconfig(str(tmp_path / "config"))
    assert "s3cret" not in str(caught.value)


def test_a_token_does_without_the_slow_library(tmp_path):
    path = write(tmp_path / "config", {"server": "https://a.test"}, {"token": "plain"})
    program = f"""
import asyncio, sys
from gpupool.kube import contexts, credentials
asyncio.run(credentials.from_kubeconfig({path!r})), contexts.default_namespace({path!r}, None)
sys.exit("kubernetes_asyncio" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
