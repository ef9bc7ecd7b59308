import pytest

from models.cluster.fleet import beat, fleet
from models.db.ledger import reading
from rules.limits import Pool
from tasks.engine.due_work import due_work
from tasks.operations.actions import destination_named
from tests.installation import Installation


def host(type, **fields):
    return {"type": type, "url": "file:///data"} | fields


HOSTS = {
    "r1": host("replication"),
    "r2": host("replication"),
    "tape": host("backup"),
    "archive": host("source"),
    "out": host("dissemination"),
}
EUROPE = {"movers": {"m1": {"replication_host": "r1"}, "m2": {"replication_host": "r2"}}, "backup_host": "tape"}


def test_groups_are_applied_and_exported(offline, write):
    destination = {"transfer_group": "europe", "source_host": "archive", "backup": True, "hosts": {"out": 1}}
    offline.run(
        "apply", offline.catalogue(HOSTS, {"D": destination}, groups={"europe": EUROPE, "asia": {"movers": ["m3"]}})
    )
    assert offline.json("export")["destinations"]["D"] == destination
    assert offline.run("apply", write("again.yaml", offline.run("export")), "--prune") == "No changes.\n"


@pytest.mark.parametrize(
    ("hosts", "destination", "group", "cause"),
    [
        ({}, {"hosts": {"tape": 1}}, {}, "tape is a backup Host, which goes in a group's backup_host"),
        ({}, {"hosts": {"archive": 1}}, {}, "goes in a Destination's source_host"),
        ({}, {"source_host": "out"}, {}, "source_host must be a source Host"),
        ({}, {"transfer_group": "europa"}, {}, "did you mean europe?"),
        ({}, {"backup": True}, {}, "its group tradewind has no backup_host"),
        ({}, {}, {"backup_host": "r1"}, "backup_host must be a backup Host"),
        ({}, {}, {"min_replication_count": 3}, "but 2 Movers have a Replication Host"),
        ({"far": host("proxy")}, {}, {}, "names its one continental Mover"),
        ({"out": host("dissemination", movers=["m9"])}, {}, {}, "no group has a Mover m9"),
        (
            {"out": host("dissemination", movers=["m1"])},
            {"hosts": {"out": 1}},
            {},
            "none of the Movers of out is in its group",
        ),
    ],
)
def test_each_type_of_host_keeps_to_its_place(offline, hosts, destination, group, cause):
    catalogue = offline.catalogue(HOSTS | hosts, {"D": destination}, groups={"europe": EUROPE | group})
    assert cause in offline.refusal("apply", catalogue)


def test_a_mover_can_not_join_a_group_that_is_not_its_own(offline):
    offline.run("apply", offline.catalogue(HOSTS, groups={"europe": EUROPE}))
    assert (
        "puts the Mover m1 in the group europe"
        in offline.spawn("tradewind", "mover", "--name", "m1", "--group", "tradewind", check=False).err
    )


def test_a_mover_claims_only_what_it_can_read_and_a_shared_store_is_everyone_s(tmp_path, write):
    database = {"TRADEWIND_DATABASE_URL": f"sqlite:///{tmp_path}/ledger.db"}
    stores = {"m1": "shared", "m2": "shared", "m3": "own"}
    movers = {
        name: Installation(
            tmp_path / name, **database, TRADEWIND_MOVER_NAME=name, TRADEWIND_STORE=str(tmp_path / store)
        )
        for name, store in stores.items()
    }
    for name, mover in movers.items():
        (tmp_path / stores[name]).mkdir(exist_ok=True)
        with mover.entered():
            beat()
    with movers["m1"].entered() as tw:
        tw.apply({"out": HOSTS["out"]}, {"D": {"hosts": {"out": 1}}})
        tw.run("submit", "D", write("a"))
        feed = destination_named("D")
        with reading() as db:
            due = {
                name: sum(due_work(db, Pool.DISSEMINATION, [feed], mover)[feed.id].due.values())
                for name, mover in fleet().movers.items()
            }
    assert due == {"m1": 1, "m2": 1, "m3": 0}
