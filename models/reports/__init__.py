"""The ledger as operators read it."""
