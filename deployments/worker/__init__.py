"""The Mover as a Prefect worker."""
