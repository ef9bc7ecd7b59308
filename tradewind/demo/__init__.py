"""Local servers and a sample feed."""
