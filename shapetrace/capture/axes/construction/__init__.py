"""Observing constructors, so that weights and attributes get the names of the settings."""
