"""Statistics for comparing methods. Only the names listed here are public."""

from whycheck.stats._scott_knott import scott_knott

__all__ = ["scott_knott"]
