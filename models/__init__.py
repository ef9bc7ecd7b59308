"""The ledger, the store and the settings."""
