"""A Prometheus that is guarded, and options that are wrong."""

import ssl
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from yarl import URL

from gpupool.controller.admission.authority import new_authority, new_serving_pair
from gpupool.history.locate import proxy_path
from gpupool.kube.client import ApiError
from tests.history.running import run


class Guard(BaseHTTPRequestHandler):
    """A proxy's sign-in, which Prometheus itself does not have. It knows of no series."""

    def do_GET(self):
        admitted = (self.headers["Authorization"], self.headers["X-Scope-OrgID"]) == ("Bearer s3cret", "a")
        self.send_response(200 if admitted else 401)
        self.end_headers()
        page = self.path.startswith("/grafana")
        self.wfile.write(b"<html>" if page else b'{"data": {"result": []}}' if admitted else b"who?\x1b[2J")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("guarded"), datetime.now(UTC)
    authority = new_authority(now)
    pair = new_serving_pair(authority, "localhost", now)
    (folder / "pair").write_bytes(pair.certificate_pem + pair.key_pem)
    # As Notepad saves them.
    for name, content in (("ca", authority.certificate_pem), ("token", b"s3cret\n")):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "pair")
    with HTTPServer(("127.0.0.1", 0), Guard) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://localhost:{server.server_port}", folder
        server.shutdown()


def test_each_missing_credential_is_named_until_all_are_there(guarded):
    url, folder = guarded
    trusting = ("--ca-file", folder / "ca", "--header=X-Scope-OrgID=a")
    token = {"GPUPOOL_PROMETHEUS_TOKEN": "s3cret"}
    assert "--ca-file" in run(url).stderr
    assert (
        r"401: who?\x1b[2J. Check the password in its address, or pass a token" in run(url, *trusting).stderr
    )
    assert "has no series" in run(url, *trusting, "--token-file", folder / "token").stderr
    assert "has no series" in run(url, *trusting, env=token).stderr
    assert "did not answer as Prometheus does" in run(f"{url}/grafana", *trusting, env=token).stderr
    assert "holds no certificate" in run(url, "--ca-file", folder / "token").stderr
    assert "must hold the token alone" in run(url, "--token-file", folder / "ca").stderr


@pytest.mark.parametrize(
    "option",
    [
        *("--since=7", "--since=0d", "--since=-1d", "--since=9999w", "--since=1mo"),
        *("--until=yesterday", "--until=2999-01-01", "--until=0001-01-01"),
        *("--prometheus=prometheus:9090", "--label=a b=c", "--header=a=b\nc", "--min-hours=0"),
    ],
)
def test_a_wrong_option_is_named(guarded, option):
    result = run(guarded[0], option)
    assert result.exit_code == 2
    assert f"Invalid value for '{option.partition('=')[0]}'" in result.stderr


class OneService:
    async def get(self, path, _kind):
        if path != "/api/v1/namespaces/monitoring/services/prom":
            raise ApiError(404, "not found")


@pytest.mark.parametrize(
    ("address", "service"),
    [
        ("http://prom.monitoring:9090", "http:prom:9090/proxy/"),
        ("http://prom", "http:prom:80/proxy/"),
        ("https://other.monitoring.svc.cluster.local/prefix", "https:other:443/proxy/prefix"),
        ("http://prom.lan:9090", None),
        ("https://prom.monitoring.example", None),
    ],
)
async def test_only_a_services_address_goes_through_the_api_server(monkeypatch, address, service):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    expected = service and f"/api/v1/namespaces/monitoring/services/{service}"
    assert await proxy_path(OneService(), URL(address), "monitoring") == expected
