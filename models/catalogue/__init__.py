"""Destinations and Hosts as the ledger holds them, and their change log."""
