"""Who may do what in the console, and how often a password may be guessed."""

import math
import re
import threading
import time
from collections.abc import Hashable
from enum import StrEnum

from rules.errors import InputError, TradewindError

SHORTEST_PASSWORD, LONGEST_PASSWORD = 10, 1024
ACCOUNT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")


class Role(StrEnum):
    """Each may do all that the one before it may."""

    VIEWER = "viewer"  # looks
    OPERATOR = "operator"  # steers Destinations, queues and Hosts
    ADMINISTRATOR = "administrator"  # changes the catalogue, and deletes

    def covers(self, needed: str) -> bool:
        return list(Role).index(self) >= list(Role).index(Role(needed))


def check_account_name(name: str) -> str:
    if not ACCOUNT_NAME.fullmatch(name):
        raise InputError("a name is up to 64 letters, digits and _ . @ -, and starts with a letter or digit")
    return name


def check_password(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD or not password.isprintable():
        raise InputError(f"a password is {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} printable characters")
    return password


class ThrottledError(TradewindError):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"too many failed logins; try again in {seconds} s")
        self.seconds = seconds


class Throttle:
    """Limits failed logins from an address, so that a stranger elsewhere can't lock a user out.

    An attempt counts from its start, or many could be made at once, and is forgiven when it succeeds.
    """

    WINDOW = 300.0  # seconds
    FOR_ONE_NAME, FOR_ALL_NAMES = 5, 30

    def __init__(self) -> None:
        self._attempts: list[tuple[float, Hashable, str]] = []
        self._lock = threading.Lock()

    def attempt(self, address: Hashable, name: str) -> None:
        with self._lock:
            now = time.time()
            self._attempts = [each for each in self._attempts if each[0] > now - self.WINDOW]
            its = [each for each in self._attempts if each[1] == address]
            same = [each for each in its if each[2] == name]
            for attempts, most in ((same, self.FOR_ONE_NAME), (its, self.FOR_ALL_NAMES)):
                if len(attempts) >= most:
                    raise ThrottledError(math.ceil(attempts[0][0] + self.WINDOW - now))
            self._attempts.append((now, address, name))

    def forgive(self, address: Hashable, name: str) -> None:
        with self._lock:
            self._attempts = [each for each in self._attempts if each[1:] != (address, name)]
