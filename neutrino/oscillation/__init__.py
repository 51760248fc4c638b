"""Unbinned oscillation inference."""
