"""Discovery and retrieval."""
