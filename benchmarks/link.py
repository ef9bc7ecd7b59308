"""Distance: the delay relay, in a process of its own so that it shares no interpreter lock with the harness."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.servers.relay import Relay

LOOPBACK = "127.0.0.1"
PROJECT = Path(__file__).parents[1]


@contextmanager
def link_to(port: int, round_trip: float, host: str = LOOPBACK, same_ports: Sequence[int] = ()) -> Iterator[int]:
    """The port on `host` that reaches a server `round_trip` seconds away. With no delay there is no relay."""
    if not round_trip:
        yield port
        return
    command = [sys.executable, "-m", __name__, *map(str, (host, round_trip, port, *same_ports))]
    with subprocess.Popen(command, cwd=PROJECT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        assert relay.stdout
        yield int(relay.stdout.readline())


def _serve(host: str, round_trip: str, port: str, *same_ports: str) -> None:
    with Relay(int(port), round_trip=float(round_trip), host=host, same_ports=map(int, same_ports)) as relay:
        print(relay.port, flush=True)
        sys.stdin.read()  # until the harness lets go, or dies


if __name__ == "__main__":
    _serve(*sys.argv[1:])
