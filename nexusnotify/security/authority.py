"""The certificate authority that every holder of a cluster's secret derives alike."""

import hashlib
import hmac
import ipaddress
import os
import re
import secrets
import ssl
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nexusnotify.errors import InvalidArgument

_PREFIX = "nns1_"
_MAX_SECRETS = 4
_CURVE = ec.SECP256R1()
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_ECDSA = ec.ECDSA(hashes.SHA256())
# Certificates last as long as the secret does, so a machine's wall clock decides nothing.
_FROM, _UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


def new_secret() -> str:
    return _PREFIX + secrets.token_hex(32)


def authorities(secret: object) -> list["Authority"]:
    """One for each secret in the text. The error never shows any of it."""
    words = secret.replace(",", " ").split() if isinstance(secret, str) else []
    found = [re.fullmatch(f"(?:{_PREFIX})?([0-9a-fA-F]{{64}})", word) for word in words]
    if not words or not all(found):
        raise InvalidArgument(
            f"the secret is malformed; it must be {_PREFIX} and 64 hex digits "
            "(make one with `nexusnotify secret`)"
        )
    if len(words) > _MAX_SECRETS:
        raise InvalidArgument(f"there are {len(words)} secrets; the limit is {_MAX_SECRETS}")
    return [_authority(bytes.fromhex(one[1])) for one in found if one]


class Anchor:
    """An authority's public half: enough to know its nodes, and nothing more."""

    def __init__(self, certificate: x509.Certificate) -> None:
        key = certificate.public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise ValueError("not an authority's certificate")
        self.der = certificate.public_bytes(serialization.Encoding.DER)
        self.id = _id_of(key)
        # A dialler asks for this name, so a node that has two secrets knows which to show.
        self.server_name = f"{self.id}.nexusnotify"
        self._public_key = key

    @classmethod
    def from_der(cls, der: bytes) -> "Anchor":
        return Anchor(x509.load_der_x509_certificate(der))

    def verify(self, data: bytes, signature: bytes) -> bool:
        r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
        try:
            self._public_key.verify(utils.encode_dss_signature(r, s), data, _ECDSA)
        except InvalidSignature:
            return False
        return True

    def sign(self, data: bytes) -> bytes:
        raise InvalidArgument("only a holder of the secret can sign")

    @cached_property
    def dialling_context(self) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_CLIENT, [self])

    def _context(self, protocol: ssl._SSLMethod, trusted: "list[Anchor]") -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        for anchor in trusted:
            context.load_verify_locations(cadata=anchor.der)
        return context


class Authority(Anchor):
    def __init__(self, secret: bytes) -> None:
        number = int.from_bytes(hmac.digest(secret, b"nexusnotify authority 1", "sha512"))
        self._key = ec.derive_private_key(number % (_ORDER - 1) + 1, _CURVE)
        self._token_key = hmac.digest(secret, b"nexusnotify tokens 1", "sha256")
        self._name = _name(f"NexusNotify {_id_of(self._key.public_key())}")
        certificate = (
            self._certificate(self._name, self._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(signs_certificates=True), critical=True)
        )
        super().__init__(certificate.sign(self._key, hashes.SHA256()))

    def sign(self, data: bytes) -> bytes:
        r, s = utils.decode_dss_signature(self._key.sign(data, _ECDSA))
        return r.to_bytes(32) + s.to_bytes(32)

    def token_mac(self, claims: bytes) -> bytes:
        return hmac.digest(self._token_key, claims, "sha256")

    def listening_context(self, trusted: list[Anchor]) -> ssl.SSLContext:
        """A dialler that shows no certificate gets as far as its hello, which must hold a token."""
        context = self._context(ssl.PROTOCOL_TLS_SERVER, trusted)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.num_tickets = 0
        return context

    def web_context(self, names: Sequence[str]) -> ssl.SSLContext:
        """For foreign callers, who check host names and addresses, and may refuse a long life."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        key, today = ec.generate_private_key(_CURVE), datetime.now(UTC)
        life = today - timedelta(days=30), today + timedelta(days=360)
        certificate = self._certificate(_name("NexusNotify node"), key.public_key(), life)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        self._show(context, certificate.add_extension(purpose, critical=False), key, names)
        return context

    def _context(self, protocol: ssl._SSLMethod, trusted: list[Anchor]) -> ssl.SSLContext:
        context = super()._context(protocol, trusted)
        key = ec.generate_private_key(_CURVE)
        certificate = self._certificate(_name("NexusNotify member"), key.public_key())
        self._show(context, certificate, key, [self.server_name])
        return context

    def _show(
        self,
        context: ssl.SSLContext,
        unsigned: x509.CertificateBuilder,
        key: ec.EllipticCurvePrivateKey,
        names: Sequence[str],
    ) -> None:
        password = os.urandom(32).hex().encode()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            unsigned.add_extension(x509.SubjectAlternativeName(map(_host, names)), critical=False)
            .add_extension(issuer, critical=False)
            .add_extension(_usage(signs_certificates=False), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        # ssl loads keys only from files. The password stays in memory, so the file tells nothing.
        pem = certificate.public_bytes(serialization.Encoding.PEM) + key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "member.pem")
            path.touch(0o600)
            path.write_bytes(pem)
            context.load_cert_chain(path, password=password)

    def _certificate(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePublicKey,
        life: tuple[datetime, datetime] = (_FROM, _UNTIL),
    ) -> x509.CertificateBuilder:
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(self._name, subject, key, serial, *life)
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


_authority = lru_cache(maxsize=16)(Authority)


def listening_context(held: list[Authority]) -> ssl.SSLContext:
    """Shows the certificate of whichever authority is asked for, or else of the first."""
    contexts = {one.server_name: one.listening_context(list(held)) for one in held}
    first = contexts[held[0].server_name]

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        connection.context = contexts.get(name or "", first)

    if len(contexts) > 1:
        first.sni_callback = choose
    return first


def _id_of(key: ec.EllipticCurvePublicKey) -> str:
    point = key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    return hashlib.sha256(point).hexdigest()[:16]


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(True, False, False, False, False, signs_certificates, False, False, False)
