"""Neutrino experiments to try the library on."""
