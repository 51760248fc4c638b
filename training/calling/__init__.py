"""Calling the likelihood: in this process, in local workers or on a cluster."""
