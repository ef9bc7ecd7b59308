"""Reading and saving credential blocks."""

from collections.abc import Collection, Iterable
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from deployments.client import api
from deployments.client.environment import point_at_server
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


def read_blocks(names: Collection[str], timeout: float) -> dict[str, dict[str, dict[str, Any]]]:
    """For each name, the fields of the blocks that have it, with their secrets, by the slug of their type."""
    found: dict[str, dict[str, dict[str, Any]]] = {name: {} for name in names}
    wanted = {"block_documents": {"name": {"any_": list(names)}}, "include_secrets": True}
    for block in api.every("/block_documents/filter", wanted, timeout) if names else ():
        found[block["name"]][block["block_type"]["slug"]] = block["data"]
    return found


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


class Saved(NamedTuple):
    is_new: bool
    kept: list[str]  # the fields that were not given, and still have a value


def save_block(kind: Kind, name: str, given: dict[str, Any], *, replace: bool = False) -> Saved:
    """Make a block, or change those of its fields that are given. None empties one; `replace` empties the others."""
    # This fails at once and clearly, where Prefect's client would retry.
    before = read_blocks([name], timeout=5)[name].get(_TYPES[kind][0])
    point_at_server()
    block_class = resolve_name(BLOCKS[kind])
    fields = _changed(block_class, {} if replace else before or {}, given, f"a {kind} block")
    kept = [field for field, value in fields.items() if field not in given and _is_set(block_class, field, value)]
    advice = f"; it also has {', '.join(kept)}, which --replace would drop" if kept else ""
    if kind == "gcp" and not (fields.get("service_account_info") or fields.get("service_account_file")):
        raise InputError("a gcp block needs a service account: its key file, or service_account_file")
    try:
        block = block_class(**fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"{'.'.join(map(str, first['loc'])) or kind}: {first['msg'].rstrip('.')}{advice}") from None
    except (ValueError, OSError):  # its words may quote the key
        raise InputError(f"the {kind} block does not accept these fields; is the key whole?") from None
    block.save(name, overwrite=True)
    return Saved(before is None, kept)


def _changed(model: type[BaseModel], saved: dict[str, Any], given: dict[str, Any], what: str) -> dict[str, Any]:
    """A field that is a group of fields, such as `aws_client_parameters`, also keeps those that aren't given."""
    if unknown := given.keys() - model.model_fields.keys():
        raise InputError(f"{what} has no field {min(unknown)}; its fields are {', '.join(model.model_fields)}")
    fields = {name: value for name, value in saved.items() if name in model.model_fields} | given
    for name, value in given.items():
        if (group := _group(model, name)) and isinstance(value, dict):
            inner = saved.get(name)
            fields[name] = _changed(group, inner if isinstance(inner, dict) else {}, value, name)
    return {name: value for name, value in fields.items() if value is not None}


def _group(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    kind = model.model_fields[name].annotation
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def _is_set(model: type[BaseModel], name: str, value: Any) -> bool:
    if (group := _group(model, name)) and isinstance(value, dict):
        return any(_is_set(group, field, value[field]) for field in group.model_fields if field in value)
    return value not in (None, "", model.model_fields[name].default)


def missing_block(host: HostSpec) -> str:
    kind = KINDS.get(host.address.scheme)
    command = f"tradewind credentials set {host.credentials}" + (f" --kind {kind} --from-json FILE" if kind else "")
    return f"there is no {f'{kind} ' if kind else ''}credentials block {host.credentials}; save it with `{command}`"
