"""Commands on credential blocks."""

import json
from pathlib import Path
from typing import Any

from cyclopts import App

from deployments.client.credentials import Kind
from rules.errors import InputError
from tasks.operations import actions
from tradewind.cli.output import say, warn
from tradewind.cli.reading import secret_from_stdin

credentials = App(name="credentials", help="Keep passwords and keys in Prefect blocks.")


@credentials.command(name="set")
def set_credentials(
    name: str,
    /,
    *,
    password_stdin: bool = False,
    token_stdin: bool = False,
    private_key: Path | None = None,
    kind: Kind = "login",
    from_json: Path | None = None,
    replace: bool = False,
) -> None:
    """Make a block, or change the fields of one that are given.

    Parameters
    ----------
    name
        What a Host's `credentials` field says.
    password_stdin
        Read the password, or the key's passphrase, from standard input.
    token_stdin
        Read a bearer token from standard input.
    private_key
        An SSH private key file.
    kind
        The kind of block, for `--from-json`.
    from_json
        A file with the block's fields. For `gcp`, a service account's key file does too. `null` empties a field.
    replace
        Drop the fields that are not given.
    """
    if kind != "login" and (password_stdin or token_stdin or private_key or not from_json):
        raise InputError(f"--kind {kind} takes --from-json, and no password or key")
    fields = _read_fields(from_json) if from_json else {}
    if kind == "gcp" and "type" in fields:
        fields = {"service_account_info": fields}
    if private_key:
        fields["private_key"] = private_key.read_text(encoding="utf-8-sig", errors="replace")
        if "PRIVATE KEY-----" not in fields["private_key"]:
            raise InputError(f"{private_key} is not a private key in OpenSSH or PEM form")
    if password_stdin and token_stdin:
        raise InputError("standard input can give a password or a token, not both")
    if secret := "password" if password_stdin else "token" if token_stdin else None:
        fields[secret] = secret_from_stdin(secret)
    if not fields and not from_json:
        raise InputError("give --password-stdin, --token-stdin, --private-key FILE or --from-json FILE")
    saved, result = actions.set_credentials(kind, name, fields, replace=replace)
    done = "Made" if saved.is_new else "Replaced" if replace else "Changed"
    kept = f" It keeps its {', '.join(saved.kept)}." if saved.kept else ""
    say(f"{done} the {kind} block {name}: {', '.join(fields) or 'no fields'}.{kept}")
    warn(result.warnings)


def _read_fields(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold one JSON object")
    return fields
