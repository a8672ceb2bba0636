"""The private key with which the testbed logs in to a user's disk image."""

import io
import os
import re
import warnings

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from testbed.base import limits
from testbed.errors import BadSetting

_Key = PrivateKeyTypes | serialization.SSHPrivateKeyTypes

_CERTIFICATE = "-cert.pub"  # OpenSSH looks for one under the key's name with this ending
_PUBLIC = re.compile(rb"^(ssh|ecdsa|sk)-\S+ AAAA|BEGIN [A-Z0-9 ]*(PUBLIC KEY|CERTIFICATE)")
_CLASSES: dict[str, type[paramiko.PKey]] = {
    "ssh-ed25519": paramiko.Ed25519Key,
    "ssh-rsa": paramiko.RSAKey,
    **{f"ecdsa-sha2-nistp{bits}": paramiko.ECDSAKey for bits in (256, 384, 521)},
}

_LOCKED = "it has a passphrase. Give a key that has none; `ssh-keygen -p -f COPY` removes it from a copy."
_OTHER_TYPE = "its type is not Ed25519, ECDSA on a NIST curve, or RSA. Make one with `ssh-keygen -t ed25519`."
_UNSUPPORTED = (
    "its type is not supported, or it has a passphrase. Make one with `ssh-keygen -t ed25519 -N ''`."
)


def load(path: str) -> paramiko.PKey:
    """Load a key with its certificate, if it has one. `path` may name either."""
    key_path = path.removesuffix(_CERTIFICATE)
    with warnings.catch_warnings(action="ignore"):  # cryptography warns of DSA
        key = _for_paramiko(_parse(_read(key_path), key_path), key_path)
    if os.path.exists(certificate := key_path + _CERTIFICATE):
        try:
            key.load_certificate(certificate)
        except (ValueError, OSError, paramiko.SSHException):
            raise _fault(certificate, "it is not a certificate for that key. Replace or remove it.") from None
    return key


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.MiB + 1)
    except OSError as error:
        raise _fault(path, f"{error.strerror}. Check the path and its permissions.") from None
    if len(data) > limits.MiB:
        raise _fault(path, "it is too large to be a key. Check the path.")
    return data


def _parse(data: bytes, path: str) -> _Key:
    """paramiko's own loader does not read PKCS#8, and its exceptions do not tell one fault from another."""
    try:
        if b"-----BEGIN OPENSSH" in data:
            return serialization.load_ssh_private_key(data, None)
        if b"-----BEGIN" in data:
            return serialization.load_pem_private_key(data, None)
        return serialization.load_der_private_key(data, None)
    except TypeError:
        raise _fault(path, _LOCKED) from None
    except UnsupportedAlgorithm:
        raise _fault(path, _UNSUPPORTED) from None
    except ValueError:
        raise _fault(path, _why_unreadable(data)) from None


def _why_unreadable(data: bytes) -> str:
    if data.startswith(b"PuTTY-User-Key-File"):
        return "it is in PuTTY's format. Convert it with `puttygen KEY -O private-openssh -o NEW`."
    if _PUBLIC.search(data):
        return "it is a public key. Give a private key: usually the same name, without .pub."
    return "it is damaged, or is not a private key in OpenSSH, PEM or PKCS#8 format. Check the path."


def _for_paramiko(key: _Key, path: str) -> paramiko.PKey:
    try:
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        kind = _CLASSES[public.split()[0].decode()]
    except (ValueError, KeyError, UnsupportedAlgorithm):
        raise _fault(path, _OTHER_TYPE) from None
    converted = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return kind.from_private_key(io.StringIO(converted.decode()))


def _fault(path: str, problem: str) -> BadSetting:
    return BadSetting("guest.ssh.key", f"cannot use {path}: {problem}")
