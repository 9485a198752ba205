"""Errors, files, progress, terminals and units: what every other package may use."""
