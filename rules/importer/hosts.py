"""Translates one Host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rules.catalogue.addresses import parse_url
from rules.catalogue.fields import FieldError
from rules.catalogue.hosts import Filter, HostSpec
from rules.errors import InputError
from rules.importer import listings
from rules.importer.access import MODULES, Access
from rules.importer.backup import Method, OldHost
from rules.importer.properties import honoured, read_properties
from rules.importer.report import Notes
from rules.importer.templates import template
from rules.importer.values import duration, is_yes, number
from rules.language.source import Span
from rules.properties import HostProperties
from rules.scripts import is_script

NEEDS_A_BLOCK = "no mail is sent; notices need `notifications: {block: NAME}` on the Destination"

_TIME_OUTS = {"ectrans.connectTimeOut": "1m", "ectrans.streamTimeout": "5m"}
_SLOW = {"minimumRate": "2304KB", "minimumDuration": "1m", "maximumDuration": "10m"}
_ACQUISITION = {
    "acquisition.lifetime": "2d",
    "acquisition.requeueonupdate": "no",
    "acquisition.requeueonsamesize": "no",
}
_VERIFIED = "certificates are verified, which OpenECPDS left off; `no` turns that off"
_PINNED = "the first host key that is seen is pinned, where OpenECPDS took any"
_SIZE_CHECKED = "the size of each upload is checked, which OpenECPDS left off; `yes` turns that off"
_PASSIVE = "FTP is passive, where OpenECPDS's was active; `no` makes it active"
_SETTLED = "a file that is still being written is left for later, which OpenECPDS didn't do; 0 turns that off"
_MATCHES_NOTHING = "(Directory==corrected) /"  # or a Host that was enabled unfixed would deliver to its login directory


@dataclass
class TranslatedHost:
    spec: HostSpec  # with no `credentials` yet
    secrets: dict[str, Any] = field(repr=False)


def translate_host(host: OldHost, methods: Mapping[str, Method], mover: str | None, notes: Notes) -> TranslatedHost:
    """A Host with anything to fix is disabled. An `InputError` says why it must be left out.

    `mover` is the one whose store a Proxy Host reaches.
    """
    if host.kind not in ("acquisition", "dissemination", "proxy"):
        raise InputError(f"its type is {host.type or 'blank'}, which a Destination's `hosts` can't hold")
    if host.kind == "proxy" and not mover:
        raise InputError("its type is Proxy, and its Destination's group has no Mover named as it or its server is")
    module = _module(host, methods, notes)
    access = Access(host, module, read_properties(host.data, notes), notes)
    deletes = listings.without_deletion(access.properties, notes)
    fields: dict[str, Any] = {
        "type": host.kind,
        "url": access.url,
        **_limits(host, access, notes),
        **_labels(host, notes),
    }
    if mover:
        fields["movers"] = [mover]
        notes.add("fix", "dir", f"make it the store of the Mover {mover}, and then enable the Host")
    spec = HostSpec.model_validate(fields | {"properties": _properties(host, access, notes)})
    spec = _with_directory(spec, host, access, notes, deletes)
    if not host.active or notes.need_fixing:
        spec = spec.model_copy(update={"enabled": False})
    return TranslatedHost(spec, access.secrets)


def _module(host: OldHost, methods: Mapping[str, Method], notes: Notes) -> str:
    name = host.transfer_method_name.strip()
    if not (method := methods.get(name.lower())):
        if (module := name.lower().removeprefix("generic")) not in MODULES:
            raise InputError(f"its transfer method {name or '(blank)'} is not in the backup")
        notes.add("check", "transferMethodName", f"{name} is not in the backup, and is taken to be {module}")
        return module
    module = (method.ectrans_module_name or method.ectrans_module.name).strip().lower()
    if module not in MODULES:
        raise InputError(f"Tradewind has nothing like the transfer module {module or '(blank)'}")
    if not (method.active and method.ectrans_module.active):
        notes.add("fix", "transferMethodName", f"{name} was turned off in OpenECPDS")
    return module


def _limits(host: OldHost, access: Access, notes: Notes) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "max_connections": number(host.max_connections),
        "retry_count": max(number(host.retry_count), 1),
        "retry_frequency": duration(host.retry_frequency),
    }
    note_absent(host.absent("active", "max_connections", "retry_count", "retry_frequency"), notes)
    if host.retry_count < 1:
        notes.add("changed", "retryCount", "written as 1, which is what it meant")
    if host.acquires:
        fields["acquisition_frequency"] = duration(host.acquisition_frequency)
        if host.acquisition_frequency < 1000:
            fields["acquisition_frequency"] = "1m"
            notes.add("check", "acquisitionFrequency", "under a second meant listing without a pause; it is now 1m")
        if host.max_connections >= 0 and "ectrans.sharedConnectionLimit" not in access.properties:
            fields["max_connections"] = -1
            cause = "OpenECPDS 8.1 limited retrievals by Destination only"
            notes.add("changed", "maxConnections", f"{host.max_connections} is written as -1, since {cause}")
    elif not host.max_connections:
        notes.add("check", "maxConnections", "it is 0, so as in OpenECPDS nothing is delivered")
    if host.check:
        fields |= {"check": True, "check_frequency": duration(max(host.check_frequency, 300_000))}
        notes.add("check", "check", "a probe takes its place, at least 5m apart, and leaves no checkFilename behind")
    if host.compression and host.kind != "dissemination":
        notes.add("ignored", "filterName", "only deliveries are compressed")
    elif host.compression in (*Filter, "lbzip2"):
        fields["filter_name"] = host.compression
    elif host.compression:
        notes.add("fix", "filterName", f"{host.compression} is not one of {', '.join(Filter)}")
    return fields


def note_absent(settings: list[str], notes: Notes) -> None:
    notes.add("check", settings, "not in the backup, so taken as 0 or off, as OpenECPDS's own import does")


def _labels(host: OldHost, notes: Notes) -> dict[str, str]:
    notes.add("ignored", host.switched_on("mail_on_error", "mail_on_success", "notify_once"), NEEDS_A_BLOCK)
    if host.transfer_group_name.strip():
        notes.add("ignored", "transferGroupName", "its Destination's Movers connect to it; `movers` narrows them")
    labels = {"user_mail": host.user_mail, "network_code": host.network_code, "network_name": host.network_name}
    labels["comment"] = notes.hidden("comment", host.comment)
    return {name: text for name, text in labels.items() if text}


def _properties(host: OldHost, access: Access, notes: Notes) -> dict[str, str]:
    module, speed = access.module, "retrieval" if host.acquires else "upload"
    unused = {*MODULES, "ecauth", "test", "upload" if host.acquires else "acquisition"} - {module}
    idle = [key for key in access.properties if key.partition(".")[0] in unused]
    notes.add("ignored", idle, "it is for another transfer method or type of Host")
    written = {key: value for key, value in access.properties.items() if key not in idle}

    defaults = dict(_TIME_OUTS)
    if is_yes(written.get(f"{speed}.interruptSlow", "")):
        defaults |= {f"{speed}.{name}": value for name, value in _SLOW.items()}
    else:
        defaults[f"{speed}.interruptSlow"] = "no"
    if host.acquires:
        listings.drop_idle_tests(written, notes)
        defaults |= _ACQUISITION | ({"sftp.listRecursive": "yes"} if module == "sftp" else {})
    if module in ("ftp", "ftps", "sftp") and is_yes(written.get("ectrans.createChecksum", "")):
        del written["ectrans.createChecksum"]
        written.setdefault(f"{module}.md5Ext", ".md5")
        notes.add("changed", "ectrans.createChecksum", f"written as {module}.md5Ext")
    elif written.pop(f"{module}.md5Ext", None):
        notes.add("ignored", f"{module}.md5Ext", "without ectrans.createChecksum, OpenECPDS sent no MD5 file")

    for key, difference in _safer_defaults(host, access).items():
        if key not in written:
            notes.add("check", key, difference)
    return honoured(HostProperties, written, defaults, notes)


def _safer_defaults(host: OldHost, access: Access) -> dict[str, str]:
    """The defaults of ours that are kept, though OpenECPDS's differ."""
    module, scheme = access.module, parse_url(access.url).scheme
    plain = scheme in ("http", "webdav") or access.properties.get(f"{module}.url", "").startswith("http:")
    kept = {}
    if module == "sftp":
        kept["sftp.fingerPrint"] = _PINNED
    elif module in ("http", "webdav", "s3", "gcs", "ftps") and not plain:
        kept["ftps.strict" if module == "ftps" else f"{module}.sslValidation"] = _VERIFIED
    if module in ("ftp", "ftps"):
        kept[f"{module}.passive"] = _PASSIVE
    if module in ("ftp", "ftps", "azure") and not host.acquires:
        kept[f"{module}.ignoreCheck"] = _SIZE_CHECKED
    if module not in ("s3", "gcs", "azure") and host.acquires:
        kept["acquisition.settle"] = _SETTLED
    return kept


def _with_directory(spec: HostSpec, host: OldHost, access: Access, notes: Notes, deletes: bool) -> HostSpec:
    """One that can't be used is kept as comments, for the operator to correct."""

    def checked(directory: str) -> HostSpec:
        whole = HostSpec.model_validate(spec.written() | ({"directory": directory} if directory else {}))
        whole.validate_fully()
        return whole

    text = _with_old_names(access.directory, host, access.module, notes)
    try:
        _refuse_unusable(text, access.module, notes)
        if host.acquires:
            return checked(listings.listing(text, notes, recursive=spec.method.list_recursive, deletes=deletes))
        return checked(text if host.kind == "proxy" else template(text, notes))
    except InputError as error:
        if isinstance(error, FieldError) and error.field != "directory":
            raise
        notes.add("fix", "dir", f"commented out: {error}")
    return checked(listings.commented(notes.hide(text) or "./") + ("" if host.acquires else f"\n{_MATCHES_NOTHING}"))


def _with_old_names(text: str, host: OldHost, module: str, notes: Notes) -> str:
    """Write out the tokens whose values differ here."""
    names = {
        "$host[nickname]": host.nickname,
        "$transferMethod[name]": host.transfer_method_name,
        "$ectransModule[name]": module,
    }
    for token, value in names.items():
        if token.lower() not in text.lower():
            continue
        if re.fullmatch(r"[\w .@+-]+", value):
            text = re.sub(r"(?<!\$)" + re.escape(token), value, text, flags=re.IGNORECASE)
            notes.add("changed", f"{token} in dir", "its value in OpenECPDS is written out")
        else:
            notes.add("fix", f"{token} in dir", "it has another value here")
    return text


def _refuse_unusable(text: str, module: str, notes: Notes) -> None:
    if "$host[passwd]" in text.lower() or notes.hide(text) != text:
        raise InputError("it puts a secret into paths, and so into logs; the Host's own password is in its block")
    if "$host[name]" in text.lower():
        raise InputError("$host[name] was a number that is not in the backup; write that number")
    if module in ("http", "webdav") and not is_script(Span.of(text)):
        for line in Span.of(text).lines():
            if re.search(r"(?:^|[\])])\s*https?://|\?[\w.-]+=", line.text.partition("{")[0]):
                raise InputError(f"line {line.line}: a Host has one server and one query string ({module}.query)")
