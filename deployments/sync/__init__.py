"""The catalogue as Prefect objects."""
