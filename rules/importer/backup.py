"""Reads what OpenECPDS's `GET /v1/destination/backup` returns."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from rules.catalogue.document import LONGEST_TEXT
from rules.catalogue.file import MOST_OF_A_KIND
from rules.errors import InputError

LARGEST_BACKUP = 64 << 20
MOST_VALUES = 3_000_000
_IN_PARTS = "export the Destinations in several parts"


def _plain(key: str) -> str:
    return key.strip().lower().replace("_", "")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if value is not None and (first := values.setdefault(_plain(key), value)) is not value and first != value:
            raise InputError(f"{key[:100]} is given twice in one object, with different values")
    return values


class OldRecord(BaseModel):
    """As in OpenECPDS's own import, a number that is left out is 0 and a flag is off."""

    model_config = ConfigDict(
        frozen=True, alias_generator=_plain, coerce_numbers_to_str=True, str_max_length=LONGEST_TEXT, defer_build=True
    )

    @classmethod
    def read(cls, written: object) -> Self:
        """The message of the `InputError` quotes no value."""
        try:
            return cls.model_validate(written)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            spellings = {_plain(name): to_camel(name) for name in cls.model_fields}
            where = ".".join(spellings.get(str(part), str(part)) for part in first["loc"])
            cause = "expected an object" if first["type"] == "model_type" else first["msg"]
            raise InputError(f"{where or 'the record'}: {cause.replace('Input should be', 'expected')}") from None

    def absent(self, *fields: str) -> list[str]:
        """Those of the fields that the backup leaves out, as OpenECPDS spells them."""
        return [to_camel(field) for field in fields if field not in self.model_fields_set]

    def switched_on(self, *fields: str) -> list[str]:
        return [to_camel(field) for field in fields if getattr(self, field)]


class _Scheduled(OldRecord):
    """What Hosts and Destinations both have. Times are in milliseconds."""

    comment: str = Field(default="", repr=False)
    data: str = Field(default="", repr=False)
    user_mail: str = ""
    filter_name: str = ""
    transfer_group_name: str = ""
    max_connections: int = 0
    retry_count: int = 0
    retry_frequency: int = 0
    active: bool = False
    mail_on_error: bool = False

    @property
    def compression(self) -> str:
        name = self.filter_name.strip().lower()
        return "" if name == "none" else name


class OldHost(_Scheduled):
    nickname: str = ""
    type: str = ""
    host: str = Field(default="", repr=False)
    login: str = ""
    passwd: str = Field(default="", repr=False)
    dir: str = Field(default="", repr=False)
    transfer_method_name: str = ""
    network_code: str = ""
    network_name: str = ""
    check_frequency: int = 0
    acquisition_frequency: int = 0
    check: bool = False
    mail_on_success: bool = False
    notify_once: bool = False

    @property
    def kind(self) -> str:
        return self.type.strip().lower()

    @property
    def acquires(self) -> bool:
        return self.kind == "acquisition"


class OldDestination(_Scheduled):
    name: str
    type: int = 0
    country_iso: str = ""
    host_for_source_name: str = ""
    if_target_exist: int = 0
    keep_in_spool: int = 0
    on_host_failure: int = 0
    max_pending: int = 0
    max_requeue: int = 0
    max_start: int = 0
    max_file_size: int = 0
    max_inactivity: int = 0
    start_frequency: int = 0
    reset_frequency: int = 0
    acquisition: bool = False
    backup: bool = False
    monitor: bool = False
    force_proxy: bool = False
    group_by_date: bool = False
    stop_if_dirty: bool = False
    mail_on_start: bool = False
    mail_on_end: bool = False
    mail_on_update: bool = False


class OldAssociation(OldRecord):
    priority: int = 0
    host: dict[str, Any] = Field(repr=False)


class BackupFile(OldRecord):
    """Its parts are read one by one, so that a bad one doesn't stop the rest."""

    destination: dict[str, Any] = Field(repr=False)
    associations: list[OldAssociation] = Field(default_factory=list, fail_fast=True)


class Alias(OldRecord):
    alias_from: str
    alias_to: str


class Module(OldRecord):
    name: str = ""
    active: bool = True


class Method(OldRecord):
    name: str
    active: bool = True
    ectrans_module_name: str = ""
    ectrans_module: Module = Field(default_factory=Module)


class Backup(OldRecord):
    destinations: list[BackupFile] = Field(max_length=MOST_OF_A_KIND, fail_fast=True)
    aliases: list[Alias] = Field(default_factory=list, fail_fast=True)
    methods: list[Method] = Field(default_factory=list, fail_fast=True)


def read_backup(content: bytes) -> Backup:
    """From UTF-8, -16 or -32, with keys in any letter case. Unknown keys and nulls are passed over."""
    if len(content) > LARGEST_BACKUP:
        raise InputError(f"a backup is at most {LARGEST_BACKUP >> 20} MiB; {_IN_PARTS}")
    if sum(map(content.count, b",[{")) > MOST_VALUES:  # counted before parsing, when they cost no memory
        raise InputError(f"a backup holds at most {MOST_VALUES:,} values; {_IN_PARTS}")
    try:
        root = json.loads(content, object_pairs_hook=_object)
    except InputError:
        raise
    except RecursionError:
        raise InputError("not an OpenECPDS backup: its JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise InputError("not a UTF-8 or UTF-16 text file") from None
    except ValueError as error:
        raise InputError(f"not JSON: {error}") from None
    if isinstance(root, dict) and str(root.get("success")).strip().lower() in ("no", "false"):
        cause = str(root.get("error", "it gives no cause"))[:200]
        raise InputError(f"this is OpenECPDS's answer to an export that failed: {cause}")
    body = root.get("backup", root) if isinstance(root, dict) else None
    if not isinstance(body, dict) or "destinations" not in body:
        raise InputError("not an OpenECPDS backup: it has no backup.destinations")
    try:
        return Backup.read(body)
    except InputError as error:
        raise InputError(f"not an OpenECPDS backup: {error}") from None
