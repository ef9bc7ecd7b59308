"""The ledger's side of a delivery lane, a step at a time."""

from models.db.ledger import writing
from models.queue import completions, deliveries
from models.queue.completions import Delivered
from models.queue.deliveries import Assignment, Claim, Demand
from models.queue.outcomes import lock_dispatches, note_successes
from models.queue.tables import SELECTED
from tasks.dissemination.addressing import address, claim_deliveries, name_claim
from tasks.operations.actions import destination_named


class Lane:
    def __init__(self, owner, destination="D"):
        self.owner, self.dest = owner, destination_named(destination)
        turn = self.step(lambda dispatch: dispatch.selection.turn)
        self.assignment = Assignment(self.dest, self.dest.hosts[next(iter(self.dest.recipients))], SELECTED, turn)

    def step(self, act):
        with writing() as db:
            return act(lock_dispatches(db, self.owner.id, [self.dest])[self.dest.id])

    def claim(self, most=1, assignment=None):
        assignment = assignment or self.assignment

        def claim(dispatch):
            db, dispatches = dispatch.db, {self.dest.id: dispatch}
            deliveries.end_waits(db, [self.dest.id])
            found = claim_deliveries(db, dispatches, self.owner.id, {assignment: Demand(most)}).get(assignment, [])
            bare = [each for each in found if isinstance(each, Claim)]
            named = [name_claim(assignment, each, deliveries.older_products(db, each.transfer)) for each in bare]
            return list(filter(None, address(db, dispatches, self.owner.id, named))) if bare else found

        return self.step(claim)

    def delivered(self, delivery, name=None):
        transfer, host, name = delivery.transfer, self.assignment.host, name or delivery.name
        facts = host.name, name, host.spec.address.locate(name), "size", delivery.file.size
        lets_go = self.dest.spec.delete_on_success
        return Delivered(transfer.id, transfer.started_at, *facts, lets_go, replaces=delivery.replaces)

    def deliver(self, delivery, name=None):
        def record(dispatch):
            completions.record(dispatch.db, self.owner.id, [self.delivered(delivery, name)])
            note_successes(dispatch.db, {self.dest.id: dispatch}, {self.assignment: False})

        self.step(record)

    def drain(self):
        """Deliver all that may go, four at a time, and return their paths in order."""
        paths = []
        while addressed := self.claim(4):
            for delivery in addressed:
                self.deliver(delivery)
                paths.append(delivery.outgoing.path)
        return paths

    def interrupt(self, delivery):
        self.step(lambda dispatch: dispatch.interrupted(delivery.transfer, "for the test"))
