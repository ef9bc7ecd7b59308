"""Movers and their processes: who is alive, who holds which slot, and which stores have which copies."""
