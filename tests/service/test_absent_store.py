from tests.installation import eventually


def test_a_running_mover_waits_for_its_store_and_carries_on_by_itself(tw, site, feed, write):
    source, recipient = site("source"), site("recipient")
    destination = feed(source.host("acquisition"), recipient.host())
    tw.run("hold", destination)
    tw.run("submit", destination, write("submitted", "one"))
    write("source/acquired", "two")
    store = tw.home / "store"
    real = store.rename(tw.place / "unmounted")
    store.mkdir()
    try:
        tw.run("release", destination)
        tw.run("discover", destination)
        eventually(lambda: "is away" in tw.run("status", destination))
        eventually(lambda: tw.statuses(destination) == ["WAIT", "SCHE"])
        assert "is away" in tw.refusal("submit", destination, write("refused"))
        assert not list(store.iterdir())
    finally:
        real.replace(store)
    eventually(lambda: recipient.files() == {"submitted": b"one", "acquired": b"two"})
    eventually(lambda: tw.json("status", destination)["problems"] == [])
    eventually(lambda: tw.events(destination, "problem.started") and tw.events(destination, "problem.ended"))
