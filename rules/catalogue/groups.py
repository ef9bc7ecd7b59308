"""A Transfer Group and its Movers, as a catalogue declares them."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from rules.catalogue.fields import Name, Spec
from rules.errors import InputError
from rules.names import slug


class MoverSpec(Spec):
    replication_host: Name | None = None
    """The Replication Host through which other Movers read and write its store. Its Directory is that store."""


def _movers_by_name(value: object) -> object:
    named = dict.fromkeys(value, "") if isinstance(value, list) and all(isinstance(v, str) for v in value) else value
    return {name: spec or {} for name, spec in named.items()} if isinstance(named, dict) else named


class GroupSpec(Spec):
    """A Transfer Group, which is a Prefect work pool of the same name."""

    comment: str = ""
    """A note for operators."""

    movers: Annotated[dict[Name, MoverSpec], BeforeValidator(_movers_by_name)] = Field(default_factory=dict)
    """Its Movers by name, each with its `replication_host` if it has one."""

    min_replication_count: Annotated[int, Field(ge=1, le=100)] = 1
    """How many Movers hold each file, counting the first."""

    backup_host: Name | None = None
    """The Backup Host, which takes files when a store is full, and extra copies for Destinations with `backup`."""


def check_group_name(name: str) -> str:
    if name != slug(name) or not name or name.startswith("prefect"):
        raise InputError("a group's name is lower-case letters, digits and dashes, and doesn't start with prefect")
    return name
