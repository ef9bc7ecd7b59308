"""What operators do and ask, by command, console or flow."""
