"""Settings, from `TRADEWIND_*` variables."""

import hashlib
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from rules.catalogue.fields import DEFAULT_GROUP, check_name
from rules.errors import InputError, UnavailableError
from rules.units import DAY, Duration, Size

PREFIX = "TRADEWIND_"
IDENTITY = ".identity"  # the file that makes a directory a store, and names it
PREFECT_PASSWORD = "prefect-password"

may_install = ContextVar("may_install", default=True)


@contextmanager
def without_installing() -> Iterator[None]:
    """In the block, a ledger or a home that isn't there is an error, and is not made."""
    token = may_install.set(False)
    try:
        yield
    finally:
        may_install.reset(token)


def _split_on(separator: str) -> Callable[[str], list[str]]:
    return lambda text: [part.strip() for part in text.split(separator) if part.strip()]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, validate_default=False)

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        default_factory=lambda: user_data_path("tradewind").resolve()
    )
    """Holds the ledger, the store, the embedded Prefect server's files, the logs and the secrets. By default
    `~/.local/share/tradewind`."""

    database_url: SecretStr | None = None
    """A `postgresql://` URL for the ledger. Without it, the ledger is SQLite in the home."""

    prefect_port: int = Field(default=4200, ge=1, le=65535)
    """The embedded Prefect server's port, on 127.0.0.1."""

    console_port: int = Field(default=4280, ge=1, le=65535)
    """The console's port, on 127.0.0.1."""

    prefect_ui_url: str | None = None
    """Where browsers reach the Prefect UI, for the console's links. By default, beside the API."""

    max_retrievals: int = 60
    """Retrievals at once, over all Destinations. 0 starts none; a negative number is no limit."""

    mover_name: Annotated[str, AfterValidator(check_name)] = Field(default_factory=socket.gethostname)
    """This Mover's name. By default, the machine's."""

    group: str = DEFAULT_GROUP
    """This Mover's Transfer Group."""

    store: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] | None = None
    """The store's directory, if not in the home. Movers that name the same one share it."""

    dead_after: Annotated[Duration, Field(ge=3)] = 45.0
    """How long a process may be silent before its work is taken over. A Mover counts as away after a third of it."""

    store_reserve: Size | None = None
    """Free space that the store leaves for the ledger. By default 1 GiB, or a tenth of a smaller disk."""

    engines: int = Field(default_factory=lambda: min(os.cpu_count() or 1, 8), ge=1)
    """The processes that retrieve and deliver on a Mover. By default one for each core, up to 8."""

    linger: Duration = 20.0
    """How long a lane with nothing to do keeps its connection open for the next file."""

    history: Duration = 30 * DAY
    """How long a finished transfer stays in the ledger."""

    submit_roots: Annotated[list[Path], NoDecode, BeforeValidator(_split_on(":"))] = []
    """The only directories that the `submit` flow may read, separated by `:`."""

    dont_record_actions: Annotated[list[str], NoDecode, BeforeValidator(_split_on(","))] = []
    """Actors whose changes stay out of the change log, such as `API/robot`, separated by `,`."""

    external_api_url: str | None = Field(default=None, validation_alias="PREFECT_API_URL")
    """A Prefect server to use, instead of starting one."""

    external_auth: SecretStr | None = Field(default=None, validation_alias="PREFECT_API_AUTH_STRING")
    """That server's `user:password`."""

    @property
    def embedded_api_url(self) -> str:
        return f"http://127.0.0.1:{self.prefect_port}/api"

    @property
    def console_url(self) -> str:
        return f"http://127.0.0.1:{self.console_port}"

    @property
    def embeds_prefect(self) -> bool:
        """A shell set up by `tradewind env` names our own server, which is still ours to start."""
        if self.external_api_url is None:
            return True
        given = self.external_auth and self.external_auth.get_secret_value()
        has_password = (self.home / "secrets" / PREFECT_PASSWORD).exists()
        return self.external_api_url == self.embedded_api_url and has_password and given == self._embedded_auth()

    @property
    def api_url(self) -> str:
        return (self.external_api_url or self.embedded_api_url).rstrip("/")

    @property
    def ui_url(self) -> str:
        """For showing, and so without any password."""
        parts = urlsplit(self.prefect_ui_url or self.api_url.removesuffix("/api"))
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")

    @property
    def api_auth(self) -> str | None:
        """`user:password` for the Prefect server."""
        if self.external_api_url is None:
            return self._embedded_auth()
        return self.external_auth.get_secret_value() if self.external_auth else None

    def _embedded_auth(self) -> str:
        return f"admin:{self.secret(PREFECT_PASSWORD)}"

    @property
    def store_root(self) -> Path:
        return self.store or self.home / "store"

    @property
    def store_note(self) -> Path:
        """The file in which the home remembers the identity of the store that belongs at `store_root`."""
        inside = self.store_root == self.home / "store"
        return self.home / "identities" / ("store" if inside else hashlib.sha256(bytes(self.store_root)).hexdigest())

    def directory(self, name: str) -> Path:
        """A directory in the home, made on first use."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.home / name).mkdir(mode=0o700, exist_ok=True)
        return self.home / name

    def secret(self, name: str) -> str:
        """32 random bytes as text, made on first use and then the same for every process."""
        if not may_install.get() and not any((self.home / part).is_dir() for part in ("secrets", "ledger")):
            raise UnavailableError(
                f"there is no installation in {self.home} to give the Prefect server's password; "
                "check TRADEWIND_HOME, or set PREFECT_API_URL"
            )
        return token_in(self.directory("secrets") / name, 32)


def token_in(path: Path, size: int) -> str:
    """The random text in a file, which is made if it isn't there."""
    if not path.exists():
        draft = path.with_name(f".{secrets.token_hex(8)}")
        draft.touch(mode=0o600)
        try:
            with draft.open("w") as file:
                file.write(secrets.token_urlsafe(size))
                file.flush()
                os.fsync(file.fileno())
            path.hardlink_to(draft)
        except FileExistsError:
            pass  # another process was first
        finally:
            draft.unlink()
    if not (token := path.read_text().strip()):
        raise InputError(f"{path} is empty; restore it, or remove it to have another made")
    return token


@cache
def settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{PREFIX}{str(first['loc'][0]).upper()}: {cause}") from None
