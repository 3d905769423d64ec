"""Reads a table as people save it, and says how each guess was made."""
