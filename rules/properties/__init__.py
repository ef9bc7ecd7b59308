"""The Properties field: `prefix.key = value` settings under OpenECPDS's names.

The models in this package are the one registry of keys.
"""

import difflib
from collections.abc import Mapping
from typing import TypeVar

from pydantic import Field, ValidationError

from rules.errors import InputError
from rules.properties.acquisition import AcquisitionOptions
from rules.properties.destination import SchedulerOptions
from rules.properties.methods import EctransOptions, FileOptions, SftpOptions
from rules.properties.options import Options


class HostProperties(Options):
    ectrans: EctransOptions = Field(default_factory=EctransOptions)
    acquisition: AcquisitionOptions = Field(default_factory=AcquisitionOptions)
    file: FileOptions = Field(default_factory=FileOptions)
    sftp: SftpOptions = Field(default_factory=SftpOptions)


class DestinationProperties(Options):
    scheduler: SchedulerOptions = Field(default_factory=SchedulerOptions)


P = TypeVar("P", HostProperties, DestinationProperties)


def parse_properties(kind: type[P], written: Mapping[str, object]) -> P:
    """Check each key and value. The letter case of a key doesn't matter."""
    known = {
        f"{prefix}.{field.alias or name}".lower(): (prefix, field.alias or name)
        for prefix, group in kind()
        for name, field in type(group).model_fields.items()
    }
    groups: dict[str, dict[str, object]] = {}
    for key, value in written.items():
        if key.lower() not in known:
            nearest = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"; did you mean {'.'.join(known[nearest[0]])}?" if nearest else ""
            raise InputError(f"unknown property {key!r}{hint}")
        prefix, name = known[key.lower()]
        groups.setdefault(prefix, {})[name] = value
    try:
        return kind.model_validate(groups)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {problem}") from None
