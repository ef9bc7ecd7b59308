"""What a Mover's child process does: run one flow run."""

import os
import re
from uuid import UUID

from prefect.context import SettingsContext, get_settings_context
from prefect.engine import handle_engine_signals
from prefect.flow_engine import load_flow_and_flow_run, run_flow
from prefect.settings import Settings


def execute(flow_run_id: UUID, variables: dict[str, str]) -> None:
    """`variables` are those that the run has beyond the Mover's."""
    os.environ.update(variables)
    context = get_settings_context()
    # Prefect read its settings in the warm process. Reading them again is half the cost of starting a run.
    if any(re.match("PREFECT_(?!_)", name, re.IGNORECASE) for name in variables):
        context = SettingsContext(profile=context.profile, settings=Settings())
    with context.model_copy(), handle_engine_signals(flow_run_id):
        flow_run, flow = load_flow_and_flow_run(flow_run_id)
        run_flow(flow, flow_run=flow_run, return_type="state")
