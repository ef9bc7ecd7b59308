"""What is particular to local and mounted directories."""

import io
import os
import resource
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from rules.entries import Kind
from rules.errors import FileError
from tests.transports.sites import deliver, download
from transports.contract import Upload


@pytest.fixture
def guarded(file_site):
    """A connection for which `home` is off limits, with several other ways into it."""
    root = file_site.root
    file_site.put("home/secret", b"secret")
    file_site.put("feed/plain", b"plain")
    (root / "feed/door").symlink_to("../home")
    (root / "feed/window").symlink_to("../home/secret")
    (root / "alias").symlink_to("home")
    return file_site.connect(off_limits=(root / "alias",))


@pytest.mark.parametrize("way", ["home", "feed/door", "feed/../home", "feed/absent/../../home", "./home/."])
def test_nothing_reaches_what_is_off_limits(file_site, guarded, way):
    secret = file_site.path(f"{way}/secret")
    for attempt in (
        lambda: list(guarded.list(file_site.path(way))),
        lambda: download(guarded, secret),
        lambda: guarded.stage(file_site.upload(f"{way}/new/file", b"data")),
        lambda: guarded.stage(file_site.upload(f"{way}/secret", b"data", in_place=True)),
        lambda: guarded.publish(Upload(file_site.path(f"{way}/moved"), secret, 6, io.BytesIO().read)),
        lambda: guarded.remove(secret),
        lambda: guarded.make_directory(file_site.path(f"{way}/new")),
    ):
        with pytest.raises(FileError, match="off limits"):
            attempt()
    assert guarded.staged_size(secret) == 0
    assert [path.name for path in (file_site.root / "home").iterdir()] == ["secret"]
    assert file_site.get("home/secret") == b"secret"


def test_a_link_to_a_file_that_is_off_limits_is_not_followed(file_site, guarded):
    window = file_site.path("feed/window")
    with pytest.raises(FileError, match="off limits"):
        download(guarded, window)
    with pytest.raises(FileError, match="off limits"):
        guarded.stage(file_site.upload("feed/window", b"data", in_place=True))
    with pytest.raises(FileError):
        guarded.stage(replace(file_site.upload("feed/a", b"data"), temporary=window))
    assert file_site.get("home/secret") == b"secret"


def test_a_listing_tells_nothing_of_what_is_off_limits(file_site, guarded):
    listed = [*guarded.list(file_site.base), *guarded.list(file_site.path("feed"))]
    hidden = {entry.name for entry in listed if (entry.kind, entry.size) == (Kind.OTHER, None)}
    assert hidden == {"home", "alias", "door", "window"}


def test_a_neighbour_with_a_similar_name_is_not_off_limits(file_site, guarded):
    deliver(guarded, file_site.upload("homework/a", b"data"))
    assert file_site.get("homework/a") == b"data"


def test_a_linked_directory_is_followed(file_site):
    (file_site.root / "real").mkdir()
    (file_site.root / "link").symlink_to("real")
    deliver(file_site.connect(), file_site.upload("link/sub/a", b"data"))
    assert file_site.get("real/sub/a") == b"data"


def test_a_pipe_is_neither_read_written_nor_replaced(file_site):
    os.mkfifo(file_site.root / "pipe")
    transport = file_site.connect()
    with pytest.raises(FileError, match="not a regular file"):
        download(transport, file_site.path("pipe"))
    for in_place in True, False:
        with pytest.raises(FileError, match="not a regular file"):
            deliver(transport, file_site.upload("pipe", b"data", in_place=in_place))
    assert (file_site.root / "pipe").is_fifo()


def test_a_relative_path_is_refused(file_site, monkeypatch):
    monkeypatch.chdir(file_site.root)
    transport = file_site.connect()
    for attempt in (
        lambda: list(transport.list("")),
        lambda: download(transport, "a"),
        lambda: transport.stage(Upload("a", ".a.tmp", 0, io.BytesIO().read)),
        lambda: transport.remove("a"),
    ):
        with pytest.raises(FileError, match="must start with /"):
            attempt()


def test_a_write_that_finds_no_room_names_the_file_and_the_cause(file_site):
    transport = file_site.connect()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(FileError, match=r"site/a: File too large"):
            transport.stage(file_site.upload("a", bytes(2 << 20)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def bound_by_permissions():
    """Root isn't, so it acts as another user for a while."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_permissions_are_reported_and_a_drop_box_works(file_site):
    with tempfile.TemporaryDirectory() as name:  # pytest's own directories are closed to other users
        site = replace(file_site, base=name, root=Path(name))
        site.put("closed/a", b"data")
        (site.root / "box").mkdir()
        for path, mode in {".": 0o755, "closed/a": 0o000, "closed": 0o555, "box": 0o333}.items():
            (site.root / path).chmod(mode)
        transport = site.connect()
        with bound_by_permissions():
            with pytest.raises(FileError, match="closed/a: Permission denied"):
                download(transport, site.path("closed/a"))
            with pytest.raises(FileError, match="closed/b: Permission denied"):
                transport.stage(site.upload("closed/b", b"data"))
            deliver(transport, site.upload("box/a", b"data"))
        assert site.get("box/a") == b"data"
