"""The work: discovery, retrieval and delivery lanes, slots, and operator actions."""
