"""What runs the work: lanes, their slots, and their writes to the ledger."""
