"""The terms on which a Destination queues a file, and when it delivers."""

from typing import NamedTuple

from rules.errors import FileError, InputError, ParseError
from rules.facts import NO_METADATA, FileFacts, Stamp
from rules.language.dates import DateRule
from rules.metadata import Metadata, parse_metadata, product_step
from rules.names import clean_target
from rules.properties import DestinationProperties
from rules.properties.destination import IncomingOptions, SchedulerOptions
from rules.properties.per_file import TimingOptions, admits
from rules.units import parse_period, parse_time

_NO_DEFAULTS = IncomingOptions.model_construct()


class Request(NamedTuple):
    """What a submission or a listing asks for. None is "not said", which leaves it to the Destination."""

    target: str
    priority: int | None = None
    at: float | None = None
    delay: float | None = None
    lifetime: float | None = None
    standby: bool | None = None
    metadata: Metadata = NO_METADATA
    original: str = ""
    file_time: float | None = None
    acquired: bool = False


def make_request(
    *,
    priority: int | None = None,
    at: str | None = None,
    delay: str | None = None,
    lifetime: str | None = None,
    metadata: str | None = None,
    standby: bool = False,
) -> Request:
    """A submission's options as an operator types them. The target is left to be filled in for each file.

    An empty time or duration is refused: it is what a shell makes of a variable that isn't set.
    """
    try:
        labels = parse_metadata(metadata or "")
    except ParseError as error:
        raise InputError(f"metadata: {error.problem}") from None
    return Request(
        "",
        priority,
        None if at is None else parse_time(at),
        None if delay is None else parse_period(delay),
        None if lifetime is None else parse_period(lifetime),
        standby or None,
        labels,
    )


class Terms(NamedTuple):
    """How a file is queued at one Destination."""

    target: str
    priority: int
    earliest: float  # `--at`, or else when it was requested: an embargo, which nothing advances
    delay: float
    lifetime: float | None
    standby: bool
    metadata: Metadata
    asap: bool = False

    @property
    def scheduled(self) -> float:
        return self.earliest + self.delay

    @property
    def expires(self) -> float | None:
        return None if self.lifetime is None else self.scheduled + self.lifetime

    def timed_by(self, options: TimingOptions, imposed: float = 0.0) -> "Terms":
        """`asap` drops the delays so far, but not the part that is `imposed`, nor one that is written beside it."""
        return self._replace(
            delay=(imposed if options.asap else self.delay) + (options.delay or 0.0),
            lifetime=options.lifetime or self.lifetime,
            asap=self.asap if options.asap is None else options.asap,
        )


def queue_terms(request: Request, destination: str, properties: DestinationProperties, now: float) -> Terms:
    """Fill a submission's gaps from `incoming.*`, then impose `scheduler.*`.

    An `InputError` refuses the file.
    """
    incoming = _NO_DEFAULTS if request.acquired else properties.incoming
    facts = FileFacts(
        now,
        destination,
        clean_target(request.target),
        request.original,
        Stamp(None, request.file_time),
        date=DateRule(incoming.date_format),
    )
    try:
        scheduler = _forced(properties.scheduler, facts)
        defaults = incoming.metadata.render(facts) if incoming.metadata else {}
    except FileError as error:
        raise InputError(str(error)) from None
    standby = incoming.standby if request.standby is None else request.standby
    terms = Terms(
        target=facts.target,
        priority=incoming.priority if request.priority is None else request.priority,
        earliest=now if request.at is None else request.at,
        delay=incoming.delay if request.delay is None else request.delay,
        lifetime=incoming.lifetime if request.lifetime is None else request.lifetime,
        standby=standby if scheduler.standby is None else scheduler.standby == "yes",
        metadata={**defaults, **request.metadata},
    )
    check_priority(terms.priority)
    if terms.delay < 0 or (terms.lifetime is not None and terms.lifetime <= 0):
        raise InputError("a delay can't be negative, and a lifetime must be more than 0")
    if product_step(terms.metadata) is None:
        raise InputError("the step in the metadata must be a whole number")
    return terms.timed_by(scheduler)


class Hold(NamedTuple):
    """How a Destination holds a file back, however it came. No alias lifts it."""

    delay: float = 0.0
    standby: bool = False


def hold_on(scheduler: SchedulerOptions | None, facts: FileFacts) -> Hold:
    """Raises `FileError` if `scheduler.force` fails for the file."""
    if scheduler is None or not scheduler.bind_aliases:
        return Hold()
    scheduler = _forced(scheduler, facts)
    return Hold(scheduler.delay or 0.0, scheduler.standby == "yes")


def check_priority(priority: int) -> int:
    if not 0 <= priority <= 99:
        raise InputError(f"the priority must be from 0 to 99, not {priority}")
    return priority


def _forced(scheduler: SchedulerOptions, facts: FileFacts) -> SchedulerOptions:
    """The scheduler's options as `scheduler.force` has them for one file."""
    forced = scheduler.force.choose(facts) if scheduler.force else None
    if not forced:
        return scheduler
    overrides = {name: getattr(forced, name) for name in forced.model_fields_set - {"pattern", "ignore"}}
    return scheduler.model_copy(update={"delay": None, **overrides} if forced.asap else overrides)


def next_opening(scheduler: SchedulerOptions, now: float) -> float:
    """`now` if a delivery may start now, or else when `scheduler.activeTimeRange` next lets one."""
    return scheduler.active_time_range.next_open(now) if scheduler.active_time_range else now


def is_duplicate(
    scheduler: SchedulerOptions, destination: str, target: str, earlier: Stamp, new: Stamp, *, sent: bool
) -> bool:
    """Whether `scheduler.requeueon` holds a new version of a target, in favour of an earlier one.

    `sent` says that the earlier one is delivered or on its way, which settles a draw. Raises `FileError`
    if the expression fails.
    """
    rule = scheduler.requeue_on
    if not rule or not admits(scheduler.requeue_pattern, scheduler.requeue_ignore, target):
        return False

    def beats(second: Stamp, first: Stamp) -> bool:
        return rule.holds(FileFacts(0.0, destination, target, stamp=second, earlier=first))

    return not beats(new, earlier) and (sent or beats(earlier, new))
