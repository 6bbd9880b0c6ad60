"""Runs trials: templates, workers, the channel between them, and time limits."""
