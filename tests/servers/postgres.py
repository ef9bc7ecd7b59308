"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.servers import free_port, require


class Postgres:
    def __init__(self, directory):
        self._directory, self._names = directory, count()
        self._programs = Path(require("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).resolve().parent
        self._as = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if self._as:
            shutil.chown(directory, "postgres")
        self.port = free_port()
        self.hosts = ["127.0.0.1"]
        initdb = [self._programs / "initdb", "-D", directory, "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, cwd=directory, **self._as)

    def url(self, database):
        return f"postgresql://tests@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = ["-p", str(self.port), "-h", ",".join(self.hosts), "-k", "", "-F"]
        self._process = subprocess.Popen(
            [self._programs / "postgres", "-D", self._directory, *options],
            cwd=self._directory,
            stderr=subprocess.DEVNULL,
            **self._as,
        )
        deadline = time.monotonic() + 30
        while True:
            try:
                psycopg.connect(self.url("postgres")).close()
                return
            except psycopg.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def new_database(self):
        name = f"ledger{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def postgres():
    # Not under pytest's directory, which another user can't enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as directory:
        server = Postgres(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()
