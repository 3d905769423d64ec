"""Explains rows of a user's model. It gives its answer at once, and stores no run."""
