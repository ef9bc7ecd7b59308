"""For monitoring: the health check, and Prometheus metrics read from the ledger at each scrape."""

from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from models.catalogue.destinations import load_destinations
from models.cluster import liveness
from models.cluster.fleet import fleet
from models.db.ledger import reading
from models.events import alerts
from models.reports import overview, summaries
from rules.errors import LedgerError, UnavailableError
from rules.units import parse_time
from tradewind.console.api import DECLARED_LOGIN
from tradewind.console.web import Json

router = APIRouter(tags=["Monitoring"])


class _Ledger(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        with reading() as db:
            dests = load_destinations(db)
            records, hosts = summaries.summaries(db, dests, summaries.NOT_DONE), overview.host_list(db)
            movers, monitor, waiting = fleet(db).movers.values(), liveness.active_monitor(db), Counter[int]()
            for backlog in alerts.backlogs(db):
                waiting[backlog.destination_id] += backlog.size
        readings: dict[tuple[str, str, str], list[tuple[list[str], float]]] = {
            ("destination_info", "destination type status", "Always 1"): [
                ([r["name"], r["type"], r["status"]], 1) for r in records
            ],
            ("queued_transfers", "destination", "Transfers not yet delivered"): [
                ([r["name"]], r["queued"]) for r in records
            ],
            ("transfers", "destination status", "Transfers in each status but DONE"): [
                ([r["name"], status], count) for r in records for status, count in r["transfers"].items()
            ],
            ("stored_bytes", "destination", "Bytes kept in the store"): [([r["name"]], r["stored"]) for r in records],
            ("problems", "destination", "Failing Hosts, missed expectations and the like"): [
                ([r["name"]], len(r["problems"])) for r in records
            ],
            ("last_transfer_timestamp_seconds", "destination", "When a file last moved"): [
                ([r["name"]], parse_time(r["last_transfer"])) for r in records if r["last_transfer"]
            ],
            ("host_enabled", "host", "1 if the Host is enabled"): [([h["name"]], h["enabled"]) for h in hosts],
            ("host_failing", "host destination", "1 from a failure until the next success"): [
                ([h["name"], use["name"]], bool(use["error"])) for h in hosts for use in h["destinations"]
            ],
            ("waiting_alerts", "destination", "Alerts that its notification block has yet to take"): [
                ([dest.name], waiting[dest.id]) for dest in dests if dest.spec.notifications
            ],
            ("mover_up", "mover group", "1 while its heartbeat is heard"): [
                ([m.name, m.group], m.live) for m in movers
            ],
            ("monitor_up", "", "1 while a monitor checks expectations and sends alerts"): [([], monitor is not None)],
        }
        for (name, labels, meaning), samples in readings.items():
            gauge = GaugeMetricFamily(f"tradewind_{name}", meaning, labels=labels.split())
            for values, value in samples:
                gauge.add_metric(values, value)
            yield gauge


@router.get("/metrics", dependencies=[DECLARED_LOGIN], response_class=Response)
def metrics() -> Response:
    """Gauges in Prometheus's text format."""
    return Response(generate_latest(_Ledger()), media_type=CONTENT_TYPE_LATEST)


@router.get("/health")
def health() -> Json:
    """200 while the ledger can be read, each Transfer Group in use has a Mover, and a monitor runs; else 503.

    It needs no login, and so gives no cause.
    """
    try:
        with reading() as db:
            well = liveness.active_monitor(db) is not None and not liveness.unserved_groups(db)
    except (UnavailableError, LedgerError):
        well = False
    return Json({"status": "ok"}) if well else Json({"status": "unavailable"}, 503)
