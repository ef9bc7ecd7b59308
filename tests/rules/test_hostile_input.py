"""Whatever a file is called, it stays data; whatever an operator types, the error is ours."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rules.aliases import parse_alias_rule, route
from rules.entries import Entry
from rules.errors import FileError, InputError
from rules.facts import HostFacts, TransferFacts
from rules.language.source import Span
from rules.listing import Line, Selected, parse_listing
from rules.metadata import parse_metadata
from rules.properties import DestinationProperties, HostProperties, parse_properties
from rules.properties.registry import keys
from rules.scheduling import Terms
from rules.scripts import Script
from rules.templates import parse_template
from rules.vocabulary import TRANSFER

quick = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)

PUNCTUATION = [*"\"'`()[]{}\\/,;=$#*.<> \n\0", "..", "../", "==", ".=", "${", "\udce9", "é", "a", "1"]
TOKENS = [
    "$name",
    "$target",
    "$date",
    "$dataTransfer[name]",
    "$metadata[k]",
    "$size",
    "$age",
    "__token0__",
    "$&",
]
SYNTAX = [
    "$(js:",
    "$(python:",
    "return ",
    "[2..3]",
    "[dateformat=",
    "[datesource=",
    "yyyy",
    "-99y",
    "1h",
    "06:00-",
]
OPTIONS = [
    "filesize>",
    "fileage=",
    "target=",
    "pattern=",
    "datepattern=",
    "acquisition.target = ",
    "alias.B=",
]


def made_of(pieces):
    return st.lists(
        st.sampled_from(pieces) | st.sampled_from(pieces) | st.text(max_size=2), min_size=1, max_size=9
    ).map("".join)


names = made_of(PUNCTUATION + TOKENS)
typed = made_of(PUNCTUATION + TOKENS + SYNTAX + OPTIONS)


def transfer(name):
    return TransferFacts(HostFacts(), "f", 0.0, original=name, metadata={"k": name})


def stays_inside(path, directory):
    return path.startswith(directory) and ".." not in path.replace("\\", "/").split("/") and "\n" not in path


SELECTOR = parse_template("($metadata[k]==yes) /a/\n(yes=={$metadata[k]}) /b/\n($metadata[k]!=yes) /c/")
TEMPLATES = [
    parse_template(text) for text in ("/out/$dataFile[original]", "/out/.$metadata[k]./", "$(js:'/out/$metadata[k]')")
]
ECHOES = [
    Script(Span.of(text), TRANSFER)
    for text in (
        """$(js:["$metadata[k]", '$metadata[k]', `$metadata[k]`, $metadata[k]].join('|'))""",
        """$(python:'|'.join(["$metadata[k]", r'$metadata[k]', f'''$metadata[k]''', $metadata[k]]))""",
    )
]


@quick
@given(names)
def test_no_name_changes_a_selector(name):
    assert SELECTOR.resolve(transfer(name)) == "/c/f"


@quick
@given(names)
def test_no_name_changes_a_script(name):
    assert [echo.result(transfer(name)) for echo in ECHOES] == ["|".join([name] * 4)] * 2


@quick
@given(names)
def test_no_name_leaves_the_directory(name):
    for template in TEMPLATES:
        with suppress(FileError):
            assert stays_inside(template.resolve(transfer(name)), "/out")


@quick
@given(names)
def test_no_listed_name_leaves_its_directory_or_adds_metadata(name):
    text = "/d/{(?s).*}\n[target=in/$target;metadata=k=$name]/d/{(?s).*}"
    plain, renaming = parse_listing(text, HostProperties(), recursive=True).lines(HostFacts(), 0.0)
    if isinstance(verdict := plain.judge(Entry(name), 0.0), Selected):
        assert verdict.path == f"/d/{name}"
        assert stays_inside(verdict.path, "/d/")
        assert not verdict.target.startswith("/")
    if isinstance(verdict := renaming.judge(Entry(name), 0.0), Selected):
        assert stays_inside(verdict.target, "in")
        assert verdict.request().metadata == {"k": name.rpartition("/")[2]}


def use_listing(text):
    for line in parse_listing(text, HostProperties()).lines(HostFacts(), 0.0):
        if isinstance(line, Line):
            line.judge(Entry("f", 1, 0.0), 0.0)


def use_template(text):
    template = parse_template(text)
    with suppress(FileError):
        template.resolve(transfer("x"))


def use_alias(text):
    route({"A": {"B": parse_alias_rule(text)}}, "A", Terms("f", 0, 0.0, 0.0, None, False, {}), 0.0, {})


def use_properties(text):
    parse_properties(DestinationProperties if "alias" in text else HostProperties, text)


@pytest.mark.parametrize(
    ("use", "frames"),
    [
        (use_listing, ["@", "[@]/d/", "/d/{@}", "/$date[dateformat=@]", "$(js:@)"]),
        (use_template, ["@", "(@) /d/", "$(js:@)", "$(python:@)", "$date[datesource=1,datepattern=@]"]),
        (use_alias, ["@", "(@)", "target=@"]),
        (use_properties, ["@", 'alias.B = "@"']),
        (parse_metadata, ["@"]),
    ],
)
@quick
@given(text=typed)
def test_parsers_give_only_our_own_errors(use, frames, text):
    for frame in frames:
        complaint = ""
        try:
            use(frame.replace("@", text))
        except InputError as error:
            complaint = str(error)
        assert "\n" not in complaint


@pytest.mark.parametrize("kind", [HostProperties, DestinationProperties])
@settings(quick, max_examples=40)
@given(value=typed)
def test_every_property_gives_only_our_own_errors(kind, value):
    for key in keys(kind):
        with suppress(InputError):
            parse_properties(kind, {key: value})
