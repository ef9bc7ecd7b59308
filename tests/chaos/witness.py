"""What the recipients' servers did to their directories, in the kernel's order. It knows nothing of Tradewind."""

import hashlib
import os
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inotify_simple import INotify, flags

from tests.chaos.content import Version, recognise


class Place(NamedTuple):
    host: str
    destination: str


class Partial(NamedTuple):
    """A temporary file came or went."""

    place: Place
    name: str
    change: str  # opened, closed, renamed or deleted


class Exposed(NamedTuple):
    """A file was written under its final name."""

    place: Place
    name: str


@dataclass
class Arrival:
    place: Place
    name: str
    at: float
    version: Version | None = None  # None if it wasn't whole
    checksum: str | None = None  # None if another replaced it before it could be read


class Mark(NamedTuple):
    """Something that the campaign did, placed among the rest."""

    what: str
    subject: str = ""
    value: object = None


_CHANGES = {flags.CREATE: "opened", flags.CLOSE_WRITE: "closed", flags.MOVED_FROM: "renamed", flags.DELETE: "deleted"}


class Witness:
    def __init__(self, directories: dict[Place, Path], marks: Path, takes_away: set[Place], *, remembers=True):
        self.story = [] if remembers else deque(maxlen=1)
        self.arrivals = 0
        self.missed_events = False
        self._directories, self._takes_away, self._remembers = directories, takes_away, remembers
        self._marks_at, self._marks, self._marking = marks, [], threading.Lock()
        self._latest = {}  # by place and name: the last arrival, and which file was read for it
        self._inotify, self._ended = INotify(), threading.Event()
        self._places = {
            self._inotify.add_watch(path, sum(_CHANGES) | flags.MOVED_TO): place for place, path in directories.items()
        }
        marks.mkdir()
        self._inotify.add_watch(marks, flags.CREATE)
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        self._inotify.close()

    def mark(self, what, subject="", value=None):
        with self._marking:
            self._marks.append(Mark(what, subject, value))
            (self._marks_at / str(len(self._marks) - 1)).touch()

    def _watch(self):
        while (events := self._inotify.read(timeout=200, read_delay=10)) or not self._ended.is_set():
            for event in events:
                if event.mask & flags.Q_OVERFLOW:
                    self.missed_events = True
                elif event.name:
                    self._note(self._places.get(event.wd), event.name, event.mask)

    def _note(self, place, name, mask):
        if place is None:
            self.story.append(self._marks[int(name)])
        elif name.startswith("."):
            self.story.append(Partial(place, name, _CHANGES.get(mask, "opened")))
        elif mask == flags.MOVED_TO:
            self.story.append(self._read(Arrival(place, name, time.time())))
            self.arrivals += 1
        elif mask == flags.CLOSE_WRITE:
            self.story += [Exposed(place, name), self._read(Arrival(place, name, time.time()))]
            self.arrivals += 1

    def _read(self, arrival):
        path, identity = self._directories[arrival.place] / arrival.name, None
        earlier, read_before = self._latest.get((arrival.place, arrival.name), (None, None))
        try:
            with path.open("rb") as file:
                status, content = os.fstat(file.fileno()), file.read()
        except FileNotFoundError:
            pass
        else:
            identity = status.st_ino, status.st_mtime_ns
            arrival.version, arrival.checksum = recognise(content), hashlib.sha256(content).hexdigest()
            if arrival.place in self._takes_away:
                path.unlink()
        if earlier and identity in (None, read_before):  # this is the file that was read for the earlier one
            arrival.version, arrival.checksum = earlier.version, earlier.checksum
            earlier.version = earlier.checksum = None
        if self._remembers:
            self._latest[arrival.place, arrival.name] = arrival, identity
        return arrival
