import signal

from tests.installation import eventually


def test_a_resend_that_fails_loses_no_proof_of_the_first_delivery(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host(retry_frequency="10ms"), max_requeue=1)
    tw.run("submit", destination, write("a"), "--wait")
    [delivered] = tw.transfers(destination)
    recipient.refuse = lambda path: True
    tw.run("requeue", destination, "a")
    eventually(lambda: tw.statuses(destination) == ["FAIL"])

    first, *others = tw.json("history", delivered["id"], "--attempts")
    assert (first["host"], first["path"], first["bytes"], first["verified"]) == (recipient.name, "/a", 4, "size")
    assert (first["outcome"], first["started"], bool(first["mover"])) == ("delivered", delivered["started"], True)
    assert [(each["outcome"], each["path"]) for each in others] == [("refused", "/a")] * 2
    assert [transfer["id"] for transfer in tw.transfers(destination, "sent=/a")] == [delivered["id"]]
    assert f"was first delivered to {recipient.name} at {first['finished']}" in tw.run("why", destination, "a")


def test_a_file_that_kills_its_process_is_tried_alone_and_put_off_and_the_others_go(tw, feed, site, many, write):
    recipient = site("out")
    destination = feed(recipient.host())

    def kill_the_engine(path):
        if "poison" in path:
            ports = {recipient.port}
            senders = [e for e in tw.engines() if any(c.raddr and c.raddr.port in ports for c in e.net_connections())]
            tw.signal(senders, signal.SIGKILL)
        return False

    recipient.refuse, recipient.delay = kill_the_engine, 0.05
    write("outgoing/a-poison/file")
    tw.run("submit", destination, many(12))
    [event] = eventually(lambda: tw.events(destination, "transfers.crashing"), 90)
    tw.wait(destination)
    assert (event["payload"]["targets"], len(recipient.files())) == (["a-poison/file"], 12)
    assert [(each["status"], each["tries"]) for each in tw.transfers(destination, "*poison*")] == [("RETR", 5)]
