"""New constraints from old ones."""
