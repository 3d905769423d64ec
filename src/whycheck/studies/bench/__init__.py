"""The ground-truth benchmark: explainers against known relevant attributes."""
