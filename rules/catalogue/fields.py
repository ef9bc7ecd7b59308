"""What everything in a catalogue is made of."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from rules.errors import InputError

DEFAULT_GROUP = "tradewind"
LARGEST_NUMBER = 1_000_000


class FieldError(InputError):
    """A mistake in a field that has a language of its own."""

    def __init__(self, field: str, cause: object) -> None:
        super().__init__(str(cause))
        self.field = field


@contextmanager
def in_field(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, error) from None


def refuse_misread(misread: str | None) -> None:
    if misread:
        raise FieldError("properties", f"{misread}; put 'single quotes' around the value")


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.-]{0,99}(?<! )", name):
        raise InputError("a name is up to 100 letters, digits, blanks and _ . -, and starts with a letter or digit")
    return name


def check_block_name(name: str) -> str:
    # The value isn't echoed: it may be a password typed in the wrong place.
    if not re.fullmatch(r"[a-z0-9-]{1,200}", name):
        raise InputError("the name of a credentials block is lower-case letters, digits and dashes")
    return name


Name = Annotated[str, AfterValidator(check_name)]

Number = Annotated[int, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]


def _check_written(value: object) -> object:
    if not isinstance(value, str | dict):
        raise InputError("expected `key: value` pairs, or OpenECPDS's Properties as one text")
    return value


WrittenProperties = Annotated[Any, BeforeValidator(_check_written)]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def written(self) -> dict[str, Any]:
        """The fields that were given, as a catalogue file holds them."""
        return self.model_dump(mode="json", exclude_unset=True)

    def edited(self, **fields: object) -> Self:
        return self.model_validate(self.written() | fields)
