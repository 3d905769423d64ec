"""The real libraries as explainers: set up for whole attributes, or at their own defaults."""
