from tests.installation import eventually
from tests.service.steps import discover, growing


def test_a_listed_mark_follows_files_that_settle_or_download_slowly_also_at_an_alias(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/_SUCCESS", "")
    write("in/large", bytes(8 << 20))
    alias = feed(recipient.host())
    destination = feed(source.host("acquisition"), aliases={alias: ""})
    with growing(write, "in/small", age=0):
        discover(tw, destination)
        assert "is a mark, and waits for /small" in tw.run("why", destination, "_SUCCESS")
    write("in/large", bytes(9 << 20))
    discover(tw, destination)
    eventually(lambda: len(recipient.files()) == 3 and "/_SUCCESS" in recipient.published)
    tw.wait(alias)
    assert recipient.published[-1] == "/_SUCCESS"


def test_a_mark_goes_to_the_host_that_got_its_files(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(primary.host(retry_count=1), fallback.host())
    primary.stop()
    tw.run("submit", destination, write("a"), "--wait")
    primary.start()
    tw.run("reconfigure", destination)
    tw.run("submit", destination, write("a.done", ""), "--wait")
    assert (primary.published, fallback.published) == ([], ["/a", "/a.done"])
    assert tw.host(destination, primary.name)["selected"]
