"""Reading and saving credential blocks."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import ValidationError

from deployments import api
from deployments.environment import point_at_server
from rules.catalogue.hosts import HostSpec
from rules.errors import InputError

Kind = Literal["login", "aws", "gcp", "azure"]

# By name, because importing one means importing Prefect and a cloud's libraries.
BLOCKS: dict[Kind, str] = {
    "login": "blocks.login:Login",
    "aws": "prefect_aws:AwsCredentials",
    "gcp": "prefect_gcp:GcpCredentials",
    "azure": "prefect_azure:AzureBlobStorageCredentials",
}
KINDS: dict[str, Kind] = {"s3": "aws", "gs": "gcp", "az": "azure"}  # by URL scheme; the others take a login
LOGIN_TYPE = "tradewind-login"
_TYPES = {
    "aws": ("aws-credentials", "minio-credentials"),
    "gcp": ("gcp-credentials",),
    "azure": ("azure-blob-storage-credentials",),
    "login": (LOGIN_TYPE,),
}


def block_types(scheme: str) -> tuple[str, ...]:
    """The slugs of the block types that a Host with that scheme can use."""
    return _TYPES[KINDS.get(scheme, "login")]


def read_block(block_type: str, name: str) -> dict[str, Any] | None:
    """A block's fields with their secrets, or None if there is no such block."""
    path = f"/block_types/slug/{block_type}/block_documents/name/{name}?include_secrets=true"
    response = api.call("GET", path, allow=[404], timeout=5)
    return dict(response.json()["data"]) if response.is_success else None


def missing_blocks(hosts: Iterable[HostSpec]) -> list[str]:
    """A warning for each block that the Hosts name and that isn't there."""
    if not (needy := [host for host in hosts if host.credentials]):
        return []
    saved = {(block["block_type"]["slug"], block["name"]) for block in api.every("/block_documents/filter", {})}
    lacking = (
        host
        for host in needy
        if saved.isdisjoint((kind, host.credentials) for kind in block_types(host.address.scheme))
    )
    return list(dict.fromkeys(map(missing_block, lacking)))


def save_block(kind: Kind, name: str, fields: dict[str, Any]) -> None:
    """Create or replace a block."""
    api.call("GET", "/admin/version")  # fails at once and clearly, where Prefect's client would retry
    point_at_server()
    block_class = resolve_name(BLOCKS[kind])
    if unknown := fields.keys() - block_class.model_fields.keys():
        known = ", ".join(block_class.model_fields)
        raise InputError(f"a {kind} block has no field {min(unknown)}; its fields are {known}")
    try:
        block = block_class(**fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or kind}: {first['msg']}") from None
    except (ValueError, OSError):  # its words may quote the key
        raise InputError(f"the {kind} block does not accept these fields; is the key whole?") from None
    block.save(name, overwrite=True)


def missing_block(host: HostSpec) -> str:
    kind = KINDS.get(host.address.scheme)
    command = f"tradewind credentials set {host.credentials}" + (f" --kind {kind} --from-json FILE" if kind else "")
    return f"there is no {f'{kind} ' if kind else ''}credentials block {host.credentials}; save it with `{command}`"
