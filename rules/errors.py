"""Every error that Tradewind raises on purpose. The message is one line, fit to show an operator."""


class TradewindError(Exception):
    """The root of our errors."""


class InputError(TradewindError, ValueError):
    """What an operator wrote or asked for is wrong, and must be fixed."""


class RemovedError(InputError):
    """The Destination has been removed while something was working on it."""


class UnavailableError(TradewindError):
    """The ledger or the Prefect server can't be reached; the same request may work later."""


class LedgerError(TradewindError):
    """The ledger is damaged, or is missing where there was one. Only an operator can put that right."""


class NoInstallationError(InputError):
    """There is no ledger, and no sign that there ever was one."""


class StoreFullError(TradewindError):
    """There is no room in the store. Nothing was kept of the file."""


class StoreAwayError(StoreFullError):
    """A store can't be seen, so it takes no file. What it holds is not lost: wait for it."""


class UnreadableCopyError(StoreAwayError):
    """The store is there, and its disk won't give this copy."""


class DamagedCopyError(TradewindError):
    """The stored copy is missing, or is not what was stored. It must not be delivered."""


class OriginError(TradewindError):
    """A file that isn't in the store can't be read from its origin just now. The recipient is not at fault."""


class InterruptError(TradewindError):
    """The run was told to stop at once. Nobody is at fault: requeue the file."""


class HostError(TradewindError):
    """The Host is at fault, whichever the file: drop the connection, try again, then fail over."""


class BusyError(HostError):
    """The server asks to be left alone for a while, by every lane and listing."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds, if it said


class CrowdedError(HostError):
    """The server took other lanes' connections, and not this one. It is not failing: use fewer."""


class TooSlowError(HostError):
    """A transfer fell below its minimum rate. Resuming would only drag it out."""


class FileError(TradewindError):
    """This file was refused. The connection is still good, and other files may do better."""


class MissingError(FileError):
    """The remote file or directory does not exist."""


class ChangedError(FileError):
    """The remote file changed while it was being read: discard what came."""


class OpenForWritingError(ChangedError):
    """A program on this machine has the file open for writing, or mapped, so it may not be finished."""


class ParseError(InputError):
    """A mistake at one place in a Directory, a rule or Properties text. Lines and columns count from 1."""

    def __init__(self, problem: str, line: int, column: int) -> None:
        super().__init__(problem, line, column)
        self.problem, self.line, self.column = problem, line, column

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.problem}"


class ScriptError(FileError):
    """A script failed, went over a limit or gave the wrong kind of result."""
