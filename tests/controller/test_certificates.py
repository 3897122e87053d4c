import ssl
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from gpupool.controller.admission import authority
from gpupool.controller.admission.certificates import Certificates, WebhookNames
from tests.support.builders import Clock

DNS_NAME = "gpupool-webhook.gpupool-system.svc"


class Objects:
    """The Secret and the two webhook configurations."""

    def __init__(self):
        self.secret, self.bundles = {}, {}

    async def get(self, path, kind):
        hooks = [{"name": "pods", "clientConfig": {"caBundle": self.bundles.get(path, b"")}}]
        return msgspec.convert({"data": self.secret} if "/secrets/" in path else {"webhooks": hooks}, kind)

    async def patch(self, path, body, _patch_type=None):
        if "/secrets/" in path:
            self.secret = body["data"]
        else:
            self.bundles[path] = body["webhooks"][0].client_config.ca_bundle


def served(certificates):
    """The certificate that a client gets in a handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = context.wrap_bio(down, up), certificates.tls.wrap_bio(up, down, server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(binary_form=True))


def assert_trusted(certificates, bundles, now):
    assert len(bundles) == 2
    for bundle in bundles.values():
        policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(bundle))).time(now)
        assert policy.build_server_verifier(x509.DNSName(DNS_NAME)).verify(served(certificates), [])


async def test_two_replicas_stay_trusted_while_certificates_and_the_authority_are_renewed(monkeypatch):
    monkeypatch.setattr(authority, "AUTHORITY_LIFE", timedelta(days=90))
    api, clock = Objects(), Clock(datetime.now(UTC))
    replicas = [Certificates(api, "gpupool-system", WebhookNames(), clock) for _ in range(2)]
    for replica in replicas:
        await replica.renew()
    first_key = api.secret["ca.key"]
    for _ in range(40):
        clock.now += timedelta(days=4)
        bundles_still_cached = dict(api.bundles)
        for replica in replicas:
            await replica.renew()
        for replica in replicas:
            assert_trusted(replica, bundles_still_cached, clock.now)
    assert api.secret["ca.key"] != first_key


@pytest.mark.parametrize("damage", [{}, {"ca.crt": b"junk", "ca.key": b"junk"}])
async def test_a_damaged_secret_and_wiped_bundles_are_mended(damage):
    api = Objects()
    certificates = Certificates(api, "gpupool-system", WebhookNames())
    await certificates.renew()
    api.secret, api.bundles = damage, {}
    await certificates.renew()
    assert_trusted(certificates, api.bundles, datetime.now(UTC))
