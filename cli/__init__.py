"""The `nfconstraint` command: thin wrappers over the Python interface."""
