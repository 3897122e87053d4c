"""The cluster's certificate authority, and a certificate and kubeconfig for each part."""

import base64
import datetime
import ipaddress
import json
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpupool.files import write_atomically
from gpupool.sandbox.cluster.network import API_PORT, CONTROL_ADDRESS

LIFETIME = datetime.timedelta(days=365)
ADMIN = "CN=admin,O=system:masters"


class Authority:
    def __init__(self) -> None:
        self._key = _new_key()
        self._name = x509.Name.from_rfc4514_string("CN=gpupool-sandbox")
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        builder = self._builder(self._name, self._key, is_authority=True).add_extension(
            signs_certificates, True
        )
        self._certificate = self._sign(builder)

    def issue(self, folder: Path, name: str, subject: str, hosts: Sequence[str] = ()) -> None:
        """Writes NAME.crt, NAME.key, the kubeconfig NAME.conf, and ca.crt."""
        key = _new_key()
        builder = self._builder(x509.Name.from_rfc4514_string(subject), key, is_authority=False)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), False)
        certificate, private = self._sign(builder), _private_pem(key)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "ca.crt").write_bytes(self._certificate)
        (folder / f"{name}.crt").write_bytes(certificate)
        write_atomically(folder / f"{name}.key", private, 0o600)
        write_atomically(folder / f"{name}.conf", self._kubeconfig(certificate, private), 0o600)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
        return (
            x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(start + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), True)
            # Python 3.13 and later refuse a chain without key identifiers.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def _kubeconfig(self, certificate: bytes, key: bytes) -> bytes:
        authority, client, private = (
            base64.b64encode(pem).decode() for pem in (self._certificate, certificate, key)
        )
        cluster = {"server": f"https://{CONTROL_ADDRESS}:{API_PORT}", "certificate-authority-data": authority}
        name = "gpupool-sandbox"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [
                {"name": name, "user": {"client-certificate-data": client, "client-key-data": private}}
            ],
        }
        return json.dumps(config, indent=2).encode()


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _general_name(host: str) -> x509.GeneralName:
    return x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
