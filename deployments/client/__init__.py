"""Calls to the Prefect server."""
