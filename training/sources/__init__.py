"""Likelihoods that live elsewhere, one to a module, made into the arguments of a `Target`."""
