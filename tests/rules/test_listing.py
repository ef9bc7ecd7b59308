import pytest

from rules.entries import Entry, Kind
from rules.errors import FileError, ParseError
from rules.facts import HostFacts, Stamp
from rules.language import patterns
from rules.listing import BrokenLine, Selected, Skipped, line, parse_listing
from rules.properties import HostProperties, parse_properties
from rules.units import DAY, HOUR, parse_time

NOW = parse_time("2027-03-01T00:20")
HOST = HostFacts(name="dwd", destination="EC1", scheme="sftp", login="feeds", comment="a.b")


def listing(text, recursive=False, **options):
    return parse_listing(text, parse_properties(HostProperties, {"acquisition": options}), recursive=recursive)


def only_line(text, **options):
    (only,) = listing(text, **options).lines(HOST, NOW)
    return only


def judge(text, name="f.grib", size=2000, age=HOUR, **options):
    return only_line(text, **options).judge(Entry(name, size, None if age is None else NOW - age), NOW)


def selects(*arguments, **options):
    return isinstance(judge(*arguments, **options), Selected)


def paths(text, **options):
    return [each.path for each in listing(text, **options).lines(HOST, NOW)]


def test_comments_and_blank_lines_are_not_listed():
    assert paths("# today's $nonsense\r\n\r\n  /a/  \r\n  # /b/\r\n/c") == ["/a/", "/c/"]


def test_a_blank_directory_is_the_login_directory_but_a_commented_out_one_is_nothing():
    assert paths(" \n") == [""]
    assert paths("# /a/") == []


@pytest.mark.parametrize(
    ("test", "sizes"),
    [
        *((f"filesize{greater}1000", [1001]) for greater in (">", "=>", "=>>", ">>", " > ")),
        *((f"filesize{less}1000", [999]) for less in ("<", "=<", "=<<")),
        *((f"filesize{equal}1000", [1000]) for equal in ("=", "==")),
        ("filesize>=1000", [1000, 1001]),
        ("filesize=>=1000", [1000, 1001]),
        ("filesize<=1000", [999, 1000]),
        ("filesize!=1000", [999, 1001]),
        ("filesize>999;filesize<1001", [1000]),
        ("filesize>999,filesize=$size % 2 == 1", [1001]),
        ("filesize=$size > 999 && $size < 1K", [1000, 1001]),
        ("filesize='$(python: $size in (999, 1001))'", [999, 1001]),
    ],
)
def test_size_tests(test, sizes):
    judged = only_line(f"[{test}]/d/")
    verdicts = {size: judged.judge(Entry("f", size), NOW) for size in (999, 1000, 1001)}
    assert [size for size, verdict in verdicts.items() if isinstance(verdict, Selected)] == sizes


@pytest.mark.parametrize(
    ("test", "hours"),
    [
        ("<6h", [1]),
        ("=<<6h", [1]),
        ("<=PT6H", [1, 6]),
        (">=6h", [6, 50]),
        ("2d", [1, 6]),
        (">90min;<2d", [6]),
        ("$age > (2*60*60*1000) && $age < 9e7", [6]),
        ("$age < 2d", [1, 6]),
    ],
)
def test_age_tests_on_the_host(test, hours):
    assert [age for age in (1, 6, 50) if selects("/d/", age=age * HOUR, fileage=test)] == hours


def test_a_size_without_an_operator_is_exact_and_large_sizes_keep_their_value():
    assert [selects("/d/", size=size, filesize="2096") for size in (2096, 2097)] == [True, False]
    assert selects("/d/", size=6 << 30, filesize="$size == 6 * 1024 ** 3")


def test_a_line_overrides_the_host_for_itself_only():
    first, second = listing("[priority=5;fileage=]/a/\n/b/", priority=50, fileage="<1m", settle="3s").lines(HOST, NOW)
    assert (first.options.priority, first.options.file_age, first.options.settle) == (5, None, 3)
    assert (second.options.priority, str(second.options.file_age)) == (50, "<1m")


def test_what_is_unknown_passes_unless_a_valid_time_is_required():
    assert selects("[fileage<1s;filesize>1G]/d/", size=None, age=None)
    assert judge("[onlyValidTime=yes]/d/", age=None) == Skipped("its time is unknown")


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("/d/$date/", "/d/20270301/"),
        ("/d/$DATE_00", "/d/20270301_00/"),
        ("/d/$dateT00Z/", "/d/20270301T00Z/"),
        ("[datedelta=-1d]/d/$date/$dirdate/", "/d/20270228/20270228/"),
        ("[dateformat=yyyy]/$date/$date[dateformat=DDD/HH;datedelta=-1h]/", "/2027/059/23/"),
        ("[dateformat=yyyy-MM-dd'T'HH]/$date", "/2027-03-01T00/"),
        ("/$date[datesource=2024022912,datepattern=yyyyMMddHH,datedelta=P1D]/", "/20240301/"),
        ("/$host[name]/$host[LOGIN]/$transferMethod[name]/$destination/", "/dwd/feeds/sftp/EC1/"),
        ("/$host[login][0..2]/share$/", "/fe/share$/"),
    ],
)
def test_paths(text, path):
    assert paths(text) == [path]


@pytest.mark.parametrize(
    ("text", "name", "wanted"),
    [
        (r"/d/{.*\.grib}", "f.grib", True),
        (r"/d{.*\.grib}", "f.grib.idx", False),
        (r"/d/{f\d{3}(a|b)$}", "f012a", True),
        (r"/d/{f_$date[0-9]{2}}", "f_2027030106", True),
        (r"[datedelta=-1d]/d/{f_$dirdate}", "f_20270228", True),
        (r"/d/{$host[comment]}", "axb", False),
        (r"/d/{\Qa.b\E\p{Digit}[a-z&&[^b]]\$x}", "a.b1c$x", True),
        (r"/d/{f\.grib}", "sub/f.grib", True),
        (r"/d/{sub/f\.grib}", "sub/f.grib", True),
        (r"/d/{sub/.*}", "other/sub/f.grib", False),
        ("/d/*_$date.nc", "t_20270301.nc", True),
        ("/d/*.nc", "t.grib", False),
        ("[wildcardFilter=*.n?]/d/", "t.nc", True),
        ("[wildcardFilter=*.n?]/d/{t.*}", "t.grib", False),
        ("[regexPattern=(?!x)$namePattern]/d/{.a|.b}", "ya", True),
        ("[regexPattern=(?!x)$namePattern]/d/{.a|.b}", "xb", False),
    ],
)
def test_names(text, name, wanted):
    assert only_line(text).path == "/d/"
    assert selects(text, name, recursive=True) == wanted


@pytest.mark.parametrize("name", [".hidden", "f.tmp", "f.part", "f.partial", "f.filepart", ".git/f", "a/.f"])
def test_hidden_and_temporary_names_are_skipped_unless_a_regex_selects_them(name):
    assert judge("/d/", name, recursive=True).reason.startswith(("is hidden", "has a temporary name"))
    assert selects("/d/{.*}", name, recursive=True)


def test_links_directories_and_devices():
    link = Entry("latest", 1, NOW, link="sn.0042")
    assert "symbolic link" in only_line("/d/").judge(link, NOW).reason
    assert only_line("[useSymlink=yes;target=$link]/d/").judge(link, NOW).target == "sn.0042"
    for kind in (Kind.DIRECTORY, Kind.OTHER):
        assert isinstance(only_line("/d/").judge(Entry("x", kind=kind), NOW), Skipped)


def test_recursion_is_off_by_default_and_keeps_sub_directories_in_the_target():
    directory = Entry("t2m", kind=Kind.DIRECTORY)
    assert not only_line("/d/").descends(directory)
    assert not selects("/d/", "t2m/f")
    recursive = only_line("/d/", recursive=True)
    assert recursive.descends(directory)
    for other in ({"link": ".."}, {"name": ".snapshot"}, {"name": "a/.."}, {"kind": Kind.FILE}):
        assert not recursive.descends(directory._replace(**other))
    assert recursive.judge(Entry("t2m/f"), NOW)[:2] == ("/d/t2m/f", "t2m/f")


@pytest.mark.parametrize(
    ("template", "target"),
    [
        ("/$destination/$name", "EC1/EC2027022812.grib"),
        ("in/", "in/s/EC2027022812.grib"),
        ("$original", "d/s/EC2027022812.grib"),
        ("$name[2..12]$name[-5]_$name[13]_$name[]", "2027022812.grib_grib_EC2027022812.grib"),
        ("$timestamp", f"{int(NOW - HOUR)}000"),
        ("$date[datesource=$name[2..12],datepattern=yyyyMMddHH,dateformat=HH]/x", "12/x"),
        ("$date[datesource=$name[2],datepattern=yyyyMMddHH]/x", "20270228/x"),
    ],
)
def test_targets(template, target):
    assert judge("/d/", "s/EC2027022812.grib", recursive=True, target=template).target == target


def test_in_a_target_date_follows_the_host_and_dirdate_the_line():
    assert judge("[datedelta=-1d]/d/$date/", target="$date/$dirdate/$name").target == "20270301/20270228/f.grib"


def test_a_host_datesource_reads_the_file_name_and_leaves_paths_on_the_clock():
    options = {"datesource": "$target[2..12]", "datepattern": "yyyyMMddHH", "dateformat": "MMdd"}
    verdict = judge("/d/$date/", "EC2026123100", target="/archive/$date/$name", **options)
    assert verdict[:2] == ("/d/0301/EC2026123100", "archive/1231/EC2026123100")


def test_the_dates_of_a_cycle_stay_the_same_past_midnight():
    assert only_line("[target=$dirdate/]/d/").judge(Entry("f"), NOW + DAY).target == "20270301/f"


@pytest.mark.parametrize("template", ["$name[2..40]", "$name[-40]", "$date[datesource=$name]", "$link"])
def test_a_target_that_cannot_be_made_is_a_reported_problem(template):
    assert judge("/d/", target=template).problem


@pytest.mark.parametrize("name", ["données [x]", " spaced ", "$name", "caf\udce9"])
def test_listed_names_are_kept_exactly(name):
    assert judge("/d/", name)[:2] == (f"/d/{name}", name)
    assert judge("/d/", name, target="x/$name").target == f"x/{name}"


def test_url_parameters_can_be_left_out_of_the_target():
    assert judge("[removeParameters=yes]/d/", "f.nc?v=2")[:2] == ("/d/f.nc?v=2", "f.nc")


def test_a_request_carries_the_options_and_metadata_of_its_line():
    text = "[priority=3;lifetime=P2D;standby=yes;"
    text += "metadata='n=$name,d=$date[dateformat=MM,datedelta=0],step=x']/d/"
    request = judge(text, "a,stream=x").request()
    assert (request.priority, request.lifetime, request.standby, request.acquired) == (3, 2 * DAY, True, True)
    assert request.metadata == {"n": "a,stream=x", "d": "03"}


def test_metadata_is_made_only_when_it_is_asked_for():
    selected = judge("/d/", metadata="k=$name[0..99]")
    with pytest.raises(FileError, match="out of range"):
        selected.request()


def test_standby_and_deleteoriginal_files_are_still_retrieved():
    options = judge("[standby=yes;deleteoriginal=yes]/d/").line.options
    assert (options.standby, options.delete_original, options.no_retrieval) == (True, True, False)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, "/d/f.grib"),
        ({"useTargetAsUniqueName": True}, "f.grib"),
        ({"uniqueByTargetOnly": True}, "x/f.grib"),
        ({"uniqueByNameAndTime": True}, f"/d/f.grib@{int(NOW - HOUR)}"),
    ],
)
def test_unique_keys(options, key):
    assert judge("/d/", target="x/$name", **options).key == key


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("", [True, True, True]),
        ("requeueonupdate=yes", [True, True, True]),
        ("requeueonupdate=no", [False, False, False]),
        ("requeueonsamesize=no", [False, True, True]),
        ("requeueonupdate=no;requeueon=$size2!=$size1", [False, True, True]),
        ("requeueon=$time2 > $time1 && $size2 != $size1", [False, False, True]),
        ("requeueon=$time2 - $time1 == 60000 && '$target' == 'f.grib'", [True, False, True]),
    ],
)
def test_which_changes_are_fetched_again(options, wanted):
    changes = [Stamp(10, NOW + 60), Stamp(11, NOW), Stamp(11, NOW + 60)]
    assert [judge(f"[{options}]/d/").fetch_again(Stamp(10, NOW), change) for change in changes] == wanted


def test_deleting_spares_what_might_be_young():
    deleting = only_line("[action=delete;fileage>1d]/d/")
    assert isinstance(deleting.judge(Entry("f", 1, NOW - 1.5 * DAY), NOW), Selected)
    assert isinstance(deleting.judge(Entry("f", 1, NOW - 1.5 * DAY, precision=DAY), NOW), Skipped)
    assert isinstance(deleting.judge(Entry("f", 1, None), NOW), Skipped)


def test_the_time_limit_of_a_cycle():
    limits = [listing("", **each).time_limit for each in ({}, {"maximumDuration": "PT2H"}, {"interruptSlow": "no"})]
    assert limits == [600, 2 * HOUR, None]


def test_ignored_line_options_are_reported():
    assert listing("/a/\n[event=yes]/b/").notices == ("line 2: event is ignored: events are always given",)


@pytest.mark.parametrize(
    ("text", "column", "problem"),
    [
        ("[filesise>1]/d/", 2, "did you mean filesize?"),
        ("[priority=1;datedelta=-1]/d/", 23, "needs a unit"),
        ("[fileage<6]/d/", 10, "needs a unit"),
        ("[filesize>1XB]/d/", 11, "not a size"),
        ("[priority=100]/d/", 11, "less than or equal to 99"),
        ("[standby]/d/", 2, "expected name=value"),
        ("[priority=1/d/", 1, "never closed"),
        ("[maximumDuration=1h]/d/", 2, "set the property acquisition.maximumDuration"),
        ("[target=a/$nmae]/d/", 11, "did you mean $name?"),
        ("[requeueon=$size1 >]/d/", 12, "SyntaxError"),
        ("/d/$host[logn]/", 4, "did you mean $host[login]?"),
        ("/d/$host[passwd]/", 4, "credentials block"),
        ("/d/$name/", 4, "unknown token $name"),
        ("/d/${root}/", 4, "no server configuration"),
        ("/d/$date[dateformt=yy]/", 10, "did you mean dateformat?"),
        ("/d/$date[dateformat=yyyyTHH]/", 25, "write 'T'"),
        ("/d/$date[dateformat=YYYYMMdd]/", 21, "did you mean y?"),
        ("/d/{*.nc}", 5, "a regex says .*"),
        ("/d/{(a{9999}){9999}}", 5, "repeats"),
        ("/d/{.*", 4, "must end the line"),
        ("/d/*/x/", 4, "only the last part"),
        ("[action=delete]/d/", 1, "minimum age"),
        ("[action=delete;fileage<1h]/d/", 1, "minimum age"),
        ("[deleteoriginal=yes;noretrieval=yes]/d/", 1, "only copy"),
    ],
)
def test_mistakes_are_found_when_parsing(text, column, problem):
    with pytest.raises(ParseError) as caught:
        listing(f"/fine/\n{text}")
    assert problem in caught.value.problem
    assert (caught.value.line, caught.value.column) == (2, column)


def test_a_password_in_a_url_is_refused_unseen():
    with pytest.raises(ParseError) as caught:
        listing("https://me:hunter2@example.org/{(}")
    assert "hunter2" not in str(caught.value)


def test_one_bad_line_from_a_script_loses_no_other():
    first, broken, last = listing(r"$(js: return '/a/\n[filesise>1]/b/\n# no\n/c/')").lines(HOST, NOW)
    assert (first.path, last.path, broken.text) == ("/a/", "/c/", "[filesise>1]/b/")
    assert "line 2, column 2" in broken.reason


def test_a_script_that_fails_is_a_broken_line():
    (broken,) = listing("$(js:\nnope())").lines(HOST, NOW)
    assert broken == BrokenLine("$(...)", "the script failed on line 2: ReferenceError: nope is not defined")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "$(js: '/' + '$date'.substring(0, 4) + '/$date[datedelta=-1d]/$host[name]')",
            ["/2027/20270228/dwd/"],
        ),
        ("$(js: '[datedelta=-1d]/$date/')", ["/20270228/"]),
        ("$(js: [0, 1].map(i => '/$date[datedelta=-' + i + 'd]'))", ["/20270301/", "/20270228/"]),
        ("$(python:\nfor i in (0, 1): print(f'/$date[datedelta=-{i}d]'))", ["/20270301/", "/20270228/"]),
    ],
)
def test_dates_work_in_a_script_and_in_its_result(script, expected):
    assert paths(script) == expected


def test_an_exploding_regex_costs_a_few_time_outs_and_no_other_line(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_TIME", 0.02)
    monkeypatch.setattr(line, "_PATIENCE", 0.5)
    exploding, plain = listing("/a/{(a|aa)+}\n/b/{a+!}").lines(HOST, NOW)
    bad = Entry("a" * 80 + "!")
    assert "takes too long" in exploding.judge(bad, NOW).reason
    assert isinstance(exploding.judge(Entry("aa"), NOW), Selected)
    verdicts = [exploding.judge(bad, NOW) for _ in range(100_000)]
    assert all(verdict.problem for verdict in verdicts)
    assert verdicts.count(exploding.given_up) > 99_900
    assert isinstance(plain.judge(bad, NOW), Selected)


def test_only_a_link_that_would_be_taken_is_skipped_as_a_link():
    wanted = only_line("[filesize>5]/d/{.*grib}")
    assert wanted.judge(Entry("a.grib", 9, link="x"), NOW) == line.LINK
    assert wanted.judge(Entry("a.grib", kind=Kind.OTHER, link="nowhere"), NOW) == line.LINK
    for unwanted in Entry("latest", 9, link="x"), Entry("a.grib", 1, link="x"):
        assert wanted.judge(unwanted, NOW) not in line.PROBLEMS_IF_NONE_SELECTED
    directory = Entry("run", kind=Kind.DIRECTORY, link="x")
    assert wanted.judge(directory, NOW) not in line.PROBLEMS_IF_NONE_SELECTED
    assert only_line("/d/", recursive=True).judge(directory, NOW) in line.PROBLEMS_IF_NONE_SELECTED


def test_a_row_that_may_be_a_wanted_file_and_cannot_be_used_is_a_problem():
    wanted = only_line("[useSymlink=yes]/d/{.*grib}", recursive=True)
    assert wanted.judge(Entry("? what", kind=Kind.UNREAD), NOW).problem
    assert wanted.judge(Entry("/", kind=Kind.DIRECTORY, fault="is odd"), NOW) == ("is odd", True)
    assert not wanted.descends(Entry("a", kind=Kind.DIRECTORY, fault="is odd"))
    for entry in Entry("a.grib", fault="is odd"), Entry("a.grib", kind=Kind.OTHER, link="nowhere"):
        assert wanted.judge(entry, NOW).problem
        assert not wanted.judge(entry._replace(name="README"), NOW).problem
