"""Parses and checks the models of other libraries. No other layer knows their classes."""
