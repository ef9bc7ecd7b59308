"""Types for the values of Properties, and the date options that several groups have."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, GetPydanticSchema, PlainSerializer
from pydantic_core import core_schema

from rules.language.dates import DatePattern, DateRule
from rules.language.patterns import Pattern
from rules.language.source import Span, Written
from rules.language.tokens import Phrase
from rules.properties.options import Options
from rules.units import format_duration, parse_duration


def parsed(parse: Callable[..., Written], *arguments: Any) -> GetPydanticSchema:
    """Annotates a field whose text is read by `parse(span, *arguments)`, and is dumped as it was written."""
    schema = core_schema.no_info_plain_validator_function(
        lambda value: parse(Span.of(str(value)), *arguments),
        serialization=core_schema.plain_serializer_function_ser_schema(str),
    )
    return GetPydanticSchema(lambda source, handler: schema)


AnyCase = BeforeValidator(lambda text: str(text).strip().lower())
Priority = Annotated[int, Field(ge=0, le=99)]
Offset = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
NamePattern = Annotated[Pattern, parsed(Pattern, {})]
DateFormat = Annotated[DatePattern, parsed(DatePattern)]


class DateOptions(Options):
    """What `$date` stands for. Each subclass says which tokens its `datesource` takes."""

    date_format: DateFormat = Field(default_factory=lambda: DateRule().format, alias="dateformat")
    """How `$date` is written, as a Java date pattern."""

    date_delta: Offset = Field(default=0.0, alias="datedelta")
    """Added to the date: `-1d` is yesterday."""

    date_source: Annotated[Phrase, parsed(Phrase, {})] | None = Field(default=None, alias="datesource")

    date_pattern: Annotated[DatePattern, parsed(DatePattern.for_reading)] | None = Field(
        default=None, alias="datepattern"
    )
    """How `datesource` is written, if not as `dateformat`."""

    def date_rule(self) -> DateRule:
        source = self.date_source.render if self.date_source else None
        return DateRule(self.date_format, self.date_delta, source, self.date_pattern)
