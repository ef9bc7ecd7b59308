"""Measurements of Tradewind, against its peers and against its targets. `make bench` runs them all."""
