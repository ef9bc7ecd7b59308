"""Network namespaces that stand for other machines. Each has only a loopback, and a link that can be cut."""

import ctypes
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers import require
from tests.servers.relay import Relay


@dataclass(frozen=True)
class Machine:
    prefix: list  # runs a command there
    link: Relay


@contextmanager
def machine(ports):
    """There, each of those ports leads to the same port here, through `link`."""
    ip, name = require("ip", "/usr/sbin", "/sbin"), f"tradewind-{secrets.token_hex(4)}"
    if subprocess.run([ip, "netns", "add", name], capture_output=True).returncode:
        pytest.skip("making a network namespace takes root")
    try:
        subprocess.run([ip, "-netns", name, "link", "set", "lo", "up"], check=True)
        with ThreadPoolExecutor(1) as visitor:  # a thread of its own goes there, and its sockets stay
            link = visitor.submit(_listen_in, name, ports).result()
        with link:
            yield Machine([ip, "netns", "exec", name], link)
    finally:
        subprocess.run([ip, "netns", "delete", name], check=True)


def _listen_in(name, ports):
    with Path("/run/netns", name).open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(os.strerror(ctypes.get_errno()))
    return Relay(ports[0], same_ports=ports)
