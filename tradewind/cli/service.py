"""Commands that run an installation."""

import os
import shlex

from deployments.client.environment import client_variables
from models.settings import settings
from tradewind.cli.output import say, warn


def up() -> None:
    """Run the Prefect server, a Mover and the console in the foreground, until SIGINT or SIGTERM."""
    from deployments.server.files import check_server_files
    from tradewind.launcher import running, way_in

    config = settings()
    say(f"Starting in {config.home}")
    warn(check_server_files())
    with running(say) as stopping:
        login = "; `tradewind env` shows its password" if config.api_auth else ""
        say(way_in())
        say(f"Ready. The Prefect UI is at {config.ui_url}{login}.")
        stopping.wait()
        say("Stopping.")


def mover(*, name: str | None = None, group: str | None = None) -> None:
    """Run one more Mover, on this machine or another, until SIGINT or SIGTERM.

    Parameters
    ----------
    name
        Its name in the catalogue. By default, the machine's.
    group
        Its Transfer Group. By default the one that the catalogue puts it in, or else `tradewind`.
    """
    from tradewind.launcher import running

    os.environ.update(
        {key: value for key, value in [("TRADEWIND_MOVER_NAME", name), ("TRADEWIND_GROUP", group)] if value}
    )
    with running(say, mover_only=True) as stopping:
        say(f"Ready. The Mover {settings().mover_name} is taking runs.")
        stopping.wait()


def demo(*, once: bool = False) -> None:
    """Forward a sample feed between local SFTP servers, losing the primary half-way.

    It runs in a new temporary directory, and touches no other installation.

    Parameters
    ----------
    once
        Exit when every byte is verified, instead of running on.
    """
    from tradewind.demo.story import tell

    tell(say, once=once)


def env() -> None:
    """Print `export` lines that point the Prefect CLI at this installation."""
    for name, value in client_variables().items():
        print(f"export {name}={shlex.quote(value)}")
