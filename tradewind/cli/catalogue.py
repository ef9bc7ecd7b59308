"""Commands on Hosts and Destinations."""

from dataclasses import asdict

from rules.catalogue.document import LARGEST_FILE
from rules.catalogue.file import read_catalogue, write_catalogue
from rules.scheduling import make_request
from rules.units import counted, parse_size
from tasks.acquisition.dry_run import preview_paths
from tasks.operations import actions
from tradewind.cli.output import (
    Destination,
    Json,
    print_json,
    print_json_list,
    print_table,
    say,
    spinner,
    system_user,
    warn,
)
from tradewind.cli.reading import File, content_of


def apply(file: File, /, *, dry_run: bool = False, prune: bool = False, json: Json = False) -> None:
    """Check a catalogue file, and make the Hosts and Destinations that it names match it.

    Parameters
    ----------
    file
        The catalogue, in YAML; `-` reads standard input.
    dry_run
        Show the changes, and make none.
    prune
        Also remove the Hosts and Destinations that the file doesn't name.
    """
    with content_of(file, LARGEST_FILE) as content, spinner("Applying"):
        catalogue, notices = read_catalogue(content)
        result = actions.apply(catalogue, actor=system_user(), prune=prune, dry_run=dry_run)
    if json:
        print_json([asdict(change) for change in result.changes])
    else:
        for change in result.changes:
            say(str(change))
        count = counted(len(result.changes), "change")
        say("No changes." if not result.changes else f"Would make {count}." if dry_run else f"Made {count}.")
    warn([*notices, *result.warnings])


def export(*, json: Json = False) -> None:
    """Print the catalogue as YAML that `apply` takes. It holds no secrets."""
    if json:
        print_json(actions.export().written())
    else:
        print(write_catalogue(actions.export()), end="")


def preview(
    destination: Destination,
    target: str,
    /,
    *,
    size: str = "0",
    priority: int | None = None,
    at: str | None = None,
    metadata: str = "",
    json: Json = False,
) -> None:
    """Show the path that a file would get on each Host, of a Destination and of its aliases. Nothing is sent.

    Parameters
    ----------
    target
        The name that the file would be submitted under.
    size
        Its size, such as 10MB.
    priority
        As for `submit`.
    at
        As for `submit`.
    metadata
        As for `submit`.
    """
    request = make_request(priority=priority, at=at, metadata=metadata)._replace(target=target, original=target)
    records = list(preview_paths(actions.destination_named(destination), request, parse_size(size)))
    if json:
        print_json_list(records)
    else:
        columns = ["destination", "via", "host", "priority", "scheduled"]
        shown = (r | {"scheduled": "on standby"} if r["standby"] else r for r in records)
        rows = ([*(r[name] for name in columns), r["path"] or f"({r['error']})"] for r in shown)
        print_table([*columns, "path"], rows, ["priority"])


def trust(host: str, fingerprint: str, /) -> None:
    """Accept a new SSH host key, once the server's owner has confirmed it.

    Parameters
    ----------
    host
        The Host's name.
    fingerprint
        The new key, as the error message or `ssh-keygen -l` prints it.
    """
    result = actions.trust(host, fingerprint)
    say(f"The key of {host} is now {fingerprint}.")
    warn(result.warnings)
