"""The receiver's certificates."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def _extensions(key, issuer_key, hosts):
    """From Python 3.13 on, the references' default context insists on all of them."""
    yield x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
    yield x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False
    if hosts:
        yield x509.SubjectAlternativeName(map(x509.DNSName, hosts)), False
    else:
        yield x509.BasicConstraints(True, None), True
        use = x509.KeyUsage(*[False] * 5, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False)
        yield use, True


def write_chain(root_file, server_file, *hosts):
    """As public authorities' ECDSA chains are: a P-384 root and intermediate, and a P-256 key at the end."""
    now, issuer, issuer_key, chain = datetime.now(UTC), None, None, []
    for title, curve in (("root", ec.SECP384R1), ("intermediate", ec.SECP384R1), ("receiver", ec.SECP256R1)):
        key, name = ec.generate_private_key(curve()), x509.Name.from_rfc4514_string(f"CN={title}")
        builder = x509.CertificateBuilder(
            issuer or name, name, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        for extension, critical in _extensions(key, issuer_key or key, hosts if title == "receiver" else ()):
            builder = builder.add_extension(extension, critical)
        certificate = builder.sign(issuer_key or key, hashes.SHA384())
        chain.insert(0, certificate.public_bytes(Encoding.PEM))
        issuer, issuer_key = name, key
    root_file.write_bytes(chain.pop())
    server_file.write_bytes(b"".join(chain) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
