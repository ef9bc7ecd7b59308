"""The store, which has the bytes of every file that is kept."""
