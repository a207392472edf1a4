"""What keeps other users of the machine out of the private Ray.

Ray's token alone is not enough. Each call shows the token to whoever listens at the callee's port,
and once a worker has died, any user can listen at its port. With TLS, both sides of a connection
first prove that they hold the run's key.
"""

import datetime
import ipaddress
import os
import secrets
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# One token for the process, because Ray reads it only once.
_TOKEN = secrets.token_hex(32)


def create(folder: Path) -> dict[str, str]:
    """Writes a key into a private folder, and returns the variables that make Ray demand it."""
    key = ec.generate_private_key(ec.SECP256R1())
    key_path, certificate_path = folder / "key.pem", folder / "certificate.pem"
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key_path.touch(mode=0o600)
    key_path.write_bytes(key.private_bytes(pem, key_format, serialization.NoEncryption()))
    certificate_path.write_bytes(_self_signed(key).public_bytes(pem))
    return {
        "RAY_USE_TLS": "1",
        "RAY_TLS_SERVER_KEY": str(key_path),
        "RAY_TLS_SERVER_CERT": str(certificate_path),
        "RAY_TLS_CA_CERT": str(certificate_path),
        # The agent for `runtime_env` speaks plain HTTP, so it relies on the token.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
    }


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mava-like")])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # The key ends with the run, so no date has to end it, and a wrong clock does no harm.
        .not_valid_before(datetime.datetime(1970, 1, 2))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
