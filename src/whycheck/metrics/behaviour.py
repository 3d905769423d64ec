"""Scores of attributions against the model's own behaviour, a value for each row.

Shapley values sum to the prediction by construction, so that sum says nothing about them. They
must instead predict `worth`: the model's mean output when only a mask's attributes are the row's
own, and the rest come from the background.
"""

import numpy as np
from scipy.stats import rankdata

from whycheck._arrays import Floats, Indices, Mask
from whycheck.metrics.ranking import TIE_TOLERANCE

_MOST_STEPS = 20
_LEAST_MASKS, _MASKS_PER_ATTRIBUTE = 256, 10
_ROUNDING = 1e-10


def tied(values: Floats) -> Floats:
    """The values on a scale where those that differ only by rounding are equal."""
    largest = np.abs(values).max(axis=1, keepdims=True)
    return np.asarray(np.round(values / np.where(largest > 0, largest, 1) / TIE_TOLERANCE))


def places(attributions: Floats, rng: np.random.Generator) -> Indices:
    """Each attribute's rank, from 0 for the largest.

    Ties fall at random, so the order of the columns gains nothing.
    """
    order = np.lexsort((rng.random(attributions.shape), -tied(attributions)))
    return np.asarray(order.argsort(axis=1))


def curve_steps(attributes: int) -> Indices:
    """How many attributes are gone at each point of a deletion curve."""
    return np.unique(np.linspace(0, attributes, _MOST_STEPS + 1).round().astype(np.int64))


def area(curves: Floats, steps: Indices) -> Floats:
    return np.asarray(np.trapezoid(curves, steps / steps[-1], axis=1))


def infidelity(attributions: Floats, masks: Mask, drops: Floats) -> Floats:
    """The share of the squared drops in output that the removed attributions miss.

    Each row's attributions get their best scale, since methods differ in unit; but not a negative
    one, which would forgive a reversed explainer.
    """
    claimed = attributions @ ~masks.T
    fit, size = (claimed * drops).sum(axis=1), (claimed * claimed).sum(axis=1)
    total = (drops * drops).sum(axis=1)
    explained = fit.clip(min=0) ** 2 / np.where(size > 0, size, np.inf)
    return np.asarray(1 - explained / np.where(total > 1e-20, total, np.nan))


def correlation(first: Floats, second: Floats) -> Floats:
    """Pearson's correlation, row by row. It is 0 where either side is constant."""
    varies = (np.ptp(tied(first), axis=1) > 0) & (np.ptp(tied(second), axis=1) > 0)
    first, second = (each - each.mean(axis=1, keepdims=True) for each in (first, second))
    spread = np.sqrt((first**2).sum(axis=1) * (second**2).sum(axis=1))
    return np.asarray((first * second).sum(axis=1) / np.where(varies, spread, np.inf))


def cosine(attributions: Floats, exact: Floats) -> Floats:
    """Row by row. Attributions that are all 0 get 0, and exact values that are give NaN."""
    ours, theirs = tied(attributions), tied(exact)
    lengths = [np.linalg.norm(each, axis=1) for each in (ours, theirs)]
    scale = np.where(lengths[0] > 0, lengths[0], 1) * np.where(lengths[1] > 0, lengths[1], np.nan)
    return np.asarray((ours * theirs).sum(axis=1) / scale).clip(-1, 1)


def same_top(attributions: Floats, exact: Floats) -> Floats:
    """Whether the largest magnitude is where the exact values have theirs, with the same sign.

    With a tie, the share of those tied that are.
    """
    ours, theirs = tied(attributions), tied(exact)
    is_top = [np.abs(each) == np.abs(each).max(axis=1, keepdims=True) for each in (ours, theirs)]
    share = np.mean(is_top[1] & (ours * theirs > 0), axis=1, where=is_top[0])
    return np.where(theirs.any(axis=1), share, np.nan)


def rank_correlation(first: Floats, second: Floats) -> Floats:
    return correlation(rankdata(tied(first), axis=1), rankdata(tied(second), axis=1))


def sparseness(attributions: Floats) -> Floats:
    """Gini's index of the magnitudes. 0 where they are all equal, zeros included."""
    sizes, count = np.sort(np.abs(attributions), axis=1), attributions.shape[1]
    total = count * sizes.sum(axis=1)
    return np.asarray(sizes @ (2 * np.arange(count) + 1 - count) / np.where(total > 0, total, 1))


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


def fresh_masks(attributes: int, rng: np.random.Generator) -> Mask:
    """Random masks that keep each attribute with probability 1/2.

    There are many more than an additive fit can match.
    """
    return rng.random((max(_LEAST_MASKS, _MASKS_PER_ATTRIBUTE * attributes), attributes)) < 0.5


def local_scores(
    attributions: Floats, base: Floats, masks: Mask, worth: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Each row's local fidelity, R² and squared error, with their floors and ceilings.

    Where the worth never moves, all but `local_mse` are NaN. The floor shuffles each row's
    attributions. The ceiling is the least-squares additive fit to these very masks, which no
    attributions can pass in R².
    """
    claimed = base[:, None] + attributions @ masks.T
    shuffled = base[:, None] + rng.permuted(attributions, axis=1) @ masks.T
    design = np.column_stack([np.ones(len(masks)), masks])
    best = (design @ np.linalg.lstsq(design, worth.T)[0]).T
    scores = {"local_mse": ((claimed - worth) ** 2).mean(axis=1)}
    for name, score in (("local_fidelity", local_fidelity), ("local_r2", _r2)):
        for suffix, predicted in (("", claimed), ("_floor", shuffled), ("_ceiling", best)):
            scores[name + suffix] = score(predicted, worth)
    return scores


def additivity_error(attributions: Floats, base: Floats, outputs: Floats) -> Floats:
    return np.asarray(np.abs(base + attributions.sum(axis=1) - outputs))


def _r2(predicted: Floats, worth: Floats) -> Floats:
    variance = np.where(_moves(worth), worth.var(axis=1), np.nan)
    return np.asarray(1 - ((predicted - worth) ** 2).mean(axis=1) / variance)


def local_fidelity(predicted: Floats, worth: Floats) -> Floats:
    """Spearman's correlation, row by row, of the worth that attributions predict and the real one.

    It is 0 for a constant prediction, and NaN where the worth never moves: no explainer is right
    or wrong about that.
    """
    moves = _moves(worth)
    scale = _ROUNDING * np.where(moves, np.abs(worth).max(axis=1), 1)[:, None]
    scaled = (values / scale for values in (predicted, worth))
    # Rounded, or the last digits of a sum would order masks that are worth the same.
    first, second = (rankdata(np.round(values - values[:, :1]), axis=1) for values in scaled)
    return np.where(moves, correlation(first, second), np.nan)


def _moves(worth: Floats) -> Mask:
    return np.asarray(np.ptp(worth, axis=1) > _ROUNDING * np.abs(worth).max(axis=1))
