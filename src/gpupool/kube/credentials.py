"""Where the API server is and how to prove who we are."""

import base64
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote

from gpupool.errors import GpupoolError
from gpupool.kube.kubeconfig import Section, kubeconfig_files, read_context, search_path, unusable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# The kubelet replaces the token minutes before it expires.
TOKEN_READ_S = 10
_LOGINS = {"exec", "auth-provider", "username"}


class NoClusterError(GpupoolError):
    """Neither a kubeconfig nor a service account names a cluster."""


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    # Called for each request, because tokens expire.
    authorization: Callable[[], Awaitable[str | None]]
    tls_server_name: str | None = None
    proxy: str | None = None
    # Headers that name another user to act as.
    impersonation: tuple[tuple[str, str], ...] = ()


def in_cluster() -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or not (SERVICE_ACCOUNT / "token").exists():
        raise NoClusterError(
            "this command runs in a pod with a service account; install it with the Helm chart"
        )

    @lru_cache(maxsize=1)
    def header(_period: int) -> str:
        return f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}"

    async def authorization() -> str:
        return header(int(time.monotonic() / TOKEN_READ_S))

    tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    return Credentials(https_address(host, port), _accept_older_authorities(tls), authorization)


async def from_kubeconfig(path: str | None = None, context: str | None = None) -> Credentials:
    """In kubectl's order: the flag, KUBECONFIG, ~/.kube/config, the pod's service account."""
    if not (files := kubeconfig_files(path)):
        if path is None and SERVICE_ACCOUNT.exists():  # noqa: ASYNC240
            return in_cluster()
        raise NoClusterError(
            f"no kubeconfig at {search_path(path)}. Pass --kubeconfig, or try `gpupool demo`."
        )
    chosen = read_context(files, context)
    cluster, user = chosen.cluster, chosen.user
    try:
        tls = _trusting(cluster)
        header = await _log_in(user, tls) if user.keys() & _LOGINS else _identify(user, tls)
        impersonation = tuple(_impersonation(user))
    except Exception as error:  # the library lets type and plugin errors through as they are
        raise unusable(files, error) from error

    async def authorization() -> str | None:
        return header

    server = str(cluster["server"]).rstrip("/")
    server_name, proxy = cluster.get("tls-server-name"), cluster.get("proxy-url")
    return Credentials(server, tls, authorization, server_name, proxy, impersonation)


def _impersonation(user: Section) -> Iterator[tuple[str, str]]:
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if key in user:
            yield header, str(user[key])
    yield from (("Impersonate-Group", str(group)) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _trusting(cluster: Section) -> ssl.SSLContext:
    authority = _material(cluster, "certificate-authority")
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") if authority else None)
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return _accept_older_authorities(tls)


def _identify(user: Section, tls: ssl.SSLContext) -> str | None:
    """Gives `tls` the user's certificate, and returns the Authorization header."""
    if certificate := _material(user, "client-certificate"):
        # OpenSSL reads a key only from a file.
        with NamedTemporaryFile() as chain:
            chain.write(certificate + b"\n" + _material(user, "client-key"))
            chain.flush()
            tls.load_cert_chain(chain.name)
    token = user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text())
    return f"Bearer {token.strip()}" if token else None


async def _log_in(user: Section, tls: ssl.SSLContext) -> str | None:
    """Like `_identify`, by a plugin or a provider."""
    # About a second to import, so only those who need it do.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    found = Configuration()
    config = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        # Never called. The library reads a user's certificate only for such an address.
        "clusters": [{"name": "only", "cluster": {"server": "https://"}}],
        "users": [{"name": "only", "user": user}],
    }
    await load_kube_config_from_dict(config, "only", found)
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    settings = await found.auth_settings()
    return str(settings["BearerToken"]["value"]) if "BearerToken" in settings else None


def _material(section: Section, key: str) -> bytes:
    """What a kubeconfig holds, or names the file of."""
    if inline := section.get(f"{key}-data"):
        return base64.b64decode(inline)
    return Path(section[key]).read_bytes() if key in section else b""


def https_address(host: str, port: str | int) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _accept_older_authorities(tls: ssl.SSLContext) -> ssl.SSLContext:
    # Python 3.13 demands extensions that the authorities of many long-lived clusters lack; kubectl does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls
