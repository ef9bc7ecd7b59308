"""The edit forms. Their fields come from the specs; this says only which card each is on."""

from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Body, HTTPException, Request, Response

from models.db.ledger import reading
from models.reports import overview
from rules.catalogue.fields import FieldError
from rules.catalogue.forms import FormField, Section, Values, form_fields, form_values, tidy
from rules.errors import InputError
from tasks.operations import editing
from tradewind.console.web import Administrator, Json, looking_up, render, url

router = APIRouter()


class Card(NamedTuple):
    title: str
    fields: str
    help: str
    guide: str = ""


_PROPERTIES = 'Write `key: value` lines, or OpenECPDS\'s `key = "value"` lines. Secrets belong in a credentials block.'
DEFAULT_CARD = "Options"
CARDS: dict[Section, list[Card]] = {
    "destinations": [
        Card("Identity", "type comment country transfer_group", "How it appears in lists, and in Directory tokens."),
        Card(
            "Flags",
            "enabled show_in_monitor acquisition delete_on_success backup",
            "Enabled decides whether any work starts. Show In Monitor only decides where it is listed. "
            "Files are acquired when the Acquisition flag is on and it also has an Acquisition Host.",
        ),
        Card(
            "Delivery",
            "on_host_failure reset_frequency retry_count retry_frequency max_start "
            "start_frequency max_requeue source_host",
            "What happens when every Host is failing, and when one file is refused while the others go through.",
            "limits",
        ),
        Card(
            "Limits",
            "max_connections max_pending max_file_size max_stored",
            "Max Connections caps two independent pools: 5 allows 5 retrievals and 5 deliveries at the same time. "
            "Each Host's own maximum applies too. Listings, probes and idle connections are not counted.",
            "limits",
        ),
        Card("Hosts", "hosts", "Deliveries fail over from the lowest number up. Acquisition Hosts all work at once."),
        Card(
            "Destination Aliases",
            "aliases",
            "These links go outwards: files queued here are queued there too. Look at the Aliases tab before a change.",
            "aliases",
        ),
        Card(
            "Notifications",
            "user_mail notifications expect",
            "Events go to the Prefect block that you name. Expectations are a YAML list, as in `- silence: 6h`.",
        ),
        Card("Metadata", "metadata", "Directories read it as `$metadata[key]`."),
        Card("Options", "properties", _PROPERTIES, "destination-properties"),
    ],
    "hosts": [
        Card("Identity", "type comment user_mail network_code network_name", "The type decides what Directory means."),
        Card(
            "Connection",
            "url credentials filter_name movers",
            "The URL's scheme picks the transfer method. `tradewind credentials set` saves a password or key.",
        ),
        Card(
            "Directory",
            "directory acquisition_frequency",
            "Acquisition: a directory to list on each line. Dissemination: a template for the delivered path. "
            "Other types: a base path. The Host's page previews it.",
        ),
        Card(
            "Limits",
            "max_connections retry_count retry_frequency",
            "Each Destination has this maximum to itself, unless `ectrans.sharedConnectionLimit` is set.",
            "limits",
        ),
        Card("Flags", "enabled check check_frequency", "Disabling a Host affects every Destination that uses it."),
        Card("Options", "properties", _PROPERTIES, "host-properties"),
    ],
}


def _cards(section: Section) -> list[tuple[Card, list[FormField]]]:
    fields, cards = form_fields(section), CARDS[section]
    placed = {name for card in cards for name in card.fields.split()}
    names = {card.title: card.fields.split() for card in cards}
    names[DEFAULT_CARD] += [name for name in fields if name not in placed]
    return [(card, [fields[name] for name in names[card.title] if name in fields]) for card in cards]


def _form(request: Request, section: Section, name: str | None, values: Values) -> Response:
    with reading() as db:
        known = overview.names(db)
    return render(request, "form", section=section, name=name, cards=_cards(section), values=values, known=known)


@router.get("/new/{section}")
def new_form(request: Request, _: Administrator, section: Section) -> Response:
    return _form(request, section, None, form_values(section, None))


@router.get("/{section}/{name}/edit")
def edit_form(request: Request, _: Administrator, section: Section, name: str) -> Response:
    with looking_up():
        name, spec = editing.stored(section, name)
    return _form(request, section, name, form_values(section, spec))


def _tidied(section: Section, values: Values) -> Values:
    fields, tidied = form_fields(section), Values()
    for name, value in values.items():
        if name not in fields or (fields[name].widget == "pairs") == isinstance(value, str):
            raise HTTPException(400, "the page is out of date; reload it")
        if isinstance(value, str):
            tidied[name] = tidy(value)
        else:
            tidied[name] = [[tidy(row[0]), tidy("".join(row[1:]))] for row in value if "".join(row).strip()]
    return tidied


@router.post("/save/{section}")
def save(
    user: Administrator,
    section: Section,
    name: Annotated[str, Body()],
    values: Annotated[Values, Body()],
    opened: Annotated[Values | None, Body()] = None,
    dry_run: Annotated[bool, Body()] = False,
) -> Response:
    """`opened` is what the form showed at first, and is absent for something new."""
    name, sent = name.strip(), _tidied(section, values)
    options: dict[str, Any] = {"actor": user.actor, "dry_run": dry_run}
    try:
        if opened is None:
            result = editing.create(section, name, sent, **options)
        else:
            result = editing.save(section, name, opened, sent, **options)
    except editing.ClashError as error:
        return Json({"error": str(error), "theirs": {field: error.current[field] for field in error.fields}}, 409)
    except InputError as error:
        return Json({"error": str(error), "field": error.field if isinstance(error, FieldError) else None}, 422)
    changes = "; ".join(map(str, result.changes)) or "nothing to change"
    message = f"It is valid: {changes}." if dry_run else f"Saved: {changes}."
    return Json({"message": message, "warnings": result.warnings, "url": url(section, name)})
