"""Whether one feed's trouble, or its size, delays the others; and many polls at once."""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.capacity import cpu_seconds, gigabytes
from benchmarks.cycles import Cycle
from benchmarks.product import Product, wait_until
from benchmarks.report import Finding, figure, percentile, scaled
from benchmarks.samples import SMALL, Contents
from benchmarks.sites import Site
from deployments.client import flow_runs
from rules.polling import poll_times

STEPS, EVERY = 10, 1.5
WORSE = 0.1  # seconds
EMPTY_INDEX = b"<html><title>Index of /</title><pre></pre></html>"


def _p95(cycle: Cycle) -> float:
    return percentile([lateness for step in cycle.run(STEPS, EVERY) for lateness in step], 0.95)


def _compared(work: str, calm: float, troubled: float, cycle: Cycle) -> Iterator[Finding]:
    target = f"{figure((calm + WORSE) * 1000)} ms: 100 ms more than without"
    yield Finding(f"{work}: p95 of 5 others", f"{figure(troubled * 1000)} ms", target, troubled <= calm + WORSE)
    slowest = max(cycle.submit_seconds[-STEPS:])
    yield Finding("The same: the slowest `submit`", f"{figure(slowest)} s", "1 s", slowest < 1)


def neighbours(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    cycle = Cycle(product, site, 5)
    cycle.run(1, EVERY)
    calm = _p95(cycle)
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as silent:
        host = {"type": "dissemination", "url": f"ftp://127.0.0.1:{silent.getsockname()[1]}"}
        hung = [product.name("H") for _ in range(scaled(35, scale))]
        product.apply({"silent": host}, {name: {"hosts": {"silent": 1}} for name in hung})
        sample = Contents.of_size(product.place, SMALL).sample(20)
        product.run("submit", product.feed(aliases=dict.fromkeys(hung, "")), sample.directory)
        yield from _compared(f"{len(hung)} recipients hang", calm, _p95(cycle), cycle)
        product.end_lanes(*hung, release=False)

    count = scaled(999_000, scale) + 1
    rows = (b'<a href="f%07d.grib">f%07d.grib</a> 02-Jan-2020 00:47 100\n' % (n, n) for n in range(count))
    with _web_server(EMPTY_INDEX.replace(b"</pre>", b"".join(rows) + b"</pre>")) as (url, asked):
        source = {"type": "acquisition", "url": url, "directory": "/{nothing}", "acquisition_frequency": "1s"}
        product.feed(source)
        wait_until(lambda: asked, "the listing to begin")
        yield from _compared(f"A Host lists {count:,} files, again and again", calm, _p95(cycle), cycle)


@contextmanager
def _web_server(page: bytes) -> Iterator[tuple[str, dict[str, list[float]]]]:
    """Gives that page for every path, and notes when each was asked for."""
    asked = defaultdict[str, list[float]](list)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked[self.path].append(time.time())
            self.send_response(200)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def polls(product: Product, _: Site, scale: float) -> Iterator[Finding]:
    """Ten Hosts to a Destination. It is measured once every Host has its flow run."""
    count, window = scaled(1000, scale, 10), 60
    with _web_server(EMPTY_INDEX) as (url, asked):
        every = {f"in{n}": 60 for n in range(count)} | {f"in{count}": 1}
        source = {"type": "acquisition", "url": url}
        hosts = {
            name: source | {"directory": f"/{name}/", "acquisition_frequency": f"{s}s"} for name, s in every.items()
        }
        owner = {name: f"P{int(name[2:]) // 10}" for name in hosts}
        dests = {dest: {"hosts": {name: 1 for name in hosts if owner[name] == dest}} for dest in owner.values()}
        product.apply(hosts, dests)
        applied = time.time()
        for goal in (len(hosts) // 2, len(hosts)):
            wait_until(lambda goal=goal: len(flow_runs.our_runs(["RUNNING"])) >= goal, "the runs to start", 20)
        started, cpu_before = time.time(), cpu_seconds(product)
        time.sleep(window)
        cores = (cpu_seconds(product) - cpu_before) / (time.time() - started)
        delays = []
        for name, interval in every.items():
            times, polled = poll_times(owner[name], name, interval), asked[f"/{name}/"]
            due = times.following(applied + 5)
            while due < started + window - 5:
                delays.append(next((at for at in polled if at >= due), time.time()) - due)
                due += interval
    work = f"{count:,} Hosts polled every minute, and one every second; {len(delays):,} polls"
    measured = f"p95 {figure(percentile(delays, 0.95))} s, the latest {figure(max(delays))} s after its time"
    yield Finding(work, measured, "2 s", max(delays) <= 2)
    settled = f"The same, from {started - applied:.0f} s on, when each had its run"
    yield Finding(f"{settled}: CPU of all processes", f"{figure(cores)} cores", "0.5 cores", cores <= 0.5)
    yield Finding(f"{settled}: PSS of all processes", f"{figure(gigabytes(product))} GB", "none", met=True)
