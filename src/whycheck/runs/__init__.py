"""Runs tasks, and keeps their results in a run folder."""
