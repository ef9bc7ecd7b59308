"""One directory in one cycle, and the verdict on each of its entries."""

import fnmatch
import re
from collections.abc import Callable
from time import perf_counter

from rules.entries import Entry, Kind
from rules.errors import FileError
from rules.facts import FileFacts, HostFacts, Stamp
from rules.language.patterns import MATCH_TIME, Regex
from rules.listing.selection import Selected, Skipped
from rules.listing.syntax import WrittenLine
from rules.names import LONGEST_TARGET, climbs, rewritten_target
from rules.properties.acquisition import AcquisitionOptions
from rules.vocabulary import LISTING

UNFINISHED = (".tmp", ".part", ".partial", ".filepart")

# A line gives up once slow matches and failures have cost it this many seconds more than its entries earned.
_PATIENCE, _EARNED_BY_AN_ENTRY = 1.5, 0.0005

_PLAIN_NAME = re.compile(rf"(?!\.\.?\Z)[ -.0-\[\]-~]{{1,{LONGEST_TARGET}}}")  # already a clean target
_ABSOLUTE = re.compile(r"[/\\]|\w+://")

LINK = Skipped("is a symbolic link, and useSymlink is off")
"""Only for a link that passes the line's tests."""

_DIRECTORY = Skipped("is a directory")
_LINKED_DIRECTORY = Skipped("is a symbolic link to a directory, which is never followed")
_NOT_A_FILE = Skipped("is not a regular file")
_BROKEN_LINK = Skipped("is a symbolic link that leads to no file that can be read", problem=True)
_UNREAD = Skipped("this row of the listing can't be read", problem=True)
_NESTED = Skipped("is in a sub-directory, and listRecursive is off")
_HIDDEN = Skipped("is hidden: its name starts with a dot")
_TEMPORARY = Skipped("has a temporary name")
_NO_TIME = Skipped("its time is unknown")
_NO_SIZE = Skipped("its size is unknown")
_OUTSIDE = Skipped("its name leads out of the directory", problem=True)

PROBLEMS_IF_NONE_SELECTED = frozenset([LINK, _LINKED_DIRECTORY, _NESTED, _NO_TIME, _NO_SIZE])
"""Verdicts on what may be wanted. Beside selected files they are usual; without any, the feed is getting nothing."""


def listing_facts(options: AcquisitionOptions, host: HostFacts, now: float) -> FileFacts:
    """The facts before there is any file. A `datesource` that needs one gives way to the clock."""
    rule, source = options.date_rule(), options.date_source
    if source and any(token.name not in LISTING for token in source.tokens):
        rule = rule._replace(source=None)
    return FileFacts(now, host.destination, host=host, date=rule, dirdate=rule)


def _leads_out(name: str) -> bool:
    return climbs(name) or bool(_ABSOLUTE.match(name))


def _name_test(regex: Regex) -> tuple[Callable[[str], object], bool, Skipped]:
    return regex.matches, "/" in regex.text, Skipped(f"does not match {{{regex.text}}}")


class Line:
    """For one thread. Its dates are those of the cycle's start, however long the cycle takes."""

    def __init__(
        self,
        written: WrittenLine,
        host_options: AcquisitionOptions,
        host: HostFacts,
        now: float,
        recursive: bool,
        single_file: bool,
    ) -> None:
        self.text = written.text
        self.options = options = written.options
        self.recursive = recursive
        facts = listing_facts(options, host, now)
        path = written.path.render(facts)
        self.listed = path if single_file or not path or path.endswith("/") else path + "/"
        """What to ask the server for."""
        self.path = self.listed[: self.listed.rfind("/") + 1]
        """The directory of its entries. It ends with `/`, or is empty for the login directory."""

        # Each test is a matcher, whether it is given the sub-directories too, and the verdict if it fails.
        self._name_tests: list[tuple[Callable[[str], object], bool, Skipped]] = []
        for wildcard in filter(None, [written.wildcard, options.wildcard_filter]):
            glob = wildcard.render(facts)
            matches = re.compile(fnmatch.translate(glob)).match
            self._name_tests.append((matches, "/" in glob, Skipped(f"does not match {glob}")))
        regex = written.pattern.regex(facts) if written.pattern else None
        if regex:
            self._name_tests.append(_name_test(regex))
        if options.regex_pattern:
            own = regex.text if regex else ".*"
            self._name_tests.append(_name_test(options.regex_pattern.regex(facts._replace(name_pattern=own))))
        self._skips_unfinished = regex is None

        # In a target, `$date` follows the Host's date options and `$dirdate` the line's.
        self._facts = facts._replace(date=host_options.date_rule(), dirdate=options.date_rule())
        self._deletes = options.action == "delete"
        self._measures = bool(options.file_size or options.file_age or options.only_valid_time)
        self._renames = bool(options.target or options.remove_parameters)
        self._wrong_size = Skipped(f"its size is not {options.file_size}")
        self._wrong_age = Skipped(f"its age is not {options.file_age}")
        self._patience = _PATIENCE
        self.given_up: Skipped | None = None
        """Set once a regex or an expression has cost too much. It is then the verdict on every entry."""

    def __repr__(self) -> str:
        return f"Line({self.path!r})"

    def descends(self, entry: Entry) -> bool:
        """Whether to list this entry too. Links are never followed, because they can form loops."""
        return entry.link is None and not entry.fault and self._wants_directory(entry)

    def _wants_directory(self, entry: Entry) -> bool:
        return (
            self.recursive
            and entry.kind is Kind.DIRECTORY
            and (bool(entry.fault) or not _leads_out(entry.name))
            and not (self._skips_unfinished and entry.name.rpartition("/")[2].startswith("."))
        )

    def judge(self, entry: Entry, now: float) -> Selected | Skipped:
        """`entry.name` is relative to `path`. Never raises."""
        if entry.kind is not Kind.FILE and (skipped := self._by_kind(entry)):
            return skipped
        if self.given_up:
            return self.given_up
        started = perf_counter()
        try:
            skipped = self._by_name(entry.name)
            if (spent := perf_counter() - started) > _EARNED_BY_AN_ENTRY:
                self._spend(min(spent, MATCH_TIME), "its regex is too slow")  # any more was not the regex
            elif self._patience < _PATIENCE:
                self._patience += _EARNED_BY_AN_ENTRY
            if not skipped and self._measures:
                skipped = self._by_size_and_age(entry, now)
            return skipped or self._obstacle(entry) or self._select(entry)
        except FileError as error:
            self._spend(perf_counter() - started, str(error))
            return Skipped(str(error), problem=True)

    def _spend(self, seconds: float, cause: str) -> None:
        self._patience -= seconds
        if self._patience < 0:
            self.given_up = Skipped(f"the line was given up for this cycle: {cause}", problem=True)

    def _by_kind(self, entry: Entry) -> Skipped | None:
        """None for what may stand for a file, and so is put to the line's tests."""
        if entry.kind is Kind.UNREAD:
            return Skipped(entry.fault, problem=True) if entry.fault else _UNREAD
        if entry.kind is Kind.OTHER:
            return _NOT_A_FILE if entry.link is None and not entry.fault else None
        if self.descends(entry) or not self._wants_directory(entry):
            return _DIRECTORY
        return Skipped(entry.fault, problem=True) if entry.fault else _LINKED_DIRECTORY

    def _obstacle(self, entry: Entry) -> Skipped | None:
        """Why an entry that passes the line's tests is not taken all the same."""
        if entry.fault:
            return Skipped(entry.fault, problem=True)
        if entry.link is None:
            return None
        if not self.options.use_symlink:
            return LINK
        return None if entry.kind is Kind.FILE else _BROKEN_LINK

    def _by_name(self, name: str) -> Skipped | None:
        last = name.rpartition("/")[2]
        for matches, whole, verdict in self._name_tests:
            if not matches(name if whole else last):
                return verdict
        if self._skips_unfinished:
            if name.startswith(".") or "/." in name:
                return _HIDDEN
            if name.endswith(UNFINISHED):
                return _TEMPORARY
        return None

    def _by_size_and_age(self, entry: Entry, now: float) -> Skipped | None:
        """What is unknown passes a test, unless the file would be deleted for it."""
        options = self.options

        def facts() -> FileFacts:
            return FileFacts(now, stamp=Stamp(entry.size, time))

        time = entry.time
        if time is None:
            if options.only_valid_time or self._deletes:
                return _NO_TIME
        elif options.file_age:
            if self._deletes:
                time += entry.precision  # as young as it might be
            if not options.file_age.hold(now - time, facts):
                return self._wrong_age
        if options.file_size:
            if entry.size is None:
                return _NO_SIZE if self._deletes else None
            if not options.file_size.hold(entry.size, facts):
                return self._wrong_size
        return None

    def _select(self, entry: Entry) -> Selected | Skipped:
        name = target = entry.name
        if self._renames or not _PLAIN_NAME.fullmatch(name):
            if _leads_out(name):
                return _OUTSIDE
            if "/" in name and not self.recursive:
                return _NESTED
            template = self.options.target
            target = template.render(self.facts(entry)) if template else self.initial_target(entry)
            target = rewritten_target(target, name)
        if entry.fetch_as:
            name = name[: name.rfind("/") + 1] + entry.fetch_as
        return Selected(self.path + name, target, entry, self)

    def initial_target(self, entry: Entry) -> str:
        """The value of `$target`."""
        return entry.name.partition("?")[0] if self.options.remove_parameters else entry.name

    def facts(self, entry: Entry) -> FileFacts:
        return self._facts._replace(
            target=self.initial_target(entry),
            original=self.path + entry.name,
            stamp=Stamp(entry.size, entry.time),
            link=entry.link or "",
        )
