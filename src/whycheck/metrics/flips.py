"""Scores against a model's own minimal flips, a value for each row."""

import numpy as np

from whycheck._arrays import Floats
from whycheck.metrics.behaviour import tied


def flip_concordance(attributions: Floats, flips: Floats) -> Floats:
    """Of the pairs whose flip scores differ, the share in the same order, ties counting half.

    After a partial search, an attribute that was not found scores below every one that was, and
    two such cannot be told apart. So their zeros need no other treatment. NaN with no such pair.
    """
    values = tied(attributions)
    agreeing, pairs = np.zeros((2, len(flips)))
    for attribute in range(flips.shape[1]):
        below = flips < flips[:, [attribute]]
        agreeing += ((1 + np.sign(values[:, [attribute]] - values)) / 2).sum(axis=1, where=below)
        pairs += below.sum(axis=1)
    return np.asarray(agreeing / np.where(pairs > 0, pairs, np.nan))


def top_irrelevant(attributions: Floats, flips: Floats) -> Floats:
    """Whether the top attribute is in no minimal flip set; with a tie, the share of those tied."""
    values = tied(attributions)
    share = np.mean(flips == 0, axis=1, where=values == values.max(axis=1, keepdims=True))
    return np.where(flips.any(axis=1), share, np.nan)
