"""The pages, and the parts of them that load or refresh by themselves."""

from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from markdown_it import MarkdownIt

from deployments.names import OF_A_DESTINATION, deployment_name
from models.catalogue import change_log
from models.catalogue.destinations import Destination, find_destination, load_destinations
from models.db.ledger import reading
from models.reports import listing, overview, summaries
from models.reports.listing import TransferList
from models.settings import settings
from rules.alias_map import alias_map, senders_to
from rules.catalogue.forms import form_fields, form_values
from rules.columns import MODES, parse_sort
from rules.errors import InputError, TradewindError
from rules.properties import DestinationProperties, HostProperties
from rules.properties.reference import in_force, reference_for
from rules.search import KEYS, parse_query
from rules.statuses import UNDELIVERED
from tasks.acquisition.dry_run import try_discovery
from tasks.operations import why
from tradewind.console.api import previewed
from tradewind.console.web import NamedDestination, NamedHost, Operator, looking_up, render, unlinked

PAGE = 100
GROUPS = {"Pending": "SCHE,HOLD,WAIT,RETR,INTR", "Running": "FETC,EXEC", "Done": "DONE", "Failed": "FAIL,STOP"}

router = APIRouter()

Page = Annotated[int, Query(ge=1, le=10**9)]
Guide = Literal["limits", "aliases", "host-properties", "destination-properties"]


def _paging(page: int, total: int) -> dict[str, int]:
    """A page past the end, as after a queue has drained, is the last."""
    pages = max(1, -(-total // PAGE))
    return {"page": min(page, pages), "pages": pages, "total": total, "offset": (min(page, pages) - 1) * PAGE}


def _page_of(records: list[Any], page: int) -> dict[str, Any]:
    paging = _paging(page, len(records))
    return {"paging": paging, "rows": records[paging["offset"] :][:PAGE]}


def _holding(text: str, records: list[summaries.Record], *keys: str) -> list[summaries.Record]:
    return [record for record in records if any(text.strip().lower() in record[key].lower() for key in keys)]


@router.get("/")
def destinations(
    request: Request,
    q: str = "",
    monitored: bool = False,
    sort: Annotated[str, Query(pattern="^(-?(name|type|status|queued|stored|last_transfer))?$")] = "",
    page: Page = 1,
) -> Response:
    with reading() as db:
        dests = [dest for dest in load_destinations(db) if dest.spec.show_in_monitor or not monitored]
        every = summaries.summaries(db, dests, UNDELIVERED)
    records, key = _holding(q, every, "name", "type", "status"), sort.lstrip("-")
    records.sort(key=lambda r: (r[key] is not None, r[key]) if key else not r["problems"], reverse=sort.startswith("-"))
    state = {"q": q, "monitored": monitored, "sort": sort}
    return render(request, "destinations", every=every, state=state, **_page_of(records, page))


def _tab(request: Request, template: str, dest: Destination, **context: Any) -> Response:
    keys = {job: f"deployment {deployment_name(job, dest.name)}" for job in OF_A_DESTINATION}
    with reading() as db:
        detail = context.pop("detail", None) or summaries.summary(db, dest, ())
        ids = overview.prefect_ids(db, list(keys.values()))
    deployments = {job: ids[key] for job, key in keys.items() if key in ids}
    return render(request, template, dest=dest, detail=detail, deployments=deployments, tab=template, **context)


@router.get("/destinations/{destination}")
def queue(request: Request, dest: NamedDestination, q: str = "", sort: str = "-id", page: Page = 1) -> Response:
    rows, paging, error = [], _paging(1, 0), None
    with reading() as db:
        detail, elsewhere = summaries.detail(db, dest), overview.used_elsewhere(db, dest)
        try:
            found = TransferList.matching(db, dest, parse_query(q))
            paging = _paging(page, found.count() if q else sum(detail["transfers"].values()))
            rows = found.page(parse_sort(sort), PAGE, paging["offset"])
        except InputError as cause:
            error = str(cause)
    context = {"rows": rows, "paging": paging, "error": error, "state": {"q": q, "sort": sort}, "detail": detail}
    most = settings().max_retrievals
    return _tab(
        request,
        "queue",
        dest,
        groups=GROUPS,
        modes=MODES,
        keys=KEYS,
        max_retrievals=most,
        used_elsewhere=elsewhere,
        **context,
    )


@router.get("/destinations/{destination}/activity")
def activity(request: Request, dest: NamedDestination) -> Response:
    with reading() as db:
        return render(request, "activity", dest=dest, detail=summaries.detail(db, dest, ()))


@router.get("/destinations/{destination}/why")
def why_waiting(request: Request, dest: NamedDestination) -> Response:
    return render(request, "findings", findings=why.about_queue(dest))


@router.get("/destinations/{destination}/timeline")
def timeline(request: Request, dest: NamedDestination, q: str = "", since: str = "24h") -> Response:
    return _tab(request, "timeline", dest, q=q, since=since)


@router.get("/destinations/{destination}/properties")
def properties(request: Request, dest: NamedDestination) -> Response:
    fields, values = form_fields("destinations"), form_values("destinations", dest.spec)
    return _tab(request, "properties", dest, groups=in_force(dest.spec.options), fields=fields, values=values)


@router.get("/destinations/{destination}/aliases")
def aliases(request: Request, dest: NamedDestination) -> Response:
    with reading() as db:
        links = overview.alias_links(db)
    return _tab(request, "aliases", dest, senders=senders_to(dest.name, links), map=alias_map(dest.name, links))


@router.get("/destinations/{destination}/changes")
def changes(request: Request, dest: NamedDestination, limit: Page = PAGE) -> Response:
    with reading() as db:
        entries = change_log.read(db, dest, limit + 1)
    return _tab(request, "changes", dest, entries=entries[:limit], more=len(entries) > limit and limit * 4)


@router.get("/transfers/{id}")
def transfer(request: Request, id: int) -> Response:
    with looking_up(), reading() as db:
        record, row = listing.transfer(db, id), overview.transfer_row(db, id)
        dest = find_destination(db, record["destination"])
    findings = list(why.about_transfer(dest, row))
    return render(request, "transfer", it=record, findings=findings)


@router.get("/hosts")
def hosts(request: Request, q: str = "", page: Page = 1) -> Response:
    with reading() as db:
        records = _holding(q, overview.host_list(db), "name", "type", "url")
    return render(request, "hosts", state={"q": q}, **_page_of(records, page))


@router.get("/hosts/{host}")
def host(request: Request, found: NamedHost) -> Response:
    with reading() as db:
        detail = overview.host_detail(db, found)
    return render(request, "host", host=detail, fields=form_fields("hosts"), values=form_values("hosts", found.spec))


@router.get("/hosts/{host}/preview")
def directory_preview(
    request: Request,
    _: Operator,
    found: NamedHost,
    dest: NamedDestination,
    target: str = "",
    size: str = "",
    metadata: str = "",
) -> Response:
    try:
        if found.spec.type == "acquisition":
            entries, notes = try_discovery(dest, found.name)
            return render(request, "preview", entries=entries, notes=notes)
        paths = [each for each in previewed(dest, target, size, metadata) if each["host"] == found.name]
        return render(request, "preview", paths=paths)
    except TradewindError as error:
        return render(request, "preview", error=str(error))


@router.get("/guides/{name}")
def guide(name: Guide) -> Response:
    return Response(_guide(name), media_type="text/html")


@cache
def _guide(name: Guide) -> str:
    if name.endswith("-properties"):
        tables = reference_for(HostProperties if name == "host-properties" else DestinationProperties)
        text = "## Properties Reference\n\n" + unlinked(tables)
    else:
        text = files("tradewind.console").joinpath(f"guides/{name}.md").read_text("utf-8")
    return str(MarkdownIt("js-default").render(text))


@router.get("/api")
def api_page(request: Request) -> Response:
    return render(request, "api", paths=request.app.openapi()["paths"])
