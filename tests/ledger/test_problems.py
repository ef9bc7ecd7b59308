from models.events import problems
from models.events.problems import Problem, ProblemKind
from tasks.operations.actions import destination_named
from tests.ledger.steps import events


def test_a_problem_shows_while_it_lasts_and_has_one_event_at_each_end(tw):
    id = destination_named("D").id
    for message in ("2 files never rest", "3 files never rest", "3 files never rest"):
        problems.update(ProblemKind.SETTLING, [Problem(id, message, "Look at the writer", "source")])
    assert tw.json("status", "D")["problems"] == ["3 files never rest"]
    assert tw.run("why", "D") == "Problem: 3 files never rest. Look at the writer.\n"

    problems.update(ProblemKind.SETTLING, [], subject="another")
    problems.update(ProblemKind.LISTING, [])
    assert events() == ["problem.started"]

    problems.update(ProblemKind.SETTLING, [], destination_id=id)
    assert (tw.json("status", "D")["problems"], events()) == ([], ["problem.started", "problem.ended"])
