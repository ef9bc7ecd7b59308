"""Logging in over SSH with what the Host's credentials hold, and nothing else: no agent, no `~/.ssh`."""

import io
from collections.abc import Callable
from functools import partial

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from rules.errors import HostError
from rules.names import printable
from transports.contract import Secrets


class SshAccount:
    """A user and their secrets, checked as far as they can be without a server."""

    def __init__(self, user: str | None, login: Secrets) -> None:
        if not user:
            raise HostError("the Host has no user name to log in with")
        if login.password is None and not login.private_key:
            raise HostError(f"there is no password or private key for the user {user!r}")
        self._user = user
        self._password = login.password
        self._key: paramiko.PKey | None = None
        self._password_is_passphrase = False
        if login.private_key:
            self._key, self._password_is_passphrase = _read_key(login.private_key, login.password)

    def log_in(self, ssh: paramiko.Transport, server: str) -> None:
        """Offer the key, then the password. No secret is tried twice, so as not to lock the account."""
        offers: dict[str, Callable[[], object]] = {}
        if self._key:
            offers["private key"] = partial(ssh.auth_publickey, self._user, self._key)
        if self._password is not None:
            # paramiko answers a keyboard-interactive prompt with it, where that is all the server takes.
            offers["password"] = partial(ssh.auth_password, self._user, self._password)
        turns = list(offers)
        accepted: list[str] = []
        refused: list[str] = []
        wanted: list[str] = []
        for secret in turns:
            if secret == "password" and self._password_is_passphrase and not accepted:
                break  # a passphrase is none of the server's business, unless it asks for a second secret
            try:
                further = offers[secret]()
            except paramiko.BadAuthenticationType as error:
                wanted = error.allowed_types
                if secret == "password" and "keyboard-interactive" in wanted:
                    refused.append(secret)
            except paramiko.AuthenticationException:
                if not ssh.is_active():
                    raise
                refused.append(secret)
            else:
                if ssh.is_authenticated():
                    return
                accepted.append(secret)
                wanted = further if isinstance(further, list) else []
                if secret == "password" and self._key and "private key" not in accepted + refused:
                    turns.append("private key")  # this server takes the key only after the password
        if refused:
            raise HostError(f"{server} refused the {' and the '.join(refused)} of the user {self._user!r}")
        methods = printable(" or ".join(wanted))
        if accepted:
            raise HostError(f"{server} accepted the {accepted[-1]} of {self._user!r}, but also wants {methods}")
        raise HostError(f"{server} takes no {turns[0]} from the user {self._user!r}, only {methods}")


def _read_key(pasted: str, password: str | None) -> tuple[paramiko.PKey, bool]:
    """The key, and whether it took the password to unlock it."""
    pem = "".join(f"{line.strip()}\n" for line in pasted.strip().splitlines()).encode(errors="replace")
    load = (
        serialization.load_ssh_private_key
        if b"BEGIN OPENSSH PRIVATE KEY" in pem
        else serialization.load_pem_private_key
    )
    # `from None` throughout: a parser's message may quote the key.
    try:
        return _for_paramiko(load(pem, None)), False
    except TypeError:
        if not password:
            raise HostError("the private key is encrypted: give its passphrase as the password") from None
    except (ValueError, UnsupportedAlgorithm):
        raise HostError("the private key can't be read: it must be whole, in OpenSSH or PEM form") from None
    try:
        return _for_paramiko(load(pem, password.encode())), True
    except (ValueError, UnsupportedAlgorithm):
        raise HostError("the private key is encrypted, and the password doesn't unlock it") from None


def _for_paramiko(key: object) -> paramiko.PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in (
        "secp256r1",
        "secp384r1",
        "secp521r1",
    ):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        plain = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        return paramiko.Ed25519Key.from_private_key(io.StringIO(plain.decode()))
    raise HostError("the private key is of a kind that can't be used: it must be Ed25519, ECDSA or RSA")
