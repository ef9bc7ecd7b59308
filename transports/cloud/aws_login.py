"""The keys that an AwsCredentials or MinIOCredentials block stands for."""

import json
import threading
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rules.errors import HostError
from rules.properties.cloud import S3Options
from transports.cloud.tokens import logging_in
from transports.curl import NetworkRoute
from transports.quoting import withhold


class Keys(NamedTuple):
    key_id: str
    secret: str
    token: str | None

    def __repr__(self) -> str:
        return f"Keys({self.key_id})"  # without the secrets


class AwsLogin(NamedTuple):
    keys: Callable[[], Keys] | None  # renews them when they near their end; None is anonymous
    region: str | None


_one_at_a_time = threading.Lock()


def aws_login(block: Mapping[str, Any] | None, options: S3Options, server: str | None, route: NetworkRoute) -> AwsLogin:
    """Only a block that has no keys of its own leads to profiles, the environment or a metadata service."""
    fields = block or {}
    region = options.region or fields.get("region_name") or None
    role_arn = options.role_arn or fields.get("assume_role_arn")
    config = (fields.get("aws_client_parameters") or {}).get("config") or {}
    if block is None or config.get("signature_version") == "unsigned":
        if options.role_arn:
            raise HostError("s3.roleArn needs a credentials block with an identity that may assume the role")
        return AwsLogin(None, region)
    key_id = fields.get("aws_access_key_id") or fields.get("minio_root_user")
    secret = fields.get("aws_secret_access_key") or fields.get("minio_root_password")
    if bool(key_id) != bool(secret):
        raise HostError("the credentials block must have both an access key ID and its secret, or neither")
    keys = Keys(key_id, secret, fields.get("aws_session_token") or None) if key_id and secret else None
    if keys and not role_arn:
        return AwsLogin(lambda: keys, region)
    role = {"RoleArn": role_arn, "RoleSessionName": "tradewind"}
    ours = {
        "RoleSessionName": options.role_session_name,
        "ExternalId": options.external_id,
        "DurationSeconds": options.role_seconds,
    }
    for given in fields.get("assume_role_kwargs") or {}, ours:
        role |= {name: value for name, value in given.items() if value is not None}
    with _one_at_a_time, logging_in("AWS"):
        profile = fields.get("profile_name") or None
        return _from_botocore(keys, profile, region, json.dumps(role) if role_arn else None, server, route)


@lru_cache(maxsize=8)  # a session is megabytes, so a Host's lanes share one
def _from_botocore(
    keys: Keys | None,
    profile: str | None,
    region: str | None,
    role: str | None,
    server: str | None,
    route: NetworkRoute,
) -> AwsLogin:
    import botocore.session
    from botocore.config import Config
    from botocore.credentials import RefreshableCredentials

    session = botocore.session.Session(profile=profile)
    session.set_default_client_config(
        Config(
            connect_timeout=route.connect_timeout,
            read_timeout=route.connect_timeout,
            retries={"total_max_attempts": 1},
            proxies=dict.fromkeys(["http", "https"], route.proxy) if route.proxy else {},
            defaults_mode="standard",  # `auto` would ask the metadata service for the region
            ignore_configured_endpoint_urls=True,
        )
    )
    if keys:
        session.set_credentials(*keys)
    else:
        region = region or session.get_config_variable("region")
    if (credentials := session.get_credentials()) is None:
        raise HostError("the credentials block has no keys, and this machine has no AWS identity")
    if role:
        # MinIO and Ceph hand out roles themselves.
        own = server and not (urlsplit(server).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn"))
        reach = {"endpoint_url": server, "verify": route.verify and (route.ca_file or True)} if own else {}
        sts = session.create_client("sts", "us-east-1" if region in (None, "auto") else region, **reach)

        def assume() -> dict[str, str]:
            given = sts.assume_role(**json.loads(role))["Credentials"]
            return {
                "access_key": given["AccessKeyId"],
                "secret_key": given["SecretAccessKey"],
                "token": given["SessionToken"],
                "expiry_time": given["Expiration"].isoformat(),
            }

        # By default keys are renewed in their last 15 minutes, which for the shortest role is at every request.
        credentials = RefreshableCredentials.create_from_metadata(
            assume(), assume, "assume-role", advisory_timeout=300, mandatory_timeout=120
        )

    def current() -> Keys:
        with logging_in("AWS"):
            key_id, secret, token = credentials.get_frozen_credentials()[:3]
        return Keys(key_id, secret, token and withhold(token))

    return AwsLogin(current, region)
