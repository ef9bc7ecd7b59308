"""The Directory as a Dissemination Host's path template, and as the other types' base path."""

import re
from typing import NamedTuple

from rules.errors import FileError
from rules.facts import TransferFacts
from rules.language.conditions import Condition, parse_conditions
from rules.language.secrets import refuse_secrets
from rules.language.source import Span, Written
from rules.language.tokens import Phrase
from rules.names import climbs, rewritten_target
from rules.scripts import Script, is_script
from rules.vocabulary import TRANSFER

_FROM_THE_FILE = ("dataTransfer", "dataFile", "metadata")
_NAMES_THE_FILE = re.compile(
    r"dataTransfer\[(target|path|name|identity|id)\]|dataFile\[(original|source|id|checksum)\]"
    r"|metadata\[(.*name|.*file|target)\]",
    re.IGNORECASE,
)
_NAMES_IT_WITH_AN_EXTENSION = ("metadata", "dataFile[timeStep]")


class _Path:
    """One path of a template: the operator's own directory, then the part that the file has a say in."""

    def __init__(self, span: Span) -> None:
        whole = Phrase(span, TRANSFER)
        outline = whole.outline.replace("\\", "/")
        last_segment = outline.rfind("/") + 1
        has_extension = re.search(r"\.\w+$", outline)
        names_file = any(
            _NAMES_THE_FILE.fullmatch(token.name)
            or (has_extension and token.name.startswith(_NAMES_IT_WITH_AN_EXTENSION))
            for token in whole.tokens
            if token.start >= last_segment
        )
        starts = [token.start for token in whole.tokens if token.name.startswith(_FROM_THE_FILE)]
        cut = outline.rfind("/", 0, starts[0]) + 1 if starts else len(outline)
        if climbs(outline[cut:]):
            raise span[outline.index("..", cut) :].error(".. can't follow a token whose value comes from the file")
        self._base, self._rest = Phrase(span[:cut], TRANSFER), Phrase(span[cut:], TRANSFER)
        self._separator = "" if names_file else "/"

    def resolve(self, facts: TransferFacts) -> str:
        base = self._base.render(facts)
        if base and not base.endswith(("/", "\\")):
            base += "/"
        return base + rewritten_target(self._rest.render(facts) + self._separator or "/", facts.target)


class _Choice(NamedTuple):
    line: int
    condition: Condition
    path: _Path


class Template(Written):
    """A path, a selector or a script. Threads can share it."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        refuse_secrets(span)
        self._script = Script(span, TRANSFER) if is_script(span) else None
        self._choices: list[_Choice] = []
        self._default: _Path | None = None
        self.notices: list[str] = []
        for line in [] if self._script else span.lines() or [span[:0]]:
            condition, path, notices = parse_conditions(line, TRANSFER, comma="||")
            self.notices += [f"line {line.line}: {notice}" for notice in notices]
            if path.text.startswith("$("):
                raise path.error("a script must be the whole Directory")
            if condition:
                self._choices.append(_Choice(line.line, condition, _Path(path)))
            elif self._default:
                raise line.error("only one line can be without a (condition); start a comment with #")
            else:
                self._default = _Path(path)

    @property
    def runs_script(self) -> bool:
        return self._script is not None

    def resolve(self, facts: TransferFacts) -> str:
        """The whole remote path. A `FileError` fails this transfer only."""
        if self._script:
            path = self._script.result(facts).strip()
            return ("/" if path.startswith("/") else "") + rewritten_target(path or "/", facts.target)
        if self._choices and (winners := self._winners(facts)):
            path = winners[0].path.resolve(facts)
            for rival in winners[1:]:
                if rival.path.resolve(facts) != path:
                    raise FileError(
                        f"lines {winners[0].line} and {rival.line} of the Directory match equally well"
                        " and give different paths"
                    )
            return path
        if not self._default:
            raise FileError("no line of the Directory matches, and it has no default line")
        return self._default.resolve(facts)

    def _winners(self, facts: TransferFacts) -> list[_Choice]:
        """The lines with the most true comparisons, if any holds."""
        scores = [choice.condition.score(facts) for choice in self._choices]
        best = max(1, *scores)
        return [choice for choice, score in zip(self._choices, scores, strict=True) if score == best]


def parse_template(text: str) -> Template:
    """Read a Dissemination Host's Directory. A blank one gives the target itself."""
    return Template(Span.of(text))


def is_directory(path: str) -> bool:
    """Whether one path of a template has the file's target added to it."""
    return bool(_Path(Span.of(path))._separator)


def base_path(text: str) -> str:
    """The Directory of a Source, Backup, Replication or Proxy Host: its first line, up to the first `$`.

    A selector gives no base path. The result is a prefix, as written: it may end in the middle of a name.
    """
    span = Span.of(text)
    refuse_secrets(span)
    first = next((line.text for line in span.lines()), "")
    return "" if first.startswith("(") else first.partition("$")[0]
