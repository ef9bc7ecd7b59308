"""A local file that a program may still write to."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from rules.errors import OpenForWritingError
from tests.transports.sites import download

HOLD = """
import ctypes, mmap, os, sys
how, path = sys.argv[1:]
file = os.open(path, os.O_RDONLY if how == "reading" else os.O_RDWR)
if how == "mapped":  # Python's own mmap would keep a descriptor
    ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), mmap.PROT_WRITE, mmap.MAP_SHARED, file, ctypes.c_long(0))
    os.close(file)
print(flush=True)
sys.stdin.read()
"""
ASK = """
import os, sys
from transports.writers import is_open_for_writing
file = os.open(sys.argv[1], os.O_RDONLY)
for line in sys.stdin:
    print(any([is_open_for_writing(file) for _ in range(int(line))]), flush=True)
"""


def python(program, *arguments, under=()):
    command = [*under, sys.executable, "-c", program, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


@contextmanager
def held(how, path, under=()):
    with python(HOLD, how, path, under=under) as holder:
        assert holder.stdout.readline()
        yield


@pytest.mark.parametrize("how", ["writing", "mapped"])
def test_a_file_is_not_read_until_its_writer_lets_go(file_site, how):
    file_site.put("a", b"half")
    transport = file_site.connect()
    with held(how, file_site.path("a")), pytest.raises(OpenForWritingError, match="a is open for writing"):
        download(transport, file_site.path("a"))
    with held("reading", file_site.path("a")):
        assert download(transport, file_site.path("a")) == b"half"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.parametrize("how", ["writing", "mapped"])
def test_a_writer_is_found_without_the_right_to_a_lease(tmp_path, how):
    (path := tmp_path / "a").write_bytes(b"half")
    os.chown(path, 65534, 65534)
    no_leases = ["setpriv", "--bounding-set=-lease", "--inh-caps=-lease"]
    with python(ASK, path, under=no_leases) as asker:
        with held(how, path, no_leases):
            asker.stdin.write("1\n")
            assert asker.stdout.readline() == "True\n"
        asker.stdin.write("1\n")
        assert asker.stdout.readline() == "False\n"


def test_writers_that_come_during_the_look_harm_neither_side(tmp_path):
    (path := tmp_path / "a").touch()
    with python(ASK, path) as asker:
        asker.stdin.write("3000\n")
        asker.stdin.close()
        while asker.poll() is None:
            path.open("ab").close()
    assert asker.returncode == 0
