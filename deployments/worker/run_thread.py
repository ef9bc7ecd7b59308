"""Executing a flow run in the calling thread, beside others."""

import logging
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import prefect.settings
from prefect import Flow
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import PrefectSignal
from prefect.flow_engine import run_flow
from prefect.settings import temporary_settings


def our_flow(name: str) -> Flow[..., Any]:
    """Imported directly: Prefect's loader changes the path and the directory of the whole process."""
    flow: Flow[..., Any] = resolve_name(f"flows.{name}:{name}")
    return flow


def execute(flow: str, flow_run: FlowRun | dict[str, object], settings: Mapping[str, str] | None = None) -> bool:
    """False if the run may not have reached a final state. `settings` are Prefect's, for this run alone."""
    run = FlowRun.model_validate(flow_run)
    try:
        with temporary_settings({getattr(prefect.settings, name): value for name, value in (settings or {}).items()}):
            state: Any = run_flow(our_flow(flow), flow_run=run, return_type="state")
    except PrefectSignal:  # the server refused a state, as it does after Cancel
        return False
    except Exception as error:
        logging.getLogger(__name__).warning("The flow run %s was cut short: %r", run.id, error)
        return False
    return bool(state.is_final())
