"""Which tokens each place takes, and their values. The names and units are OpenECPDS's."""

from operator import attrgetter as fact

from rules import metadata
from rules.errors import FileError
from rules.facts import FileFacts, TransferFacts
from rules.language.dates import DateRule, english
from rules.language.secrets import USE_A_BLOCK
from rules.language.tokens import Dated, Keyed, Refused, Vocabulary


def _milliseconds(time: float | None) -> int:
    return -1 if time is None else round(time * 1000)


def _size(size: int | None) -> int:
    return -1 if size is None else size


def _spelt_size(size: int) -> str:
    if size < 1024:
        return f"{size} byte{'s' * (size > 1)}"
    power = (size.bit_length() - 1) // 10
    return f"{round(size / 1024**power, 2)} {'KMGTPE'[power - 1]}bytes"


def _modified(facts: FileFacts) -> int:
    if facts.stamp.time is None:
        raise FileError("the file's time is unknown, so it has no timestamp")
    return int(facts.stamp.time) * 1000


def _file_time(facts: TransferFacts) -> float:
    return facts.arrived if facts.file_time is None else facts.file_time


def _step(facts: TransferFacts) -> int:
    step = metadata.product_step(facts.metadata)
    return -1 if step is None else step


def _name(facts: FileFacts | TransferFacts) -> str:
    return facts.target.rpartition("/")[2]


def _parent(facts: FileFacts | TransferFacts) -> str:
    return facts.target.rpartition("/")[0]


_NO_COUNTERPART = Refused("Tradewind has nothing that corresponds to it")
_DEFAULT_DATE = DateRule()

HOST: Vocabulary = {
    "host[name]": fact("host.name"),
    "host[nickname]": fact("host.name"),
    "host[host]": fact("host.hostname"),
    "host[login]": fact("host.login"),
    "host[comment]": fact("host.comment"),
    "host[userMail]": fact("host.user_mail"),
    "host[networkCode]": fact("host.network_code"),
    "host[networkName]": fact("host.network_name"),
    "host[passwd]": Refused(f"it would put the password in paths and logs; {USE_A_BLOCK}"),
    "transferMethod[name]": fact("host.scheme"),
    "transferMethod[value]": fact("host.scheme"),
    "ectransModule[name]": fact("host.scheme"),
    **dict.fromkeys(["host[data]", "host[checkFilename]", "transferMethod[comment]"], _NO_COUNTERPART),
    **dict.fromkeys(["ectransModule[classe]", "ectransModule[archive]"], _NO_COUNTERPART),
}

# A Dissemination Host's Directory, over `TransferFacts`.
TRANSFER: Vocabulary = {
    **HOST,
    "date": Dated(lambda facts: _DEFAULT_DATE),
    "metadata": Keyed(lambda facts, key: metadata.look_up(facts.metadata, key)),
    "dataTransfer[target]": fact("target"),
    "dataTransfer[path]": fact("target"),
    "dataTransfer[identity]": fact("target"),
    "dataTransfer[name]": _name,
    "dataTransfer[parent]": _parent,
    "dataTransfer[id]": fact("id"),
    "dataTransfer[priority]": fact("priority"),
    "dataTransfer[asap]": fact("asap"),
    "dataTransfer[scheduled]": lambda facts: _milliseconds(facts.scheduled),
    "dataTransfer[statusCode]": lambda facts: "Transferring",
    "dataTransfer[comment]": lambda facts: "",  # OpenECPDS clears it when a delivery starts
    "dataFile[id]": fact("file_id"),
    "dataFile[original]": fact("original"),
    "dataFile[source]": fact("original"),
    "dataFile[size]": fact("size"),
    "dataFile[formatSize]": lambda facts: _spelt_size(facts.size),
    "dataFile[checksum]": fact("checksum"),
    "dataFile[arrivedTime]": lambda facts: _milliseconds(facts.arrived),
    "dataFile[timeFile]": lambda facts: _milliseconds(_file_time(facts)),
    "dataFile[timeBase]": lambda facts: _milliseconds(metadata.product_base(facts.metadata, _file_time(facts))),
    "dataFile[timeStep]": _step,
    "dataFile[metaTime]": lambda facts: metadata.product_time(facts.metadata),
    "dataFile[metaStream]": lambda facts: metadata.product_stream(facts.metadata),
    "destination[name]": fact("host.destination"),
    "destination[comment]": fact("host.destination_comment"),
    "destination[userMail]": fact("host.destination_user_mail"),
    "country[iso]": fact("host.country"),
    "country[name]": lambda facts: english().territories.get(facts.host.country.upper(), ""),
    "transferGroup[name]": fact("host.group"),
    "transferServer[name]": fact("host.mover"),
    "transferServer[host]": fact("host.mover_hostname"),
    "moverName": fact("host.mover"),
    "target": Refused("here it is called $dataTransfer[target]"),
    "name": Refused("here it is called $dataTransfer[name]"),
    "dirdate": Refused("here it is called $date"),
    **dict.fromkeys(["transferServer[port]", "transferGroup[comment]"], _NO_COUNTERPART),
    **dict.fromkeys(["originalTransferServer", "ecuser", "system"], _NO_COUNTERPART),
}

# All that follow are over `FileFacts`.
_DESTINATION: Vocabulary = {"destination": fact("destination")}
_TARGET: Vocabulary = {**_DESTINATION, "target": fact("target"), "name": _name}
_ORIGINAL: Vocabulary = {"original": fact("original")}
_DATE: Vocabulary = {"date": Dated(fact("date"))}

# What an Acquisition Host lists: paths, regexes and filters.
LISTING: Vocabulary = {**HOST, **_DESTINATION, **_DATE, "dirdate": Dated(fact("dirdate"))}
LISTING_FILTER: Vocabulary = {**LISTING, "namePattern": fact("name_pattern")}
LISTED_FILE: Vocabulary = {**LISTING, **_TARGET, **_ORIGINAL, "link": fact("link"), "timestamp": _modified}

SIZE: Vocabulary = {"size": lambda facts: _size(facts.stamp.size)}
AGE: Vocabulary = {"age": lambda facts: _milliseconds(facts.now - facts.stamp.time)}
TWO_VERSIONS: Vocabulary = {
    **_TARGET,
    "size1": lambda facts: _size(facts.earlier.size),
    "time1": lambda facts: _milliseconds(facts.earlier.time),
    "size2": lambda facts: _size(facts.stamp.size),
    "time2": lambda facts: _milliseconds(facts.stamp.time),
}
TWO_LISTED_VERSIONS: Vocabulary = {**TWO_VERSIONS, **_ORIGINAL}

SUBMITTED_FILE: Vocabulary = {
    **_TARGET,
    **_ORIGINAL,
    **_DATE,
    "timestamp": lambda facts: _milliseconds(facts.now),
    "timefile": _modified,
}
QUEUED_FILE: Vocabulary = {**_TARGET, "path": fact("target"), "parent": _parent}
ALIASED_FILE: Vocabulary = {**QUEUED_FILE, **_DATE, "alias": fact("alias")}
