"""The catalogue as Prefect objects, waking a run, and the Mover."""
