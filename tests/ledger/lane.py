"""The ledger's side of a delivery lane, a step at a time."""

from models.db.ledger import writing
from models.queue import deliveries
from models.queue.outcomes import Delivered, Dispatch, Duty
from models.queue.tables import SELECTED
from tasks.dissemination.addressing import claim_parcels
from tasks.operations.actions import feed_named


class Lane:
    def __init__(self, owner, destination="D"):
        self.owner, self.feed = owner, feed_named(destination)
        turn = self.step(lambda dispatch: dispatch.selection.turn)
        self.duty = Duty(self.feed, self.feed.hosts[next(iter(self.feed.recipients))], SELECTED, turn)

    def step(self, act):
        with writing() as db:
            return act(Dispatch(db, self.feed, self.owner.id))

    def claim(self, most=1):
        def claim(dispatch):
            deliveries.end_waits(dispatch.db, self.feed.id)
            return claim_parcels(dispatch, self.duty, self.owner.id, most)

        return self.step(claim)

    def deliver(self, parcel):
        done = Delivered(parcel.transfer, self.duty, parcel.name, "size", parcel.file.size, replaces=parcel.replaces)
        self.step(lambda dispatch: dispatch.delivered([done]))

    def drain(self):
        """Deliver all that may go, four at a time, and return their paths in order."""
        paths = []
        while parcels := self.claim(4):
            for parcel in parcels:
                self.deliver(parcel)
                paths.append(parcel.outgoing.path)
        return paths

    def interrupt(self, parcel):
        self.step(lambda dispatch: dispatch.interrupted(parcel.transfer, "for the test"))
