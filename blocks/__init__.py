"""Credential blocks."""
