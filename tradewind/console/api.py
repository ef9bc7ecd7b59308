"""The API's readings, which any role may ask for. Records are those that `--json` prints."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBasic

from models.catalogue import change_log
from models.catalogue.destinations import Destination, load_destinations
from models.db.ledger import batches, reading
from models.reports import listing, overview, summaries
from models.reports.listing import TransferList
from rules.catalogue.file import write_catalogue
from rules.columns import MODES, TIMELINE, Order, choose_columns, csv_lines, parse_sort
from rules.errors import InputError
from rules.names import slug
from rules.scheduling import make_request
from rules.search import parse_query
from rules.units import parse_size
from tasks.acquisition.dry_run import preview_paths
from tasks.operations import actions, why
from tradewind.console.web import API, MOST_IN_BASKET, Json, NamedDestination, NamedHost, Operator, looking_up

DECLARED_LOGIN = Depends(HTTPBasic(auto_error=False))  # for the OpenAPI document; the guard does the checking
MOST_ON_TIMELINE = 25_000

router = APIRouter(prefix=API, tags=["Looking"], dependencies=[DECLARED_LOGIN])


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _csv(dest: Destination, what: str, columns: list[str], ids: list[int]) -> Response:
    lines = csv_lines(columns, listing.stream(dest, ids))
    chunks = map("".join, batches(lines))
    return StreamingResponse(chunks, media_type="text/csv", headers=_attachment(f"{slug(dest.name)}-{what}.csv"))


@router.get("/destinations")
def destinations(monitored: bool = False) -> Json:
    """Every Destination, with counts of its transfers that are not DONE."""
    with reading() as db:
        dests = [dest for dest in load_destinations(db) if dest.spec.show_in_monitor or not monitored]
        return Json(summaries.summaries(db, dests, summaries.NOT_DONE))


@router.get("/destinations/{destination}")
def destination(dest: NamedDestination) -> Json:
    """One Destination, with its Hosts, limits and activity."""
    with reading() as db:
        return Json(summaries.detail(db, dest))


@router.get("/destinations/{destination}/transfers")
def transfers(
    dest: NamedDestination,
    q: str = "",
    sort: str = "-id",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    offset: int = 0,
) -> Json:
    """A page of the transfers that match `q`, in the search language, and their `total`."""
    with reading() as db:
        found = TransferList.matching(db, dest, parse_query(q))
        return Json({"total": found.count(), "transfers": found.page(parse_sort(sort), limit, offset)})


@router.get("/destinations/{destination}/transfers.csv")
def transfers_csv(dest: NamedDestination, q: str = "", sort: str = "id", columns: str = "") -> Response:
    """All that match, as CSV."""
    with reading() as db:
        ids = TransferList.matching(db, dest, parse_query(q)).ids(parse_sort(sort))
    return _csv(dest, "transfers", choose_columns(columns) if columns else list(MODES["all"]), ids)


@router.get("/destinations/{destination}/transfer-ids")
def transfer_ids(dest: NamedDestination, q: str = "") -> Json:
    """The ids of all that match, for a basket of up to 200,000."""
    with reading() as db:
        ids = TransferList.matching(db, dest, parse_query(q)).ids(limit=MOST_IN_BASKET + 1)
    if len(ids) > MOST_IN_BASKET:
        raise InputError(f"a basket holds {MOST_IN_BASKET:,} transfers; narrow the search")
    return Json(ids)


@router.get("/destinations/{destination}/timeline")
def timeline(dest: NamedDestination, q: str = "", since: str = "24h", until: str = "") -> Json:
    """The latest 25,000 transfers of a window that hold the text `q`, as `rows` of `columns`, and their `total`."""
    with reading() as db:
        return Json(overview.timeline(db, dest, q, *listing.window(since, until), MOST_ON_TIMELINE))


@router.get("/destinations/{destination}/timeline.csv")
def timeline_csv(dest: NamedDestination, q: str = "", since: str = "24h", until: str = "") -> Response:
    """All of them, as CSV."""
    with reading() as db:
        ids = TransferList.timeline(db, dest, q, *listing.window(since, until)).ids([Order("scheduled")])
    return _csv(dest, "timeline", list(TIMELINE), ids)


@router.get("/destinations/{destination}/why")
def why_waiting(dest: NamedDestination) -> Json:
    """What the queue is waiting for, and what to do about it."""
    return Json([finding._asdict() for finding in why.about_queue(dest)])


@router.get("/destinations/{destination}/changes")
def changes(dest: NamedDestination, limit: Annotated[int, Query(ge=0, le=1_000_000)] = 100) -> Json:
    """The change log, newest first. A limit of 0 is none."""
    with reading() as db:
        return Json(change_log.read(db, dest, limit))


@router.get("/destinations/{destination}/preview")
def preview(_: Operator, dest: NamedDestination, target: str, size: str = "0", metadata: str = "") -> Json:
    """The path that a file would get on each Host. It may run scripts, so it needs an operator."""
    return Json(previewed(dest, target, size, metadata))


def previewed(dest: Destination, target: str, size: str, metadata: str) -> list[summaries.Record]:
    request = make_request(metadata=metadata)._replace(target=target, original=target)
    return list(preview_paths(dest, request, parse_size(size or "0")))


@router.get("/transfers/{id}")
def transfer(id: int) -> Json:
    """One transfer, with its history, its attempts and what was verified."""
    with looking_up(), reading() as db:
        record = listing.transfer(db, id)
    return Json(record)


@router.get("/hosts")
def hosts() -> Json:
    """Every Host, with the Destinations that use it."""
    with reading() as db:
        return Json(overview.host_list(db))


@router.get("/hosts/{host}")
def host(found: NamedHost) -> Json:
    """One Host, with its probes and last discoveries."""
    with reading() as db:
        return Json(overview.host_detail(db, found))


@router.get("/backup")
def export_backup(format: Literal["json", "yaml"] = "json") -> Response:
    """The whole catalogue. It holds no secrets."""
    headers = _attachment(f"catalogue.{format}")
    if format == "json":
        return Json(actions.export().written(), headers=headers)
    return Response(write_catalogue(actions.export()), media_type="application/yaml", headers=headers)
