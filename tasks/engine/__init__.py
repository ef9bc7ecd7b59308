"""What runs the work: a process's jobs, their lanes and slots, and their writes to the ledger. Start at `process`."""
