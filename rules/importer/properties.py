"""The Properties field: what OpenECPDS made of its text, and how much of that holds here."""

import re
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from rules.errors import InputError
from rules.importer.report import Level, Notes
from rules.importer.values import flag, with_hours, with_unit
from rules.language.secrets import names_a_secret
from rules.properties import DestinationProperties, HostProperties, parse_properties
from rules.properties.registry import ignored_keys, keys, spelling

Model = type[HostProperties] | type[DestinationProperties]

_SEPARATOR = "###### END-OF-PROPERTIES ######"
_KEY = r"\w+\.[\w.-]+"
_KEY_AT_LINE_START = re.compile(rf"^[ \t]*({_KEY})[ \t]*=", re.MULTILINE)
_RUN_ON = re.compile(rf'"[ \t]+\n\s*{_KEY}\s*=')
_MACHINE_WRITTEN = ("ectrans.lastupdate", "http.tokenValue", "http.tokenExpiry")
_IN_HOURS = ("acquisition.datedelta", "acquisition.lifetime", "acquisition.fileage")
_WORDS_FOR_YES = {"ftp.passive": "shared", "ftp.mkdirs": "remote"}

# Without these, a Host would reach another place, take other files or hand them over in another way.
_VITAL = frozenset(
    {
        *("allocate", "commit", "cwd", "execCmd", "fingerPrint", "privateKeyFile", "useAppend", "wmoLikeFormat"),
        *("postConnectCmd", "prePutCmd", "postPutCmd", "preGetCmd", "postGetCmd", "getHandler", "putHandler"),
        *("mqttMode", "usePost", "useMultipart", "uploadEndPoint", "headers", "proxy", "select", "query"),
        *("url", "prefix", "recursiveLevel", "roleArn", "userAssignedClientId", "filterpattern"),
        *("target", "metadata", "fileage", "filesize", "regexPattern", "wildcardFilter", "requeueon", "force"),
        *("dateformat", "datedelta", "datesource", "datepattern", "delay", "standby", "activeTimeRange"),
    }
)


def read_properties(data: str, notes: Notes) -> dict[str, str]:
    """The entries that were in effect. Those that OpenECPDS lost without a word are reported."""
    text, _, script = data.replace("\r\n", "\n").partition(_SEPARATOR)
    if any(line.strip() and not line.strip().startswith("//") for line in script.splitlines()):
        notes.add("fix", "data", "the script after END-OF-PROPERTIES can't be run; set its options as properties")
    found = {}
    for before, value in _entries(text):
        key = "".join(before.split()).removesuffix("=")
        if re.fullmatch(_KEY, key) and not _RUN_ON.search(value):
            found[key] = value
            if names_a_secret(key):
                notes.conceal(value)
        else:
            lost = _KEY_AT_LINE_START.findall(f"{before}\n{value if _RUN_ON.search(value) else ''}")
            cause = "a comment, missing quotes or a blank after a quote made OpenECPDS lose it"
            notes.add("check", lost, f"left out, because {cause}")
    notes.add("ignored", [key for key in _MACHINE_WRITTEN if key in found], "OpenECPDS writes it for its own use")
    return {key: value for key, value in found.items() if value.strip() and key not in _MACHINE_WRITTEN}


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """What stands before each opening quote, and the value, which ends at a quote that ends a line."""
    for piece in (text.rstrip() + "\n").split('"\n'):
        before, _, value = piece.partition('"')
        yield before, value


def honoured(model: Model, written: dict[str, str], defaults: dict[str, str], notes: Notes) -> dict[str, str]:
    """The entries that `apply` takes, with those of OpenECPDS's `defaults` that they leave open."""
    kept = {}
    for key, value in written.items():
        if key not in keys(model):
            _explain_unknown(model, key, value, notes)
        elif re.search(r"\$\{\w+\[|\$host\[passwd\]", value, re.IGNORECASE) or notes.hide(value) != value:
            notes.add(_gravity(key), key, "left out: it holds a secret, or reads OpenECPDS's server configuration")
        else:
            kept[key] = _converted(key, value, keys(model)[key], notes)
    added = {key: value for key, value in defaults.items() if key not in kept}
    accepted = kept | added
    if _refusal(model, accepted):
        accepted = {}
        for key, value in (added | kept).items():
            if cause := _refusal(model, accepted | {key: value}):
                notes.add(_gravity(key), key, f"left out: {cause.removeprefix(f'{key}: ')}")
            else:
                accepted[key] = value
    written_out = [f"{key} = {value}" for key, value in added.items() if key in accepted]
    notes.add("changed", written_out, "OpenECPDS's default is written out, since ours differs")
    return dict(sorted(accepted.items()))


def _refusal(model: Model, entries: dict[str, str]) -> str | None:
    try:
        parse_properties(model, entries)  # type: ignore[type-var]
    except InputError as error:
        return str(error)
    return None


def _gravity(key: str) -> Level:
    return "fix" if key.partition(".")[2] in _VITAL else "ignored"


def _explain_unknown(model: Model, key: str, value: str, notes: Notes) -> None:
    ignored = ignored_keys(model)
    if reason := ignored.get(key) or ignored.get(key.partition(".")[0] + ".*"):
        notes.add("ignored", key, reason)
    elif right := spelling(model, key):
        notes.add("check", key, f"left out, because OpenECPDS took it only as {right}")
    elif names_a_secret(key):
        notes.add("ignored", key, "a secret that this Host's method has no use for; it is stored nowhere")
    else:
        in_use = value.strip().lower() not in ("no", "false")
        notes.add(_gravity(key) if in_use else "ignored", key, "Tradewind has no such property")


def _converted(key: str, value: str, field: FieldInfo, notes: Notes) -> str:
    kind = str(field.annotation)
    if key in _IN_HOURS or "float" in kind:  # only durations are floats
        return with_unit(key, value, "h" if key in _IN_HOURS else "ms", notes)
    if "bool" in kind and value.strip().lower() != _WORDS_FOR_YES.get(key):
        return flag(key, value, notes)
    return with_hours(key, value, notes)
