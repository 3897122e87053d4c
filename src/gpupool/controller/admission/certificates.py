"""Keeps the webhook trusted.

Replicas share one authority through a Secret, and each signs its own serving certificate in memory.
A new authority is published beside the old one before anything that it signed is served.
"""

import asyncio
import logging
import ssl
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from gpupool.controller.admission.authority import KeyPair, new_authority, new_serving_pair
from gpupool.kube.client import STRATEGIC_PATCH, ApiClient, ApiError
from gpupool.kube.objects import Object, Part

log = logging.getLogger(__name__)
# Also how soon a caBundle comes back after a tool such as `helm upgrade --force` has wiped it.
CHECK_S = 10
RETRY_S = 1
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations/{}"


class WebhookNames(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    service: str = "gpupool-webhook"
    secret: str = "gpupool-webhook"
    configuration: str = "zz-gpupool"


class _Secret(Object, frozen=True):
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class _ClientConfig(Part, frozen=True):
    ca_bundle: bytes = b""


class _Webhook(Part, frozen=True):
    name: str
    client_config: _ClientConfig


class _Configuration(Object, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class Certificates:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        names: WebhookNames,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._api, self._names, self._clock = api, names, clock
        self._secret_path = f"/api/v1/namespaces/{namespace}/secrets/{names.secret}"
        self._dns_name = f"{names.service}.{namespace}.svc"
        self._serving: KeyPair | None = None
        self._signed_by = b""
        self._last_bundle = b""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def is_ready(self) -> bool:
        return self._serving is not None

    async def run(self) -> None:
        while True:
            try:
                await self.renew()
            except ApiError as error:
                log.warning("renewing the webhook's certificate: %s", error)
                await asyncio.sleep(RETRY_S)
            else:
                await asyncio.sleep(CHECK_S)

    async def renew(self) -> None:
        authority, bundle = await self._shared_authority()
        for kind in ("mutating", "validating"):
            await self._publish(CONFIGURATIONS.format(kind, self._names.configuration), bundle)
        # The API server needs a moment to load a new bundle, so a certificate that still works stays a round.
        settled, self._last_bundle = bundle == self._last_bundle, bundle
        if (
            self._serving is None
            or self._signed_by not in bundle
            or (
                settled
                and (self._signed_by != authority.certificate_pem or self._serving.is_due(self._clock()))
            )
        ):
            self._serve(new_serving_pair(authority, self._dns_name, self._clock()))
            self._signed_by = authority.certificate_pem

    async def _shared_authority(self) -> tuple[KeyPair, bytes]:
        secret = await self._api.get(self._secret_path, _Secret)
        try:
            current = KeyPair.from_pem(secret.data["ca.crt"], secret.data["ca.key"])
        except (KeyError, ValueError, TypeError):
            current = None
        if current and not current.is_due(self._clock()):
            return current, secret.data["ca.crt"]
        authority = new_authority(self._clock())
        bundle = authority.certificate_pem + (current.certificate_pem if current else b"")
        # Of two replicas that start together, one gets a conflict and then reads the other's.
        precondition = {"resourceVersion": secret.metadata.resource_version}
        data = {"ca.crt": bundle, "ca.key": authority.key_pem}
        await self._api.patch(self._secret_path, {"metadata": precondition, "data": data})
        log.info("made a new certificate authority for the webhook")
        return authority, bundle

    async def _publish(self, path: str, bundle: bytes) -> None:
        webhooks = (await self._api.get(path, _Configuration)).webhooks
        stale = [hook.name for hook in webhooks if hook.client_config.ca_bundle != bundle]
        if stale:
            patch = {"webhooks": [_Webhook(name, _ClientConfig(bundle)) for name in stale]}
            await self._api.patch(path, patch, STRATEGIC_PATCH)

    def _serve(self, pair: KeyPair) -> None:
        # `ssl` loads only from a path; /dev/shm keeps the key off the disk.
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            file.write(pair.key_pem + pair.certificate_pem)
            file.flush()
            self.tls.load_cert_chain(file.name)
        self._serving = pair
