"""Options that depend on a file's name, in lines of `(condition) key=value,...`: alias rules and `force`."""

from operator import attrgetter
from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from pydantic import BeforeValidator, Field

from rules.facts import FileFacts
from rules.language.conditions import Condition, parse_conditions
from rules.language.secrets import refuse_secrets
from rules.language.source import Setting, Span, Written, parse_settings
from rules.language.tokens import Phrase, Vocabulary, without_dates
from rules.properties.options import Options
from rules.properties.registry import WrittenAssignment, configure
from rules.properties.values import DateOptions, NamePattern, Priority, parsed
from rules.units import Duration, Flag, parse_flag
from rules.vocabulary import ALIASED_FILE, QUEUED_FILE


def _standby(value: object) -> str:
    text = str(value).strip().lower()
    return "never" if text == "never" else "yes" if text == "always" or parse_flag(text) else "no"


class TimingOptions(Options):
    """When a file goes, and for how long it may wait."""

    delay: Duration | None = None
    """Added to the scheduled time."""

    asap: Flag | None = None
    """Drop the delays that a file comes with. A time given by `--at` stands, and so does the delay that a
    Destination has imposed before an alias."""

    lifetime: Duration | None = Field(default=None, gt=0)
    """A file that is still undelivered this long after its scheduled time expires."""


class QueueOptions(TimingOptions):
    """What a Destination imposes on each file. Only what holds one back applies to those that come by an alias."""

    ignored: ClassVar[dict[str, str]] = {
        "version dateformat": "each change to a file is a new version",
        "transfergroup": "a file goes through its Destination's Movers",
        "noRetrieval": "only acquisition.noretrieval leaves files at their origin",
    }

    standby: Annotated[Literal["yes", "no", "never"], BeforeValidator(_standby)] | None = None
    """`yes` keeps every file in HOLD until it is requeued. `no` and `never` overrule a request to do so."""


class NameFilter(Options):
    pattern: NamePattern | None = None
    """A regex that the whole target must match."""

    ignore: NamePattern | None = None
    """A regex that the whole target must not match."""


def admits(pattern: NamePattern | None, ignore: NamePattern | None, target: str) -> bool:
    return (not pattern or pattern.matches(target)) and not (ignore and ignore.matches(target))


class ForceOptions(QueueOptions, NameFilter):
    """For a line of `scheduler.force`."""


class AliasOptions(DateOptions, TimingOptions, NameFilter):
    """For a line of an alias rule."""

    ignored: ClassVar[dict[str, str]] = {"event": "events are always given"}

    date_source: Annotated[Phrase, parsed(Phrase, without_dates(ALIASED_FILE))] | None = Field(
        default=None, alias="datesource"
    )
    """Text to read the date from, instead of the clock, such as `$name[2..12]`."""

    target: Annotated[Phrase, parsed(Phrase, ALIASED_FILE)] | None = None
    """The file's target at the receiver, with tokens."""

    priority: Priority | None = None
    """The file's priority at the receiver."""

    recursive: Flag = True
    """With `no`, the receiver's own aliases don't get the file."""


F = TypeVar("F", bound=NameFilter)


class _Lines(Written, Generic[F]):
    """The first line whose condition holds is chosen. Lines with none are together the default."""

    model: type[F]
    vocabulary: ClassVar[Vocabulary]

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        refuse_secrets(span)
        self._lines: list[tuple[Condition | None, F]] = []
        default: list[Setting] = []
        self.notices: list[str] = []
        for line in span.lines():
            condition, rest, notices = parse_conditions(line, self.vocabulary, comma="&&", subject=attrgetter("target"))
            self.notices += [f"line {line.line}: {notice}" for notice in notices]
            if condition:
                self._add(condition, parse_settings(rest))
            else:
                default += parse_settings(rest)
        if default or not self._lines:
            self._add(None, default)
        self.notices += [notice for _, options in self._lines for notice in options.notices]

    def _add(self, condition: Condition | None, settings: list[Setting]) -> None:
        self._lines.append((condition, configure(self.model, map(WrittenAssignment.of, settings))))

    def choose(self, facts: FileFacts) -> F | None:
        """The options for a file, or None if the rule leaves it out."""
        for condition, options in self._lines:
            if condition is None or condition.holds(facts):
                return options if admits(options.pattern, options.ignore, facts.target) else None
        return None


class ForceRule(_Lines[ForceOptions]):
    model, vocabulary = ForceOptions, QUEUED_FILE


class AliasRule(_Lines[AliasOptions]):
    model, vocabulary = AliasOptions, without_dates(ALIASED_FILE)
