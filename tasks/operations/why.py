"""In plain words: what a queue or a file is waiting for, and what to do about it."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from models.catalogue.destinations import Destination, Host, destination_row, lines
from models.cluster import pauses, slots
from models.cluster.fleet import fleet
from models.db.ledger import reading
from models.events import alarms, problems
from models.queue import attempts
from models.queue.attempts import Ending
from models.queue.tables import Transfer
from models.queue.unrouted import UNROUTED
from models.reports import misread, queue_state
from models.reports.queue_state import FileCount
from rules.catalogue.hosts import HostType
from rules.errors import HostError, InputError
from rules.failover import Selection
from rules.limits import Pool, line_tag, upper_bound
from rules.names import command
from rules.statuses import FINISHED, QUEUED, State, Status
from rules.units import counted, format_duration, format_size, format_time
from rules.verdicts import Verdict
from tasks.acquisition.dry_run import try_discovery


class Finding(NamedTuple):
    what: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.what}. {self.advice}." if self.advice else f"{self.what}."


def about_queue(dest: Destination) -> list[Finding]:
    with reading() as db:
        backlog = queue_state.backlog(db, dest)
        found = [Finding(f"{text[0].upper()}{text[1:]}", "Look at its source") for text in alarms.missed(db, dest)]
    found += _problems(dest)
    if dest.origins:
        found += _obstacles(dest, Pool.RETRIEVAL, busy=bool(backlog.to_retrieve.files))
    found += _obstacles(dest, Pool.DISSEMINATION, busy=bool(backlog.due.files))
    to_retrieve, due, following, scheduled, retrying, held, failed = backlog
    if to_retrieve.files:
        found.append(Finding(f"To retrieve: {_amount(to_retrieve)}"))
    if due.files:
        found.append(Finding(f"Due: {_amount(due)}{_time_needed(dest, due)}"))
    if following.files:
        with reading() as db:
            follower = queue_state.first_follower(db, dest)
            first = follower and queue_state.awaited_by(db, follower)
        example = f", as {follower.target} is for {first.target}" if follower and first else ""
        found.append(Finding(f"Waiting for other files to go first: {_amount(following)}{example}"))
    if retrying.files:
        until = f"the first until {format_time(retrying.first_at or 0)} ({retrying.error})"
        found.append(Finding(f"Put off: {_amount(retrying)}, {until}", f"{command('flush', dest.name)} tries them now"))
    if scheduled.files:
        found.append(Finding(f"For later: {_amount(scheduled)}, the first at {format_time(scheduled.first_at or 0)}"))
    if held.files and dest.disseminates:
        advice = f"{command('requeue', dest.name, 'status=HOLD')} releases them"
        found.append(Finding(f"On standby: {_amount(held)}", advice))
    if failed.files:
        advice = f"{command('transfers', dest.name, 'status=FAIL')} lists them"
        found.append(Finding(f"Failed in the last day: {_amount(failed)} ({failed.error})", advice))
    return list(dict.fromkeys(found)) or [Finding(f"Nothing of {dest.name} is waiting")]


def about_file(dest: Destination, name: str) -> list[Finding]:
    with reading() as db:
        transfer = queue_state.find_transfer(db, dest, name)
    found = list(about_transfer(dest, transfer) if transfer else _about_unqueued(dest, name))
    return found if transfer and transfer.status in FINISHED else found + _problems(dest)


def _problems(dest: Destination) -> list[Finding]:
    with reading() as db:
        noted = problems.by_destination(db, [dest.id])[dest.id]
    return [
        Finding(f"Problem: {problem.message}", problem.advice)
        for problem in dict.fromkeys([*noted, *misread.problems_of(dest)])
    ]


def about_transfer(dest: Destination, transfer: Transfer) -> Iterator[Finding]:
    it, this = f"{transfer.target} (transfer {transfer.id})", f"id={transfer.id}"
    host = dest.hosts[transfer.host_id].name if transfer.host_id in dest.hosts else "its Host"
    since, ended = format_time(transfer.started_at or 0), format_time(transfer.finished_at or 0)
    with reading() as db:
        first = queue_state.awaited_by(db, transfer) if transfer.status in (Status.SCHE, *QUEUED) else None
        proofs = [each for each in attempts.read(db, transfer.id) if each["outcome"] == Ending.DELIVERED]
    if proofs and (transfer.status != Status.DONE or len(proofs) > 1):
        yield Finding(f"{it} was first delivered to {proofs[0]['host']} at {proofs[0]['finished']}")
    if first:
        cause = "is a mark" if transfer.mark else "goes to the same path as an older product"
        yield Finding(f"{it} {cause}, and waits for {first.target}")
        yield from about_transfer(dest, first)
        return
    match transfer.status:
        case Status.DONE:
            yield Finding(f"{it} was delivered to {host} at {ended}, as {transfer.delivered or transfer.target}")
        case Status.FAIL | Status.STOP:
            verb = "failed" if transfer.status == Status.FAIL else "was stopped"
            yield Finding(
                f"{it} {verb} at {ended}: {transfer.error}", f"{command('requeue', dest.name, this)} tries it again"
            )
        case Status.EXEC:
            yield Finding(f"{it} is being sent to {host}, since {since}")
        case Status.FETC:
            yield Finding(f"{it} is being retrieved from {host}, since {since}")
        case Status.SCHE:
            yield Finding(f"{it} has been discovered, and waits to be retrieved")
            yield from _obstacles(dest, Pool.RETRIEVAL, busy=True)
        case Status.HOLD if dest.disseminates:
            yield Finding(f"{it} is on standby", f"{command('requeue', dest.name, this)} releases it")
        case Status.HOLD:
            yield Finding(f"{it} is stored" + (f", but {transfer.error}" if transfer.error == UNROUTED else ""))
            yield from _obstacles(dest, Pool.DISSEMINATION, busy=False)
        case _ if transfer.scheduled_at > time.time():
            advice = f"{command('reschedule', dest.name, 'now', this)} sends it sooner"
            yield Finding(f"{it} is scheduled for {format_time(transfer.scheduled_at)}", advice)
        case _ if (transfer.waits_until or 0) > time.time():
            what = f"{it} is put off until {format_time(transfer.waits_until or 0)}, after {transfer.error}"
            yield Finding(what, f"Mend that, and {command('flush', dest.name)} tries it now")
        case _:
            with reading() as db:
                ahead = queue_state.ahead_of(db, dest, transfer)
            if ahead.files:
                advice = f"{command('prioritize', dest.name, 0, this)} moves it up"
                yield Finding(f"{it} is queued behind {_amount(ahead)}{_time_needed(dest, ahead)}", advice)
            else:
                yield Finding(f"{it} is next")
            yield from _obstacles(dest, Pool.DISSEMINATION, busy=True)


def _about_unqueued(dest: Destination, name: str) -> Iterator[Finding]:
    """Discovery doesn't record what it skips, so this lists the Hosts afresh."""
    yield Finding(f"{dest.name} has no transfer of {name}")
    for host in (host for host in dest.hosts.values() if host.spec.type is HostType.ACQUISITION):
        try:
            entries, notes = try_discovery(dest, host.name)
        except (HostError, InputError) as error:
            yield Finding(f"It can't be looked for: {error}", f"{command('probe', host.name)} tests that Host")
            continue
        listed = [
            each for each in entries if name in (each["path"], each["target"]) or each["path"].endswith(f"/{name}")
        ]
        if not listed:
            yield Finding(
                "; ".join([f"It is not among the {len(entries):,} entries that {host.name} lists", *notes[:3]])
            )
        for entry in listed[:5]:
            yield from _about_listed(dest, host, entry["path"], entry["reason"], selected=entry["selected"])


def _about_listed(dest: Destination, host: Host, path: str, reason: str, *, selected: bool) -> Iterator[Finding]:
    it = f"{host.name} lists {path}"
    if reason == Verdict.KNOWN:
        yield Finding(f"{it}, which was marked as seen, or was taken long ago, or repeats bytes that were already sent")
    elif reason == Verdict.HELD_BACK:
        yield Finding(f"{it}, but it {reason}")
    elif not selected:
        yield Finding(
            f"{it}, and discovery skips it: {reason}", "If it is wanted, change that Host's Directory or Properties"
        )
    elif host.id not in dest.sources:
        yield Finding(f"{it}, but is not in use", "Enable the Host, and the Destination's `acquisition`")
    else:
        yield Finding(
            f"{it}, and the next discovery takes it ({reason})", f"{command('discover', dest.name)} starts one now"
        )
        yield from _obstacles(dest, Pool.RETRIEVAL, busy=False)


def _amount(group: FileCount) -> str:
    return f"{counted(group.files, 'file')} ({format_size(group.bytes)})"


def _time_needed(dest: Destination, group: FileCount) -> str:
    with reading() as db:
        rate = queue_state.recent_rate(db, dest)
    if rate is None:
        return "; nothing has been delivered lately to tell the time from"
    seconds = max(group.files / rate[0], group.bytes / rate[1] if rate[1] else 0, 1)
    rounded = round(seconds) if seconds < 600 else round(seconds / 60) * 60
    return f", about {format_duration(rounded)} at the recent {rate[0]:,.1f} files and {format_size(rate[1])} a second"


def _obstacles(dest: Destination, pool: Pool, *, busy: bool) -> Iterator[Finding]:
    """What keeps lanes from working. `busy` says that there are files for them."""
    with reading() as db:
        row, states = destination_row(db, dest.id), lines(db, dest.id)
        paused = pauses.load(db)
    if not dest.spec.enabled:
        yield Finding(f"{dest.name} is disabled", "Set `enabled: true` in the catalogue")
        return
    if dest.waits_for_settings(pool):  # which is among its Problems
        return
    if not dest.may_start(pool, row.state):
        cause = f", because {row.state_reason}" if row.state == State.HELD and row.state_reason else ""
        yield Finding(f"{dest.name} is {row.state}{cause}", f"{command('release', dest.name)} makes it active")
        return
    selection, blocked = Selection(**row.selection), False
    if pool is Pool.RETRIEVAL:
        hosts = list(dest.origins.values())
        if blocked := bool(row.full_since):
            yield Finding(
                f"The store has no room for {dest.name}, so retrieval is paused",
                "Free disk space, raise `max_stored`, or let deliveries catch up",
            )
    elif not dest.disseminates:
        yield Finding(f"{dest.name} has no Dissemination Host, so its files rest in HOLD")
        return
    elif not dest.recipients:
        yield Finding(f"Every Dissemination Host of {dest.name} is disabled", "`tradewind enable HOST` brings one back")
        return
    else:
        hosts = [dest.hosts[selection.host(dest.recipients)]]
        if (primary := next(iter(dest.recipients))) != hosts[0].id:
            cause = f"{dest.hosts[primary].name} failed ({states[primary].error})"
            what = f"Deliveries go to the fallback {hosts[0].name}, since {cause}"
            yield Finding(what, f"{command('reconfigure', dest.name)} goes back now")
        if blocked := bool(opens := dest.opens_at()):
            yield Finding(f"Its scheduler.activeTimeRange lets no delivery start until {format_time(opens)}")
    for host in hosts:
        line = states[host.id]
        if line.error:
            blocked, retry_at = True, selection.paused_until if pool is Pool.DISSEMINATION else line.retry_at
            retry = f", and is tried again at {format_time(retry_at)}" if retry_at > time.time() else ""
            advice = f"{command('probe', host.name)} tests it, and {command('flush', dest.name)} tries it now"
            yield Finding(f"{host.name} is failing ({line.error}){retry}", advice)
        elif upper_bound(dest.limits(host)) == 0:
            blocked = True
            yield Finding(f"A connection limit of 0 lets nothing start on {host.name}", "Raise `max_connections`")
        elif busy:
            yield from _full_limits(dest, host)
        if pool is Pool.RETRIEVAL and pauses.of_polls(dest.name, host.name) in paused:
            yield Finding(f"The polls of {host.name} are paused", "Resume their schedule in Prefect")
    if pauses.of_group(group := dest.spec.transfer_group) in paused:
        yield Finding(f"Nothing starts, because the work pool {group} is paused", "Resume it in Prefect")
    elif busy and not blocked and not fleet().away_stores:
        yield from _missing_movers(group)


def _full_limits(dest: Destination, host: Host) -> Iterator[Finding]:
    with reading() as db:
        held = [request for request in slots.slot_requests(db) if request.granted_at is not None]
    ours = sum(line_tag(dest.name, host.name) in request.limits for request in held)
    for tag, limit in dest.limits(host).items():
        if 0 < limit <= sum(tag in request.limits for request in held):
            others = f", {limit - ours} of them by other Destinations or Hosts" if ours < limit else ""
            yield Finding(f"All {limit} slots of the limit {tag} are in use{others}", "Raise it to go faster")
            return


def _missing_movers(group: str) -> Iterator[Finding]:
    if not fleet().serving(group):
        yield Finding(f"No Mover of the group {group} is running", "Start `tradewind up`")
    elif away := [mover.name for mover in fleet().movers.values() if mover.group == group and not mover.live]:
        yield Finding(f"It may need a Mover that is away: {', '.join(away)}", "See `tradewind movers`")
