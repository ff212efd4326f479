"""Certificates for the sandbox's servers and clients, as PEM text."""

import ipaddress
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.utils import CryptographyDeprecationWarning
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
PEM = serialization.Encoding.PEM


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    ).decode()


@dataclass(frozen=True)
class KeyPair:
    certificate: str
    key: str

    @classmethod
    def authority(cls, name: str) -> "KeyPair":
        key = new_key()
        builder = _certificate(_subject(name), _subject(name), _load(key))
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        signing_only = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        builder = builder.add_extension(signing_only, critical=True)
        return cls(builder.sign(_load(key), hashes.SHA256()).public_bytes(PEM).decode(), key)

    def issue(self, name: str, group: str = "", hosts: Iterable[str] = (), key: str = "") -> "KeyPair":
        """A certificate of this authority, good for a client and for a server at `hosts`."""
        key = key or new_key()
        signer = _load(self.key)
        # Cluster API gives its authorities the serial number 0, which the standard forbids.
        with warnings.catch_warnings(action="ignore", category=CryptographyDeprecationWarning):
            issuer = x509.load_pem_x509_certificate(self.certificate.encode()).subject
        extensions: list[x509.ExtensionType] = [
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
            *_alternative_names(hosts),
        ]
        builder = _certificate(_subject(name, group), issuer, _load(key))
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return KeyPair(builder.sign(signer, hashes.SHA256()).public_bytes(PEM).decode(), key)

    def write(self, folder: Path) -> None:
        """Store the pair under the names that Kubernetes servers look for."""
        (folder / "tls.key").write_text(self.key)
        (folder / "tls.crt").write_text(self.certificate)


def signing_request(name: str, group: str, hosts: Iterable[str]) -> str:
    builder = x509.CertificateSigningRequestBuilder().subject_name(_subject(name, group))
    for extension in _alternative_names(hosts):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(_load(new_key()), hashes.SHA256()).public_bytes(PEM).decode()


def _load(key: str) -> Key:
    return cast(Key, serialization.load_pem_private_key(key.encode(), None))


def _subject(name: str, group: str = "") -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: name}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])


def _alternative_names(hosts: Iterable[str]) -> list[x509.SubjectAlternativeName]:
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host))
    return [x509.SubjectAlternativeName(names)] if names else []


def _certificate(subject: x509.Name, issuer: x509.Name, key: Key) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + timedelta(days=365),
    )
