"""A pod's keys. It publishes the certificate of an authority of its own, which its peers alone trust, and
shows them short-lived certificates signed by that. So renewal needs no controller."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.remote.names import CERTIFICATE_LIFETIME_S

# The authority ends with its pod, whose memory alone holds its key.
AUTHORITY_LIFETIME = timedelta(days=36500)
# How far ahead of its peer's clock a node's may be.
CLOCK_SKEW = timedelta(hours=1)


class Side(StrEnum):
    CLIENT = "client"
    SERVER = "server"


_USAGES = {Side.CLIENT: ExtendedKeyUsageOID.CLIENT_AUTH, Side.SERVER: ExtendedKeyUsageOID.SERVER_AUTH}


@dataclass
class Credentials:
    folder: Path
    side: Side
    lifetime: timedelta = timedelta(seconds=CERTIFICATE_LIFETIME_S)
    _issued: datetime | None = None

    @property
    def authority_file(self) -> Path:
        return self.folder / "authority.pem"

    @property
    def leaf_file(self) -> Path:
        return self.folder / "leaf.pem"

    def create_authority(self) -> str:
        """Returns its certificate. One that is there is kept: the kubelet may repeat an init container."""
        if not self.authority_file.exists():
            key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
            # Peers look an authority up by name.
            name = _name(f"gpupool {x509.random_serial_number():x}"[:24])
            builder = _builder(name, key, now - timedelta(days=365), now + AUTHORITY_LIFETIME)
            builder = builder.issuer_name(name).add_extension(x509.BasicConstraints(True, 0), critical=True)
            _write(self.authority_file, key, builder.sign(key, hashes.SHA256()))
        return self.certificate()

    def certificate(self) -> str:
        authority = x509.load_pem_x509_certificate(self.authority_file.read_bytes())
        return authority.public_bytes(serialization.Encoding.PEM).decode()

    def renew_if_due(self, now: datetime) -> bool:
        """Due after a third of its life, or when the clock was set back."""
        if self._issued and self._issued - CLOCK_SKEW / 2 <= now < self._issued + self.lifetime / 3:
            return False
        pem = self.authority_file.read_bytes()
        signer = serialization.load_pem_private_key(pem, None)
        if not isinstance(signer, ec.EllipticCurvePrivateKey):
            raise GpupoolError(f"{self.authority_file} is not this pod's key. Delete the pod.")
        key = ec.generate_private_key(ec.SECP256R1())
        builder = (
            _builder(_name(self.side), key, now - CLOCK_SKEW, now + self.lifetime)
            .issuer_name(x509.load_pem_x509_certificate(pem).subject)
            .add_extension(x509.ExtendedKeyUsage([_USAGES[self.side]]), critical=True)
        )
        _write(self.leaf_file, key, builder.sign(signer, hashes.SHA256()))
        self._issued = now
        return True


def is_certificate(pem: str) -> bool:
    try:
        return len(x509.load_pem_x509_certificates(pem.encode())) == 1
    except ValueError:
        return False


def fingerprint(pem: str) -> str:
    return x509.load_pem_x509_certificate(pem.encode()).fingerprint(hashes.SHA256()).hex()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=start,
        not_valid_after=end,
    )


def _write(path: Path, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, private + certificate.public_bytes(pem), mode=0o600)
