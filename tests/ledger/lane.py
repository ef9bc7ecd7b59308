"""The ledger's side of a delivery lane, a step at a time."""

from models.db.ledger import writing
from models.queue import deliveries
from models.queue.outcomes import Assignment, Delivered, Dispatch
from models.queue.tables import SELECTED
from tasks.dissemination.addressing import claim_deliveries
from tasks.operations.actions import destination_named


class Lane:
    def __init__(self, owner, destination="D"):
        self.owner, self.dest = owner, destination_named(destination)
        turn = self.step(lambda dispatch: dispatch.selection.turn)
        self.assignment = Assignment(self.dest, self.dest.hosts[next(iter(self.dest.recipients))], SELECTED, turn)

    def step(self, act):
        with writing() as db:
            return act(Dispatch(db, self.dest, self.owner.id))

    def claim(self, most=1):
        def claim(dispatch):
            deliveries.end_waits(dispatch.db, self.dest.id)
            return claim_deliveries(dispatch, self.assignment, self.owner.id, most)

        return self.step(claim)

    def deliver(self, delivery):
        done = Delivered(
            delivery.transfer, self.assignment, delivery.name, "size", delivery.file.size, replaces=delivery.replaces
        )
        self.step(lambda dispatch: dispatch.delivered([done]))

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
