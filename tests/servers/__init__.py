"""Real servers for the tests, all on loopback."""

import os
import shutil
import socket

import pytest


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def require(program: str, *extra_dirs) -> str:
    """The program's path, looked for on PATH and then in `extra_dirs`. Skips the test if it is absent."""
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *map(str, extra_dirs)]))
    if not found:
        pytest.skip(f"{program} is not installed")
    return found
