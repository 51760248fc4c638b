"""From a likelihood to a `Flow`."""
