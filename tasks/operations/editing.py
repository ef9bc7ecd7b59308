"""Saving an edit form, and restoring a backup."""

import re
from dataclasses import asdict
from typing import Any

from models.catalogue.destinations import find_destination, find_host
from models.db.ledger import reading
from rules.catalogue.fields import FieldError, Spec
from rules.catalogue.file import read_catalogue
from rules.catalogue.forms import Section, Values, form_values, read_form
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from tasks.operations import actions, importing

# Only OpenECPDS wraps a backup, or has a list of Destinations.
_OPENECPDS = re.compile(rb'(?i)\A\W*\{\s*"(?:success|backup)"|"destinations"\s*:\s*\[')


class ClashError(InputError):
    """Somebody else has changed the same fields meanwhile. `current` is the form as it would open now."""

    def __init__(self, name: str, fields: list[str], current: Values) -> None:
        super().__init__(f"somebody else has changed {', '.join(fields)} of {name} since you opened this form")
        self.fields, self.current = fields, current


def stored(section: Section, name: str) -> tuple[str, Spec]:
    with reading() as db:
        found = find_host(db, name) if section == "hosts" else find_destination(db, name)
    return found.name, found.spec


def changed_fields(opened: Values, sent: Values) -> Values:
    return {field: value for field, value in sent.items() if value != opened.get(field)}


def create(section: Section, name: str, sent: Values, *, actor: str, dry_run: bool = False) -> actions.Result:
    def is_new(catalogue: Catalogue) -> None:
        if name in getattr(catalogue, section):
            raise FieldError("name", f"there is one called {name} already")

    written, notices = read_form(section, name, None, changed_fields(form_values(section, None), sent))
    result = actions.apply(written, actor=actor, dry_run=dry_run, provided=is_new)
    result.warnings += notices
    return result


def save(
    section: Section, name: str, opened: Values, sent: Values, *, actor: str, dry_run: bool = False
) -> actions.Result:
    """Apply the fields that differ from those the form opened with. Other people's changes to the rest stand."""
    name, base = stored(section, name)
    current, changed = form_values(section, base), changed_fields(opened, sent)
    if clashes := [field for field, value in changed.items() if current[field] not in (opened.get(field), value)]:
        raise ClashError(name, clashes, current)

    def is_unchanged(catalogue: Catalogue) -> None:
        now = getattr(catalogue, section).get(name)
        if now is None or now.written() != base.written():
            raise InputError(f"somebody else changed {name} at the same moment; save again")

    written, notices = read_form(section, name, base, changed)
    result = actions.apply(written, actor=actor, dry_run=dry_run, provided=is_unchanged)
    result.warnings += notices
    return result


def restore(content: bytes, *, actor: str, prune: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Apply our own export, as YAML or JSON, or import an OpenECPDS backup."""
    if _OPENECPDS.search(content.replace(b"\0", b"")):  # it may be UTF-16
        if prune:
            raise InputError("an OpenECPDS backup only adds, so it can't be imported with prune")
        return {"format": "openecpds"} | importing.import_backup(content, actor=actor, dry_run=dry_run).as_json()
    catalogue, notices = read_catalogue(content)
    result = actions.apply(catalogue, actor=actor, prune=prune, dry_run=dry_run)
    changes = [asdict(change) for change in result.changes]
    return {"format": "tradewind", "changes": changes, "warnings": notices + result.warnings}
