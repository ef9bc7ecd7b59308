import pytest

from rules.errors import FileError, ParseError
from rules.facts import HostFacts, TransferFacts
from rules.templates import base_path, parse_template
from rules.units import parse_time

NOW = parse_time("2026-12-27T15:04:05.060")
HOST = HostFacts(
    *("ec1", "EC1", "sftp", "sftp.example.org", "feeds", "main", "h@example.org", "I", "Internet"),
    *("oper", "d@example.org", "fr", "internet", "mover-1", "m1.example.org"),
)
FILE = TransferFacts(
    HOST,
    "a/b/f.grib",
    NOW,
    id=7,
    file_id=8,
    size=1536,
    original="/data/in/f.grib",
    checksum="c0ffee",
    priority=20,
    scheduled=1.5,
    arrived=2.0,
    file_time=86403.0,
    metadata={
        "domain": "G",
        "stream": "ENFO",
        "time": "12",
        "step": "6",
        "targetname": "n",
        "date": "19700103",
    },
)


def resolve(text, **facts):
    return parse_template(text).resolve(FILE._replace(**facts))


@pytest.mark.parametrize(
    ("tokens", "values"),
    [
        (
            "$dataTransfer[target] $dataTransfer[path] $dataTransfer[identity]",
            "a/b/f.grib a/b/f.grib a/b/f.grib",
        ),
        ("$dataTransfer[name] $DATATRANSFER[PARENT] $dataTransfer[name][-4]", "f.grib a/b grib"),
        ("$dataTransfer[id] $dataTransfer[priority] $dataTransfer[asap]", "7 20 false"),
        ("$dataTransfer[scheduled] $dataTransfer[statusCode]$dataTransfer[comment]", "1500 Transferring"),
        ("$dataFile[original] $dataFile[source]", "/data/in/f.grib /data/in/f.grib"),
        (
            "$dataFile[id] $dataFile[size] $dataFile[formatSize] $dataFile[checksum]",
            "8 1536 1.5 Kbytes c0ffee",
        ),
        ("$dataFile[arrivedTime] $dataFile[timeFile] $dataFile[timeBase]", "2000 86403000 216000000"),
        (
            "$dataFile[timeStep] $dataFile[metaTime] $dataFile[metaStream] $metadata[Stream]",
            "6 12 GENFO ENFO",
        ),
        ("$host[name] $host[nickname] $host[host] $host[login]", "ec1 ec1 sftp.example.org feeds"),
        (
            "$host[comment] $host[userMail] $host[networkCode] $host[networkName]",
            "main h@example.org I Internet",
        ),
        ("$destination[name] $destination[comment] $destination[userMail]", "EC1 oper d@example.org"),
        ("$country[iso] $country[name] $transferGroup[name]", "fr France internet"),
        ("$transferMethod[name] $transferMethod[value] $ectransModule[name]", "sftp sftp sftp"),
        ("$moverName $transferServer[name] $transferServer[host]", "mover-1 mover-1 m1.example.org"),
        ("$date $date_00 $date[datedelta=5d]", "20261227 20261227_00 20270101"),
    ],
)
def test_token_values(tokens, values):
    assert resolve(f"/<{tokens}>/", target="a/b/f.grib") == f"/<{values}>/a/b/f.grib"


def test_values_without_metadata():
    text = "$dataFile[timeStep],$dataFile[metaTime],$dataFile[metaStream],$dataFile[timeBase]/"
    assert resolve(text, metadata={}, target="f") == "-1,00,None,86400000/f"


@pytest.mark.parametrize(("size", "spelt"), [(0, "0 byte"), (1, "1 byte"), (2, "2 bytes"), (1 << 20, "1.0 Mbytes")])
def test_spelt_sizes(size, spelt):
    assert resolve("$dataFile[formatSize]/", size=size, target="f") == f"{spelt}/f"


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("yyyy-MM-dd'T'HHmmss.SSSX", "2026-12-27T150405.060Z"),
        ("yy.M.d.D.DDDD", "26.12.27.361.0361"),
        ("EEE MMM EEEEE MMMMM", "Sun Dec Sunday December"),
        ("YYYY'w'ww u", "2027w01 7"),
        ("h a K k S z Z 'o''clock'''", "3 PM 3 15 60 GMT +0000 o'clock'"),
    ],
)
def test_dates_are_written_as_java_writes_them(pattern, text):
    assert resolve(f"/$date[dateformat={pattern}]/", target="f") == f"/{text}/f"


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("", "a/b/f.grib"),
        ("# nothing", "a/b/f.grib"),
        ("/", "/a/b/f.grib"),
        ("in/", "in/a/b/f.grib"),
        ("in\\", "in\\a/b/f.grib"),
        ("../in/", "../in/a/b/f.grib"),
        ("/incoming", "/incoming/a/b/f.grib"),
        ("/out/$destination[name]", "/out/EC1/a/b/f.grib"),
        ("/out/$metadata[stream]", "/out/ENFO/a/b/f.grib"),
        ("/out/$dataTransfer[name]/latest", "/out/f.grib/latest/a/b/f.grib"),
        ("/out/$dataTransfer[name]", "/out/f.grib"),
        ("/out/x_$dataFile[id].bin", "/out/x_8.bin"),
        ("/out/$metadata[targetname]", "/out/n"),
        ("/out/$metadata[stream]_$metadata[step].grib", "/out/ENFO_6.grib"),
        ("/out/$dataFile[original]", "/out/data/in/f.grib"),
        ("$dataFile[original]", "data/in/f.grib"),
        ("/$date[dateformat=yyyy/MM]_$dataTransfer[name]", "/2026/12_f.grib"),
    ],
)
def test_a_path_is_a_directory_unless_its_end_names_the_file(text, path):
    assert resolve(text) == path


def test_an_empty_parent_does_not_make_a_path_absolute():
    assert resolve("$dataTransfer[parent]/x/", target="f") == "x/f"


def test_missing_metadata_fails_the_transfer():
    with pytest.raises(FileError, match="no metadata 'site'"):
        resolve("/out/$metadata[site]/")


@pytest.mark.parametrize("value", ["..", "../x", "a/../../x", "..\\x", "a\nb"])
def test_metadata_cannot_leave_the_directory(value):
    for text in ("/out/$metadata[k]/", "$(js: '/out/$metadata[k]/')"):
        with pytest.raises(FileError):
            resolve(text, metadata={"k": value})


SELECTOR = [
    "($$destination[name]==EC1) /one/",
    r"($dataTransfer[name] =. .grib; $dataTransfer[name]=={(f|g){1,2}\.(grib|[),])}) /two/",
    "# ($dataTransfer[name]==h) /never/",
    "($dataFile[original].=/x/, $dataTransfer[name]=..nc) /nc/",
]


@pytest.mark.parametrize("place", range(len(SELECTOR) + 1))
def test_most_true_conditions_win_and_the_default_can_stand_anywhere(place):
    text = "\n".join([*SELECTOR[:place], "/default", *SELECTOR[place:]])
    other = HOST._replace(destination="EC2")
    assert resolve(text, target="f.grib") == "/two/f.grib"
    assert resolve(text, target="h") == "/one/h"
    assert resolve(text, target="h.nc", host=other) == "/nc/h.nc"
    assert resolve(text, target="h", host=other) == "/default/h"


def test_negated_conditions():
    text = "($dataTransfer[name]!={.*nc}) /x/\n($dataTransfer[name] != 'f.nc', $dataFile[size]==0) /x/\n/y/"
    assert [resolve(text, target=name) for name in ("f.nc", "g.nc", "f")] == ["/y/f.nc", "/x/g.nc", "/x/f"]


def test_a_tie_fails_only_between_different_paths():
    tied = "($host[name]==ec1) /a/\n\n($host[login]==feeds) {}\n/default/"
    assert resolve(tied.format("/a"), target="f") == "/a/f"
    with pytest.raises(FileError, match="lines 1 and 3"):
        resolve(tied.format("/b/"))


def test_no_match_and_no_default_fails_the_transfer():
    with pytest.raises(FileError, match="no default"):
        resolve("($host[name]==other) /a/")


def test_a_script_gives_a_name_or_a_directory():
    assert parse_template("# why\n$(js: '/x')").runs_script
    assert not parse_template("/x").runs_script
    assert [resolve(f"$(js: '{path}')", target="f") for path in ("/x", "x/", "")] == ["/x", "x/f", "f"]


@pytest.mark.parametrize(
    ("text", "column", "problem"),
    [
        ("/o/$destinaton[name]/", 4, "did you mean $destination[name]?"),
        ("/o/$dataFile[metaType]/", 4, "unknown token $dataFile[metaType]"),
        ("/o/$destination/", 4, "did you mean $destination[name]?"),
        ("/o/$target", 4, "$dataTransfer[target]"),
        ("/o/$host[passwd]", 4, "credentials block"),
        ("/o/$ecuser[dir]", 4, "nothing that corresponds"),
        ("/o/$metadata/", 4, "needs a key"),
        ("/o/$dataTransfer[name][2..]", 23, "expected a substring"),
        ("/o/$dataTransfer[name][4..2]", 23, "ends before it starts"),
        ("/o/$dataTransfer[parent]/../", 26, ".. can't follow"),
        ("($host[name]==a /o/", 1, "never closed"),
        ("($host[name]=a) /o/", 2, "a condition needs"),
        ("(==a) /o/", 2, "nothing stands before"),
        ("($host[name]==a && $host[login]==b ||) /o/", 38, "on each side"),
        ("($host[name].={a}) /o/", 15, "goes with == or !="),
        ("($host[name]=={(a}) /o/", 16, "bad regex"),
    ],
)
def test_mistakes_are_found_when_parsing(text, column, problem):
    with pytest.raises(ParseError) as caught:
        parse_template(f"# note\n{text}")
    assert problem in caught.value.problem
    assert (caught.value.line, caught.value.column) == (2, column)


def test_a_second_default_is_refused():
    with pytest.raises(ParseError, match="line 2, column 1: only one line"):
        parse_template("/a/\n/b/")


@pytest.mark.parametrize(
    ("text", "base"),
    [
        ("/a/\n/b/", "/a/"),
        ("# c\n/a/$date/", "/a/"),
        ("/a/x_$date", "/a/x_"),
        ("(a==a) /x/", ""),
        ("$(1)", ""),
        ("", ""),
    ],
)
def test_base_paths(text, base):
    assert base_path(text) == base
