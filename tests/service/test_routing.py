"""Templates, scheduling options and aliases, all the way to the recipient."""

from datetime import UTC, datetime, timedelta

from tests.installation import eventually


def test_an_acquired_file_reaches_its_aliases_rewritten_from_one_copy_and_so_does_its_update(tw, feed, site, write):
    source, own, archive, far = site("in"), site("own"), site("archive"), site("far")
    last = feed(far.host(directory="/$metadata[stream]/"))
    middle = feed(archive.host(), aliases={last: ""})
    lines = "[metadata='stream=oper']/"
    rule = "(=. .grib) target=kept/$name,priority=5"
    first = feed(
        source.host(
            "acquisition", directory=lines, properties={"sftp.listRecursive": "yes", "acquisition.settle": "100ms"}
        ),
        own.host(),
        aliases={middle: rule},
    )
    write("in/notes.txt")
    for content, age in [("the first of its kind", 3000), ("the second of its kind", 2000)]:
        write("in/run/a.grib", content, age)
        tw.run("discover", first)
        for destination in (first, middle, last):
            tw.wait(destination)
        assert archive.files() == {"kept/a.grib": content.encode()}
        assert far.files() == {"oper/kept/a.grib": content.encode()}
        assert sum(copy.stat().st_size < 99 and copy.read_bytes() == content.encode() for copy in tw.stored()) == 1
    assert sorted(own.files()) == ["notes.txt", "run/a.grib"]
    assert [transfer["priority"] for transfer in tw.transfers(last)] == [5, 5]


def test_the_delivered_name_is_what_the_directory_gave(tw, feed, site, write):
    recipient = site("out")
    script = '$(python:\nname = "$dataTransfer[name]"\nreturn "/by-script/" + name.upper()\n)'
    destination = feed(recipient.host(directory=script))
    tw.run("submit", destination, write("it's"), "--wait")
    assert list(recipient.files()) == ["by-script/IT'S"]
    assert [(t["target"], t["delivered"]) for t in tw.transfers(destination)] == [("it's", "/by-script/IT'S")]


def test_a_file_that_the_directory_can_not_place_fails_alone(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host(directory="/$metadata[site]/$metadata[run]/"), metadata={"site": "north"})
    tw.run("submit", destination, write("bare"))
    tw.run("submit", destination, write("labelled"), "--metadata", "run=12")
    tw.wait(destination)
    assert list(recipient.files()) == ["north/12/labelled"]
    failed = tw.transfers(destination)[0]
    assert (failed["status"], "no metadata 'run'" in failed["error"]) == ("FAIL", True)


def test_nothing_is_delivered_outside_the_active_hours(tw, feed, site, write):
    recipient, now = site("out"), datetime.now(UTC)
    hours = f"{now + timedelta(hours=2):%H:%M}-{now + timedelta(hours=3):%H:%M}"
    destination = feed(recipient.host(), properties={"scheduler.activeTimeRange": hours})
    tw.run("submit", destination, write("a"))
    assert tw.finished_run(f"disseminate/{destination}")["state_type"] == "COMPLETED"
    assert recipient.logins == 0


def test_delete_on_success_lets_go_of_a_delivered_file(tw, feed, site, write):
    destination = feed(site("out").host(), delete_on_success=True)
    tw.run("submit", destination, write("a", "not kept for long"), "--wait")
    eventually(lambda: tw.json("status", destination)["stored"] == 0)
