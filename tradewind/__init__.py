"""What people touch: the command line, the launcher behind `up`, and the demo."""
