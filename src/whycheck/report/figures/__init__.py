"""Figures, drawn with matplotlib and without its global state."""
