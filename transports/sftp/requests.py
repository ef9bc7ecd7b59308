"""Paths as SFTP takes them, and its refusals as our errors."""

from rules.errors import FileError
from transports.contract import Upload
from transports.failures import cant
from transports.posix import raw_path
from transports.sftp import wire
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.wire import Packet, StatusCode


def encode(path: str) -> bytes:
    return wire.string(raw_path(path))


def send_open(pipeline: Pipeline, path: str, flags: int) -> int:
    return pipeline.send(Packet.OPEN, encode(path), wire.uint32(flags), wire.NO_ATTRIBUTES)


def may_be_missing(refusal: StatusError) -> bool:
    """Some servers have only the one status, whatever went wrong."""
    return refusal.missing or refusal.code == StatusCode.FAILURE


def refused(action: str, path: str, cause: object, *, missing: bool = False) -> FileError:
    if isinstance(cause, StatusError) and cause.code == StatusCode.BAD_MESSAGE:
        cause = f"{cause} (the name may be too long)"  # all that OpenSSH says of that
    return cant(action, path, cause, missing=missing)


def write_error(upload: Upload, refusal: StatusError) -> FileError:
    # The protocol has no status for a full disk.
    hint = " (the disk or quota may be full)" if refusal.code == StatusCode.FAILURE else ""
    return refused("write", upload.path, f"{refusal}{hint}")
