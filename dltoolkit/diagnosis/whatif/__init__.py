"""Predict the step after a change that the user describes."""
