"""The variables that point Prefect at this installation, and keep its embedded server safe."""

import os

import certifi

from models.settings import settings

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def client_variables() -> dict[str, str]:
    """For the Prefect CLI, and for whatever else talks to the server."""
    config = settings()
    auth = {"PREFECT_API_AUTH_STRING": config.api_auth} if config.api_auth else {}
    return {"PREFECT_API_URL": config.api_url, **auth, **NO_TELEMETRY}


def own_variables() -> dict[str, str]:
    """For our own processes, which keep clear of the user's Prefect profiles."""
    home = settings().directory("prefect")
    return client_variables() | {
        "TRADEWIND_HOME": str(settings().home),
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    }


def mover_variables() -> dict[str, str]:
    """The operator's own `PREFECT_*` variables override only the tuning."""
    tuning = {
        "PREFECT_LOGGING_EXTRA_LOGGERS": "transports",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",  # the rest of a run's log is in Prefect
        "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",  # a lane may be at work before it has a run
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "900",  # an event from each run; the ledger tells which are alive
        "PREFECT_WORKER_QUERY_SECONDS": "0.02",  # the least between polls; see `MoverWorker.get_and_submit_flow_runs`
    }
    if settings().embeds_prefect:
        # Each of a run's eight Prefect clients would spend 20 ms loading authorities that plain HTTP never uses.
        one = settings().directory("prefect") / f"authority-{settings().mover_name}.pem"
        one.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2]), "ascii")
        tuning["PREFECT_API_SSL_CERT_FILE"] = str(one)
    return _unless_set(tuning) | own_variables()


def _unless_set(variables: dict[str, str]) -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in variables.items()}


def point_at_server() -> None:
    """Call before Prefect is imported, since it reads its settings then."""
    os.environ.update(own_variables())


def server_variables() -> dict[str, str]:
    """For the embedded server. The operator's own `PREFECT_*` variables override only the tuning."""
    config = settings()
    tuning = {
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "P7D",
        # Scheduled runs are made this far ahead; Prefect's hour is thousands of rows for frequent polls.
        "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT3M",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    return (
        _unless_set(tuning)
        | own_variables()
        | {
            "PREFECT_SERVER_API_AUTH_STRING": str(config.api_auth),
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": config.api_url.removesuffix("/api"),
            "PREFECT_SERVER_ENCRYPTION_KEY": config.secret("prefect-encryption-key") + "=",  # Fernet wants padding
            # In memory, a restart would forget the leases and leave their slots counted for ever.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(config.directory("prefect") / "ui"),
        }
    )
