"""For monitoring: the health check, and Prometheus metrics read from the ledger at each scrape."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from models import overview, reports
from models.feeds import load_feeds
from models.ledger import reading
from rules.errors import UnavailableError
from rules.units import parse_time
from tradewind.console.api import DECLARED_LOGIN
from tradewind.console.web import Json

router = APIRouter(tags=["Monitoring"])


class _Ledger(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        with reading() as db:
            records, hosts = reports.summaries(db, load_feeds(db), reports.NOT_DONE), overview.host_list(db)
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
    """200 while the console can read the ledger, else 503. It needs no login, and so gives no cause."""
    try:
        with reading() as db:
            overview.prefect_ids(db, [""])
    except UnavailableError:
        return Json({"status": "unavailable"}, 503)
    return Json({"status": "ok"})
