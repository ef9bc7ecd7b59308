"""Transfers, from discovery or submission to DONE."""
