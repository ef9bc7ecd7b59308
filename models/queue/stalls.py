"""Looking over a queue for files that will never move by themselves."""

from models.queue import marks, unrouted


def review(destination_id: int | None = None) -> None:
    """Start and end the Problems of one Destination's queue, or of all. It costs little when there are none."""
    marks.review(destination_id)
    unrouted.review(destination_id)
