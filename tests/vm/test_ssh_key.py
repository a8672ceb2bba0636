"""The keys that log in to a disk image, and what is said of those that cannot."""

import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from testbed.errors import UsageError
from testbed.vm.agent import ssh_key

ED25519, ECDSA = ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP384R1())
LOCKED = BestAvailableEncryption(b"secret")
ONE_ROUND = PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1).build(b"secret")


def private(key, form=PrivateFormat.PKCS8, lock=None, encoding=Encoding.PEM):
    return key.private_bytes(encoding, form, lock or NoEncryption())


def public(key):
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)


def load(folder, data):
    (folder / "key").write_bytes(data)
    return ssh_key.load(str(folder / "key"))


@pytest.mark.parametrize("key", [ED25519, ECDSA, rsa.generate_private_key(65537, 1024)], ids=type)
def test_a_key_with_no_passphrase_loads_in_any_format(tmp_path, key):
    for data in (private(key), private(key, encoding=Encoding.DER), private(key, PrivateFormat.OpenSSH)):
        loaded = load(tmp_path, data)
        assert loaded.can_sign()
        assert loaded.get_base64().encode() == public(key).split()[1]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (private(ED25519, lock=LOCKED), "has a passphrase"),
        (private(ED25519, lock=LOCKED, encoding=Encoding.DER), "has a passphrase"),
        (private(ECDSA, PrivateFormat.TraditionalOpenSSL, LOCKED), "has a passphrase"),
        (private(ED25519, PrivateFormat.OpenSSH, ONE_ROUND), "has a passphrase"),
        (public(ED25519), "a public key"),
        (ECDSA.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo), "a public key"),
        (private(ed448.Ed448PrivateKey.generate()), "its type"),
        (private(ec.generate_private_key(ec.SECP256K1())), "its type"),
        (b"PuTTY-User-Key-File-3: ssh-ed25519\n", "puttygen"),
        (private(ED25519, PrivateFormat.OpenSSH)[:200], "damaged"),
        (b"", "damaged"),
        (bytes(2 << 20), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(tmp_path, data, said):
    with pytest.raises(UsageError, match=f"guest.ssh.key: cannot use .*/key: .*{said}"):
        load(tmp_path, data)


def test_a_certificate_beside_the_key_is_used_or_blamed(tmp_path):
    (tmp_path / "key.pub").write_bytes(public(ED25519))
    for words in (["-t", "ed25519", "-N", "", "-f", "ca"], ["-s", "ca", "-I", "tester", "key.pub"]):
        subprocess.run(["ssh-keygen", "-q", *words], cwd=tmp_path, check=True)
    assert load(tmp_path, private(ED25519)).public_blob.key_type.startswith("ssh-ed25519-cert")
    (tmp_path / "key-cert.pub").write_text("nothing")
    with pytest.raises(UsageError, match=r"key-cert\.pub: it is not a certificate"):
        load(tmp_path, private(ED25519))
