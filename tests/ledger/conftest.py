"""The ledger with no Prefect server, on SQLite and on PostgreSQL."""

import pytest

from tests.installation import Installation

OUT = {"out": {"type": "dissemination", "url": "file:///out"}}


@pytest.fixture
def tw(tmp_path, database):
    """Has the Destination D, with one Dissemination Host."""
    with Installation(tmp_path, **database).entered() as installation:
        installation.apply(OUT, {"D": {"hosts": {"out": 1}}})
        yield installation
