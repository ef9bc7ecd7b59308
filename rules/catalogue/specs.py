"""The catalogue as a whole."""

from typing import Annotated

from pydantic import AfterValidator, Field

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.fields import Name, Spec
from rules.catalogue.groups import GroupSpec, check_group_name
from rules.catalogue.hosts import HostSpec


class Catalogue(Spec):
    groups: dict[Annotated[str, AfterValidator(check_group_name)], GroupSpec] = Field(default_factory=dict)
    hosts: dict[Name, HostSpec] = Field(default_factory=dict)
    destinations: dict[Name, DestinationSpec] = Field(default_factory=dict)
