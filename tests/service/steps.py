import itertools
import threading
from contextlib import contextmanager

from models.db.ledger import writing
from models.queue.tables import records


def discover(tw, destination):
    tw.run("discover", destination)
    tw.wait(destination)


def age_records(seconds):
    """As if discovery's looks so far had been that much earlier."""
    with writing() as db:
        times = {name: records.c[name] - seconds for name in ("looked_at", "noticed_at")}
        db.execute(records.update().values(times))


@contextmanager
def growing(write, path, age):
    """Its time is put back after every write."""
    stop = threading.Event()

    def grow():
        for size in itertools.takewhile(lambda _: not stop.wait(0.01), itertools.count(2)):
            write(f"{path}.tmp", "x" * size, age).rename(first)

    first, writer = write(path, "x", age), threading.Thread(target=grow)
    writer.start()
    try:
        yield first
    finally:
        stop.set()
        writer.join()
