"""A near detector and its binned likelihood."""
