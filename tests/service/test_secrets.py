"""A secret is planted wherever one can be, everything is made to fail, and none may be found afterwards."""

import json
import os
import re
from base64 import b64encode
from contextlib import ExitStack
from itertools import product

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from deployments.client import api
from tests import backups
from tests.console.test_api import log_in
from tests.installation import eventually
from tests.servers import free_port
from tests.servers.scripted_ftp import ScriptedFtpServer
from tests.servers.scripted_http import Answer, ScriptedHttpServer
from tests.servers.scripted_store import ScriptedStore

STEM = b"Zq7planted7qZ"  # it survives URL-encoding, and comes first, so that a secret cut short is found too
IN_BASE64 = [b64encode(bytes(shift) + STEM)[4:-4] for shift in range(3)]


def secret(kind):
    return f"{STEM.decode()}-{kind}+/="


def echo(asked):
    """Each kind of store's refusal, quoting all that it was sent. The quote straddles where a message is cut."""
    login = [asked.headers.get("x-amz-security-token"), asked.query.get("sig"), asked.headers.get("authorization")]
    said = f"{next(filter(None, login), '')} {'.' * 200} {login}"
    if asked.path == "/token":
        return 200, {}, json.dumps({"access_token": secret("gcp-token"), "expires_in": 3600})
    if "/storage/" in asked.path:
        return 401, {}, json.dumps({"error": {"message": said}})
    return 403, {}, f"<Error><Code>InvalidToken</Code><Message>{said}</Message></Error>"


def throw(text):
    raise OSError(text)


@pytest.fixture
def private_keys():
    """One for SSH, under a passphrase, and one for Google."""
    locked = serialization.BestAvailableEncryption(secret("passphrase").encode())
    key = ed25519.Ed25519PrivateKey.generate()
    ssh = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    return ssh.decode(), trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()


@pytest.fixture
def troubled(block, site, private_keys):
    """Hosts that each fail in their own way, two notification blocks that fail too, and the web server."""
    with ExitStack() as stack:
        sftp, (ssh_key, google_key), nowhere = site("sftp"), private_keys, f"127.0.0.1:{free_port()}"
        ftp, web, store = map(
            stack.enter_context, [ScriptedFtpServer(sftp.root), ScriptedHttpServer(), ScriptedStore()]
        )
        sftp.password, store.answer = secret("password"), echo
        sftp.before = lambda _: throw(f"not for {sftp.password}")
        ftp.answers["PASS"] = lambda _, given: f"530 {given} {b64encode(given.encode()).decode()} is wrong"
        signed = f"?X-Amz-Signature={STEM.decode()}-signed"
        web.answers |= {
            "/away/": Answer(302, headers={"Location": f"http://me:{STEM.decode()}@{nowhere}/{signed}"}),
            "/index/": Answer(200, f'<title>Index of /</title><a href="a">a</a><a href="b{signed}">b</a>'.encode()),
            "/index/a": Answer(302, headers={"Location": f"/denied{signed}"}),
            "/denied": Answer(403, signed.encode()),
            "/": Answer(401, secret("token").encode(), {"WWW-Authenticate": f"Bearer {secret('token')}"}),
        }
        password, token = block(password=secret("password")), block(token=secret("token"))
        account = {"client_email": "me@p.example", "private_key": google_key, "token_uri": f"{store.url}/token"}
        aws = {"aws_access_key_id": "id", "aws_secret_access_key": secret("aws"), "aws_session_token": secret("sts")}
        azure = f"BlobEndpoint={store.url};AccountName=a;"

        def host(url, credentials, **properties):
            return {"url": url, "credentials": credentials, "properties": properties}

        def cloud(scheme, kind, **fields):
            endpoint = {"s3": "s3.url", "gs": "gcs.url", "az": "azure.url"}[scheme]
            return host(f"{scheme}://bucket", block(f"{kind}-credentials", **fields), **{endpoint: store.url})

        hosts = [
            host(sftp.url, password),
            host(sftp.url, block(password=secret("wrong"))),
            host(sftp.url, block(private_key=ssh_key, password=secret("passphrase"))),
            host(sftp.url, block(private_key=ssh_key[:-60], password=secret("passphrase"))),
            host(ftp.url, password),
            host(f"ftp://me@{nowhere}", password),
            host(web.url, token),
            host(f"{web.url}/away", token, **{"http.tokenParameter": "key"}),
            host(f"{web.url}/index", token, **{"http.tokenHeader": "X-Key", "acquisition.settle": "0"}),
            host(f"webdav://me@127.0.0.1:{web.port}", password),
            host(web.url, block(token={"malformed": secret("malformed")})),
            cloud("s3", "aws", **aws),
            cloud("s3", "aws", **aws, assume_role_arn="arn:aws:iam::123456789012:role/feeds"),
            cloud("s3", "aws", **aws, aws_client_parameters=secret("malformed")),
            cloud("gs", "gcp", service_account_info=account),
            cloud("gs", "gcp", service_account_info=json.dumps(account)),
            cloud("gs", "gcp", service_account_file=secret("pasted-in-the-wrong-field")),
            cloud("az", "azure-blob-storage", connection_string=f"{azure}AccountKey={b64encode(STEM * 3).decode()}"),
            cloud("az", "azure-blob-storage", connection_string=f"{azure}SharedAccessSignature=sig={secret('sas')}"),
        ]
        hook = f"/hook/{STEM.decode()}-hook"
        web.answers[hook] = Answer(404, f"Cannot PUT {hook}".encode())
        fields = {"url": web.url + hook, "method": "PUT", "allow_private_urls": True}
        yield hosts, block("webhook", **fields), block("custom-webhook", name="chat", **fields), web


def test_no_secret_is_shown_or_kept_outside_its_block(tw, feed, name, site, write, troubled, private_keys):
    (hosts, webhook, chat, web), good, said = troubled, site("good"), []
    acquires = {"type": "acquisition", "directory": "/", "acquisition_frequency": "50w", "retry_count": 1}
    sources = {name("in"): each | acquires for each in hosts}
    recipients = {name("out"): each | {"type": "dissemination", "retry_count": 1} for each in hosts}
    incoming, outgoing = feed(sources, notifications=chat), feed(recipients, good.host(), notifications=webhook)
    chat_id = api.call("GET", f"/block_types/slug/custom-webhook/block_documents/name/{chat}").json()["id"]
    its = {"prefect.resource.id": f"tradewind.destination.{incoming.lower()}"}
    operators_own = {
        "name": name("automation"),
        "trigger": {"type": "event", "posture": "Reactive", "expect": ["tradewind.host.failed"], "match": its},
        "actions": [{"type": "send-notification", "block_document_id": chat_id, "body": "failed"}],
    }
    automation = api.call("POST", "/automations/", operators_own).json()["id"]
    tw.run("discover", incoming)
    tw.run("submit", outgoing, write("a"))
    said += [tw.attempt("probe", host, "--write") for host in recipients]
    eventually(good.files, 60)
    eventually(lambda: tw.flow_runs(f"discover/{incoming}", "FAILED"))
    eventually(lambda: any(asked.target.startswith("/denied") for asked in web.asked))
    tw.run("stop", incoming, "--now")
    tw.finished_run("report/tradewind", destination=outgoing)
    said += [tw.run("why", incoming, "unlisted"), tw.run("disable", next(iter(sources)))]

    theirs = backups.host("ftp", {"ftp.password": secret("property")}, passwd=secret("imported"), dir="$host[passwd]")
    backup = write("backup.json", backups.backup(backups.destination(name(), [theirs])))
    said.append(tw.run("import-ecpds", backup, "--dry-run", "--json"))
    for destination in (incoming, outgoing):
        eventually(lambda destination=destination: "its receiver answers 404" in tw.run("why", destination))
    for command, destination in product(("status", "transfers", "why", "changes"), (incoming, outgoing)):
        said += [tw.run(command, destination), tw.run(command, destination, "--json")]
    said.append(tw.run("export"))
    for start in ("postgresql://me:", "postgresql://me:p@", "postgres:me:"):
        url = f"{start}{STEM.decode()}@127.0.0.1:{free_port()}/db"
        said.append(tw.spawn("tradewind", "status", check=False, variables={"TRADEWIND_DATABASE_URL": url}))

    person, robot = name("person"), name("robot")
    tw.spawn("tradewind", "user", "add", person, "--password-stdin", input=secret("console"))
    api_password = tw.run("user", "add", robot, "--client").split()[-1]
    with httpx.Client(base_url=f"http://127.0.0.1:{tw.console_port}", trust_env=False) as console:
        said += [console.get(path, auth=(robot, api_password)).text for path in ("/metrics", "/api/v1/hosts")]
        said += [log_in(console, person, secret(kind)).text for kind in ("mistyped", "console")]
        pages = ["/", f"/destinations/{outgoing}", f"/destinations/{incoming}/changes"]
        said += [console.get(path).raise_for_status().text for path in pages + [f"/hosts/{host}" for host in sources]]
        session = next(value for cookie, value in console.cookies.items() if cookie.endswith("session"))

    eventually(lambda: "HTTPStatusError" in (tw.home / "logs" / "server.log").read_text())
    eventually(lambda: tw.flow_runs(f"disseminate/{outgoing}", "COMPLETED"))
    kept = {path: path.read_bytes() for path in tw.home.rglob("*") if path.is_file() and path.suffix != ".js"}
    api.call("DELETE", f"/automations/{automation}")
    tw.apply({}, {incoming: {}, outgoing: {}})  # or their alerts would go to whoever has the port next
    kept["what was said"] = repr(said + tw.said).encode()
    in_prefect = b"".join(content for place, content in kept.items() if "prefect.db" in str(place))
    assert all(text in in_prefect for text in (b"refused the password", b"InvalidToken", b"receiver answers 404"))
    others = [api_password, session, *(key.splitlines()[2] for key in private_keys)]
    planted = re.compile(b"|".join(map(re.escape, [STEM, *IN_BASE64, *map(os.fsencode, others)])))
    leaks = {
        (str(place), content[max(found.start() - 70, 0) : found.end() + 20])
        for place, content in kept.items()
        for found in planted.finditer(content)
    }
    assert not leaks, "\n".join(map(str, leaks))


@pytest.mark.parametrize("field", ["url: 'ftp://me:hunter22@example.org'", "properties: {ftp.password: hunter22}"])
def test_a_catalogue_that_is_refused_does_not_stay_in_its_run(tw, field):
    run = tw.finished_run("apply/tradewind", catalogue=f"hosts: {{h: {{type: source, {field}}}}}", operator="ann")
    assert (run["state_type"], run["parameters"]["operator"]) == ("FAILED", "ann")
    assert "hunter22" not in repr([api.call("GET", f"/flow_runs/{run['id']}").json(), tw.logs(run)])
