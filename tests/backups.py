"""OpenECPDS backups for tests, as variations on the sample one. Every secret in them starts with `hush`."""

import json
from functools import cache
from pathlib import Path

import trustme

SAMPLE = Path(__file__).parent / "rules" / "ecpds-backup.json"
_BODY = json.loads(SAMPLE.read_bytes())["backup"]


@cache
def rsa_key():
    return trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()


def data(properties):
    return "".join(f'{key} = "{value}"\n' for key, value in properties.items()) + "###### END-OF-PROPERTIES ######\n"


def host(module="sftp", properties=None, **fields):
    usual = {"nickname": "h", "host": "example.org", "login": "feeds", "passwd": "", "dir": "/in/", "filterName": ""}
    method = {"transferMethodName": f"generic{module.capitalize()}", "data": data(properties or {})}
    return _BODY["destinations"][2]["associations"][0]["host"] | usual | method | fields


def destination(name="D", hosts=(), properties=None, **fields):
    own = {"name": name, "type": 1, "filterName": "", "data": data(properties or {})}
    return {
        "destination": _BODY["destinations"][2]["destination"] | own | fields,
        "associations": [{"priority": rank, "host": each} for rank, each in enumerate(hosts)],
    }


def backup(*destinations, aliases=()) -> bytes:
    links = [{"aliasFrom": sender, "aliasTo": receiver} for sender, receiver in aliases]
    return json.dumps({"success": "yes", "backup": _BODY | {"destinations": destinations, "aliases": links}}).encode()
