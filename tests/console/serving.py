"""The console alone, in this process, on the installation that is entered."""

import threading
from contextlib import contextmanager

import httpx

from models.settings import settings
from tasks.operations import accounts
from tradewind.console.app import ConsoleServer
from tradewind.console.web import cookie_name


class Console:
    def __init__(self):
        self.url = settings().console_url

    def client(self, user=None, **options):
        cookies = {cookie_name(): accounts.open_session(user)} if user else {}
        return httpx.Client(base_url=self.url, cookies=cookies, trust_env=False, verify=False, timeout=60, **options)

    def page(self, browser, user=None, **options):
        context = browser.new_context(base_url=self.url, **options)
        if user:
            context.add_cookies([{"name": cookie_name(), "value": accounts.open_session(user), "url": self.url}])
        return context.new_page()


@contextmanager
def serving():
    answering = threading.Event()
    server = ConsoleServer(answering.set)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        assert answering.wait(30)
        yield Console()
    finally:
        server.should_exit = True
        thread.join()
