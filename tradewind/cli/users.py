"""Commands on the console's users and API clients."""

from cyclopts import App

from rules.access import Role
from tasks.operations import accounts
from tradewind.cli.output import Json, print_json_list, print_table, say
from tradewind.cli.reading import secret_from_stdin

user = App(name="user", help="Manage the console's users and API clients.")


@user.command
def add(name: str, /, *, role: Role = Role.VIEWER, client: bool = False, password_stdin: bool = False) -> None:
    """Add a user or an API client. Its password is made up and shown once, unless you give one.

    Parameters
    ----------
    name
        The user's name, or the client's id.
    role
        A viewer (the default) looks, an operator also steers, and an administrator also changes the catalogue.
    client
        It is a program, which uses the API and /metrics with HTTP Basic authentication.
    password_stdin
        Read the password from standard input.
    """
    chosen = _choose(password_stdin)
    accounts.add(name, role, chosen, client=client)
    say(f"Added {name} as {role}." + ("" if password_stdin else f" The password is {chosen}"))


@user.command
def password(name: str, /, *, password_stdin: bool = False) -> None:
    """Replace a password, and end the user's sessions.

    Parameters
    ----------
    name
        The user's name, or the client's id.
    password_stdin
        Read the password from standard input, instead of making one up.
    """
    chosen = _choose(password_stdin)
    accounts.set_password(name, chosen)
    say(f"The password of {name} is {'changed.' if password_stdin else chosen}")


@user.command
def role(name: str, role: Role, /) -> None:
    """Change the role of a user or an API client, with effect from the next request."""
    accounts.set_role(name, role)
    say(f"The role of {name} is {role}.")


@user.command
def remove(name: str, /) -> None:
    """Remove a user or an API client. The change log keeps the name."""
    accounts.remove(name)
    say(f"{name} is removed.")


@user.command(name="list")
def list_all(*, json: Json = False) -> None:
    """Show the users and API clients."""
    records = accounts.listed()
    if json:
        print_json_list(records)
    else:
        print_table(["name", "kind", "role", "created"], (list(record.values()) for record in records))


def _choose(from_stdin: bool) -> str:
    return secret_from_stdin("password").partition("\n")[0].rstrip("\r") if from_stdin else accounts.new_password()
