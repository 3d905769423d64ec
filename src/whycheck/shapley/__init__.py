"""Exact Shapley values of sums, from tables that summarise the background once."""
