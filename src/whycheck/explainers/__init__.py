"""The query layer, and one module for each explanation method."""
