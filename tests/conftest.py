import os
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from deployments.client.environment import NO_TELEMETRY
from tests.installation import Installation
from tests.servers.postgres import postgres

# Whatever installation the developer's shell points at, the tests don't. And they start many processes, which
# shouldn't each compile the source.
for name in [name for name in os.environ if name.startswith(("TRADEWIND_", "PREFECT_", "PYTHONDONTWRITEBYTECODE"))]:
    del os.environ[name]
os.environ.update(NO_TELEMETRY, TZ="America/New_York")  # nothing may depend on the local zone being UTC
time.tzset()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, as do all that share the running installation. The slowest start first."""
    for item in items:
        shares = item.path.parent.name == "service"
        item.add_marker(pytest.mark.xdist_group("service" if shares else f"{item.path.parent.name}.{item.path.stem}"))
    items.sort(key=lambda item: {"service": 0, "whole": 1, "console": 2}.get(item.path.parent.name, 3))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every server, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as server:
        yield server


@pytest.fixture
def offline(tmp_path):
    """An installation that is not running: commands work on its ledger, and nothing starts."""
    with Installation(tmp_path).entered() as installation:
        yield installation


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The variables that choose each kind of ledger."""
    if request.param == "sqlite":
        return {}
    return {"TRADEWIND_DATABASE_URL": request.getfixturevalue("postgres_server").new_database()}


@pytest.fixture
def write(tmp_path):
    """Makes a file, by default one that was finished two days ago."""

    def write(path, content=b"data", age=2 * 86400.0) -> Path:
        path = tmp_path / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (time.time() - age, time.time() - age))
        return path

    return write
