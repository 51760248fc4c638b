"""A density of events, learned from a simulation."""
