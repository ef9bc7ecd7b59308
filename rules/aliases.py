"""Aliases: a file that is queued at one Destination is queued at others too."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from rules.errors import FileError, InputError, ParseError
from rules.facts import FileFacts
from rules.language.source import Span, suggestion
from rules.names import rewritten_target
from rules.properties import DestinationProperties
from rules.properties.destination import SchedulerOptions
from rules.properties.per_file import AliasOptions, AliasRule
from rules.scheduling import Terms, hold_on

__all__ = ["AliasRule", "Graph", "Route", "Routing", "alias_rules", "parse_alias_rule", "route"]

Graph = Mapping[str, Mapping[str, AliasRule]]  # sender, then receiver
Schedulers = Mapping[str, SchedulerOptions]  # by Destination

_FOR_EVERY_ALIAS = "pattern"


class Route(NamedTuple):
    """How a file reaches one receiver."""

    destination: str
    sender: str
    terms: Terms


class Routing(NamedTuple):
    routes: list[Route]  # each comes after the route to its sender
    problems: dict[str, str]  # receivers that may have wanted the file and don't get it, with the reason


def parse_alias_rule(text: str) -> AliasRule:
    """A blank rule forwards every file as it is."""
    return AliasRule(Span.of(text))


def alias_rules(aliases: Mapping[str, str], properties: DestinationProperties) -> dict[str, AliasRule]:
    """One sender's rules, from its aliases (receiver: rule) and its `alias.*` Properties."""
    for name in properties.alias:
        if name not in aliases and name != _FOR_EVERY_ALIAS:
            raise InputError(f"alias.{name} is a rule, but there is no alias to {name}{suggestion(name, aliases)}")
    rules = {}
    for name, text in aliases.items():
        if text.strip() and name in properties.alias:
            raise InputError(f"the alias to {name} has a rule of its own and one in alias.{name}; keep one")
        inherited = None if text.strip() else properties.alias.get(name, properties.alias.get(_FOR_EVERY_ALIAS))
        try:
            rules[name] = inherited or parse_alias_rule(text)
        except ParseError as error:
            raise ParseError(f"alias to {name}: {error.problem}", error.line, error.column) from None
    return rules


def route(graph: Graph, origin: str, terms: Terms, now: float, schedulers: Schedulers) -> Routing:
    """Every other Destination that gets a file, once each, by the shortest chain whose rules let it through.

    So a direct alias keeps its own rule, whatever longer chains lead to the same receiver. `terms` are those
    at the origin, whose own hold is in them already.
    """
    routes: dict[str, Route] = {}
    problems: dict[str, str] = {}
    if not graph.get(origin):
        return Routing([], problems)
    # Each sender comes with the part of its delay that Destinations have imposed.
    senders = deque([(origin, terms, _imposed(schedulers.get(origin), FileFacts(now, origin, terms.target), terms))])
    while senders:
        sender, sent, imposed = senders.popleft()
        # By name, so that the outcome doesn't depend on the order in which the graph was loaded.
        for receiver, rule in sorted(graph.get(sender, {}).items()):
            if receiver == origin or receiver in routes:
                continue
            facts = FileFacts(now, sender, sent.target, alias=receiver)
            try:
                if not (options := rule.choose(facts)):
                    continue
                offered = _offered(sent, options, facts, imposed)
                hold = hold_on(schedulers.get(receiver), FileFacts(now, receiver, offered.target))
            except FileError as error:
                problems[receiver] = f"the alias from {sender} failed: {error}"
                continue
            received = offered._replace(delay=offered.delay + hold.delay, standby=offered.standby or hold.standby)
            problems.pop(receiver, None)
            routes[receiver] = Route(receiver, sender, received)
            if options.recursive:
                senders.append((receiver, received, imposed + hold.delay))
    return Routing(list(routes.values()), problems)


def _imposed(scheduler: SchedulerOptions | None, facts: FileFacts, terms: Terms) -> float:
    """The origin's own part of the delay. A retrieval's terms date from its discovery, and may have less."""
    try:
        return min(hold_on(scheduler, facts).delay, terms.delay)
    except FileError:  # it can't be told, so none is dropped
        return terms.delay


def _offered(terms: Terms, options: AliasOptions, facts: FileFacts, imposed: float) -> Terms:
    if options.target:
        rendered = options.target.render(facts._replace(date=options.date_rule()))
        terms = terms._replace(target=rewritten_target(rendered, terms.target))
    if options.priority is not None:
        terms = terms._replace(priority=options.priority)
    return terms.timed_by(options, imposed)
