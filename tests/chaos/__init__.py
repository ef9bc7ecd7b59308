"""The six promises under faults (`make chaos`), and steady use of resources (`make soak`)."""
