"""What an import tells the operator. No secret gets into it."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rules.catalogue.changes import Kind

# `fix` must be seen to before going live, `check` may behave differently, `ignored` has no effect here,
# and `changed` is written differently so that it behaves as it did.
Level = Literal["fix", "check", "ignored", "changed"]
Outcome = Literal["imported", "disabled", "reused", "skipped", "left out"]

_LEVELS: tuple[Level, ...] = ("fix", "check", "ignored", "changed")
_SHORTEST_SECRET = 6  # a shorter one turns up in other words by chance
SECRET_WORD = r"(?:passw(?:or)?d|pwd|secret|token|api[_-]?key|access[_-]?key|signature|\b(?:key|sig|pass|auth))"
_EVIDENT_SECRET = re.compile(
    rf"""
      (?<=://)[^/\s:@]*:[^/\s]+@
    | -----BEGIN[ A-Z]*PRIVATE[ ]KEY(?s:.*?)(?:-----END[ A-Z]*-----|\Z)
    | \bauthorization\s*[:=].*
    | (?<=[?&])[\w-]{{0,40}}{SECRET_WORD}=[^&\s]+
    | \bpassw(?:or)?d\s*[:=]\s*\S+
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Note(NamedTuple):
    level: Level
    settings: tuple[str, ...]  # as OpenECPDS names them
    text: str

    def __str__(self) -> str:
        return f"{self.level}: {', '.join(self.settings)}: {self.text}"


class Notes:
    """Collects the notes on one Host or Destination, and knows its secrets."""

    def __init__(self) -> None:
        self._settings: dict[tuple[Level, str], dict[str, None]] = {}
        self._secrets: set[str] = set()

    def add(self, level: Level, settings: str | list[str], text: str) -> None:
        """Settings with the same text share a note. With no settings, there is none."""
        for setting in [settings] if isinstance(settings, str) else settings:
            self._settings.setdefault((level, text), {})[setting] = None

    @property
    def need_fixing(self) -> bool:
        return any(level == "fix" for level, _ in self._settings)

    def conceal(self, secret: str, public: str = "") -> None:
        """Have `hide` look for a secret, unless it is part of a text that is shown anyway."""
        if len(secret.strip()) >= _SHORTEST_SECRET and secret not in public:
            self._secrets.add(secret.strip())

    def hide(self, text: str) -> str:
        text = _EVIDENT_SECRET.sub("***", text)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def hidden(self, setting: str, text: str) -> str:
        """Free text that is fit to store."""
        if (safe := self.hide(text)) != text:
            self.add("changed", setting, "a secret in it is replaced by ***")
        return safe

    def listed(self) -> list[Note]:
        notes = (Note(level, tuple(map(self.hide, s)), self.hide(text)) for (level, text), s in self._settings.items())
        return sorted(notes, key=lambda note: _LEVELS.index(note.level))


@dataclass
class ReportEntry:
    """What became of one Host or Destination."""

    kind: Kind
    original: str  # its name or nickname in the backup
    name: str | None  # None if it is left out
    outcome: Outcome
    notes: list[Note] = field(default_factory=list)
    destinations: list[str] = field(default_factory=list)  # those that use a Host

    def __str__(self) -> str:
        renamed = f" as {self.name}" if self.name not in (None, self.original) else ""
        users = f" (of {', '.join(self.destinations)})" if self.destinations else ""
        return f"{self.kind} {self.original}{users}: {self.outcome}{renamed}"
