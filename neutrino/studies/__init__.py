"""What the `demo` commands run."""
