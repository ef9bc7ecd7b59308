"""What is known of Hosts and their servers: health, keys, request budgets and stale temporary files."""
