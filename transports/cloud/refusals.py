"""What a store's refusal means for the caller."""

import json
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from rules.errors import BusyError, FileError, HostError, MissingError
from rules.names import printable
from rules.web.facts import retry_after
from transports.cloud.wire import CloudReply
from transports.quoting import concealed

_BUSY = {"SlowDown", "RequestLimitExceeded", "ServerBusy", "rateLimitExceeded", "userRateLimitExceeded"}
_NO_BUCKET = {"NoSuchBucket", "ContainerNotFound"}
# Codes that come with a status that could be about one file, but that every file would get.
_HOSTS_FAULT = _NO_BUCKET | {
    # S3
    "AccountProblem",
    "AllAccessDisabled",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "IllegalLocationConstraintException",
    "InternalError",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidToken",
    "InvalidTokenId",
    "QuotaExceeded",
    "RequestTimeTooSkewed",
    "RequestTimeout",
    "SignatureDoesNotMatch",
    "XMinioAdminBucketQuotaExceeded",
    # GCS
    "accountDisabled",
    "userProjectMissing",
    # Azure
    "AccountIsDisabled",
    "AuthenticationFailed",
    "AuthorizationFailure",
    "AuthorizationSourceIPMismatch",
    "ContainerBeingDeleted",
    "KeyBasedAuthenticationNotPermitted",
    "PublicAccessNotPermitted",
}


class Refusal(NamedTuple):
    server: str
    status: int
    code: str  # the store's own; empty if the reply is not a store's
    message: str
    retry_after: float | None

    @classmethod
    def of(cls, reply: CloudReply) -> "Refusal":
        code, message = reply.headers.get("x-ms-error-code", ""), ""
        if (root := xml(reply.body, "Error")) is not None:
            code, message = root.findtext("Code", code), root.findtext("Message", "")
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(reply.body)["error"]
            message = str(error["message"])
            code = str(error["errors"][0]["reason"])
        return cls(reply.server, reply.status, code, message, retry_after(reply.headers))

    @property
    def no_bucket(self) -> bool:
        # GCS has one code for a missing object and a missing bucket.
        return self.code in _NO_BUCKET or (self.status == 404 and "bucket does not exist" in self.message)

    def error(self, doing: str, *, missing: type[MissingError | HostError] = HostError) -> FileError | HostError:
        """`missing` is what a 404 means: unless an object was asked for, it can only be the bucket."""
        said = " ".join(filter(None, [str(self.status), self.code, self.message.partition("\n")[0]]))
        text = printable(f"can't {doing}: {self.server} answered {concealed(said)[:300]}")
        if self.status in (429, 503) or self.code in _BUSY:
            return BusyError(text, self.retry_after)
        if 300 <= self.status < 400:
            return HostError(f"{text} (redirects are not followed)")
        if not 400 <= self.status < 500 or self.status in (401, 407, 408) or self.code in _HOSTS_FAULT:
            return HostError(text)
        if self.status == 404:
            return HostError(text) if self.no_bucket else missing(text)
        return FileError(text)


def xml(document: bytes, expected: str) -> ElementTree.Element | None:
    """The root, with no namespaces anywhere, if it is the one expected."""
    try:
        root = ElementTree.fromstring(document.lstrip())
    except ElementTree.ParseError:
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root if root.tag == expected else None
