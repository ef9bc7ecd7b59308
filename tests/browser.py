"""Chromium, driven by Playwright. Import the `browser` fixture where it is wanted."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.servers import require

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, its thread can start no other event loop."""
    with chromium() as started:
        yield started
