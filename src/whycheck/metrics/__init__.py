"""Scores of attributions, as pure functions."""
