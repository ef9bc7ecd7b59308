"""What a discovery cycle's last look shows to be keeping files from coming, as Problems of its Host."""

from itertools import islice

from models.catalogue.destinations import Destination, Host
from models.events import problems
from models.events.problems import Problem, ProblemKind
from rules.names import command
from rules.units import HOUR, MINUTE, counted, format_time
from rules.verdicts import UNSETTLED
from tasks.acquisition.listing import ListingResult

NAMED = 3  # of a listing's problems
RESTLESS = 60  # times its `settle`: a file that has been unsettled for so long is a Problem
HELD_FOR = HOUR  # mirrors answer in turn, so the Problem outlasts a look that meets a fresh one


def update(dest: Destination, host: Host, found: ListingResult, listing_problems: list[str]) -> None:
    for kind, said in (
        (ProblemKind.LISTING, _listing(dest, [*listing_problems, *found.absent])),
        (ProblemKind.SETTLING, _settling(dest, found)),
        (ProblemKind.HELD_BACK, _held_back(dest, host, found)),
    ):
        now = [Problem(dest.id, f"{host.name}: {said[0]}", said[1], host.name)] if said else []
        problems.update(kind, now, destination_id=dest.id, subject=host.name)


def _listing(dest: Destination, causes: list[str]) -> tuple[str, str] | None:
    if not causes:
        return None
    message = "; ".join(islice(causes, NAMED)) + ("; and more" if len(causes) > NAMED else "")
    return message, f"{command('discover', dest.name, '--dry-run')} shows each entry"


def _settling(dest: Destination, found: ListingResult) -> tuple[str, str] | None:
    restless = [
        (known.noticed_at, file.path, key)
        for key, file in found.found.items()
        if (known := found.record(key)).stage in UNSETTLED
        and (found.verdicts[key].waits or known.misses)
        and found.look.began - known.noticed_at > (RESTLESS * file.line.options.settle or 10 * MINUTE)
    ]
    if not restless:
        return None
    since, path, key = min(restless)
    cause = found.reason(key) if found.verdicts[key].waits else "is open for writing, or changes as it is read"
    more = f", nor {counted(len(restless) - 1, 'other file')}" if len(restless) > 1 else ""
    return (
        f"{path} has not settled since {format_time(since)} ({cause}){more}",
        "A file is sent only once it has stopped changing; look at what writes it, or leave it out of the Directory",
    )


def _held_back(dest: Destination, host: Host, found: ListingResult) -> tuple[str, str] | None:
    held = [
        file.path for key, file in found.found.items() if (found.record(key).held_at or 0) > found.look.began - HELD_FOR
    ]
    if not held:
        return None
    more = f" and {counted(len(held) - 1, 'other file')}" if len(held) > 1 else ""
    take = command("discover", dest.name, "--host", host.name, "--take-older")
    return (
        f"an older version of {held[0]}{more} is being offered, and is held back",
        f"A mirror or a cache may be lagging. If the source has gone back on purpose, {take} takes it",
    )
