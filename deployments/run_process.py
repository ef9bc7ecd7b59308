"""What a Mover's child process does: run one flow run."""

import os
from uuid import UUID

from prefect.context import SettingsContext, get_settings_context
from prefect.engine import handle_engine_signals
from prefect.flow_engine import load_flow_and_flow_run, run_flow
from prefect.settings import Settings


def execute(flow_run_id: UUID, variables: dict[str, str]) -> None:
    os.environ.update(variables)
    # Prefect read its settings in the warm process, before the run's own variables were there.
    with (
        SettingsContext(profile=get_settings_context().profile, settings=Settings()),
        handle_engine_signals(flow_run_id),
    ):
        flow_run, flow = load_flow_and_flow_run(flow_run_id)
        run_flow(flow, flow_run=flow_run, return_type="state")
