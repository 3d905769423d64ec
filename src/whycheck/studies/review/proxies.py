"""Measures how well attributes predict each other, as the share of the variance explained."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score

from whycheck._arrays import Floats, Indices
from whycheck.plugins.calls import fitted_quietly
from whycheck.tables.scales import holds_times
from whycheck.tables.table import Table

NEARLY = 0.8
"""From this share of another's variance on, an attribute nearly determines it."""
_ROWS_FOR_PAIRS, _ROWS_FOR_FOREST, _TREES = 20_000, 5_000, 40
_RANGES, _MOST_LEVELS, _ROWS_PER_LEVEL = 50, 20, 5


def find_proxies(
    table: Table, inputs: Sequence[str], paired: Sequence[str], unused: Sequence[str], seed: int
) -> pd.DataFrame:
    """List those of `paired` that nearly determine each other, and what predicts each `unused` one.

    `inputs` is the attributes that the model is given.
    """
    rows = np.random.default_rng(seed).permutation(len(table.codes))[:_ROWS_FOR_PAIRS]
    codes = dict(zip(table.names, table.codes[rows].T.astype(np.int64), strict=True))
    attributes = dict(zip(table.names, table.attributes, strict=True))
    is_ranked = {name: each.numeric or holds_times(each) for name, each in attributes.items()}
    groups = {name: _groups(codes[name], is_ranked=is_ranked[name]) for name in codes}
    ranks = {name: rankdata(codes[name]) for name in {*paired, *unused} if is_ranked[name]}

    def explained(name: str, by: str) -> float:
        return _explained(groups[by], ranks.get(name, codes[name]))

    lines = [(name, by, explained(name, by), "pair") for name, by in permutations(paired, 2)]
    lines = sorted((line for line in lines if line[2] >= NEARLY), key=lambda line: -line[2])
    for name in unused:
        if not (others := [each for each in inputs if each not in unused]):
            continue
        best, share = max(((by, explained(name, by)) for by in others), key=lambda pair: pair[1])
        predictors = np.column_stack([codes[each] for each in others])
        together = _forest_score(predictors, ranks.get(name, codes[name]), seed)
        # A forest of a few thousand rows may miss what one attribute of many levels shows.
        lines += [(name, "the others", max(together, share), "all"), (name, best, share, "best")]
    return pd.DataFrame(lines, columns=["attribute", "predictor", "explained", "kind"])


def _groups(codes: Indices, *, is_ranked: bool) -> Indices:
    """Number an attribute's levels, or ranges of them if it is a number with many."""
    if is_ranked and len(np.unique(codes)) > _RANGES:
        codes = np.searchsorted(np.quantile(codes, np.arange(1, _RANGES) / _RANGES), codes)
    return np.asarray(pd.factorize(codes)[0])


def _explained(groups: Indices, target: Floats | Indices) -> float:
    """Return the adjusted R² of the groups' means: of numbers, or of a flag for each level."""
    counts, rows = np.bincount(groups), len(groups)
    if not np.ptp(target) or len(counts) * _ROWS_PER_LEVEL > rows:
        return 0
    if target.dtype.kind == "f":
        centred = target - target.mean()
        share = (np.bincount(groups, centred) ** 2 / counts).sum() / (centred**2).sum()
    else:
        cells, sizes = np.unique(target.astype(np.int64) * len(counts) + groups, return_counts=True)
        chance = (np.bincount(target) ** 2).sum() / rows
        share = ((sizes**2 / counts[cells % len(counts)]).sum() - chance) / (rows - chance)
    return float(max(1 - (1 - share) * (rows - 1) / (rows - len(counts)), 0))


def _forest_score(predictors: Indices, target: Floats | Indices, seed: int) -> float:
    """Return a forest's R² on the rows that each tree did not see."""
    predictors, target = predictors[:_ROWS_FOR_FOREST], target[:_ROWS_FOR_FOREST]
    if not np.ptp(target):
        return 0
    if target.dtype.kind != "f":
        common = pd.Series(target).value_counts().index[:_MOST_LEVELS].to_numpy()
        target = np.equal.outer(target, common).astype(np.float64)
    forest = RandomForestRegressor(
        _TREES, min_samples_leaf=3, max_features=0.33, oob_score=True, random_state=seed
    )
    guesses = fitted_quietly(forest, predictors, target, seed).oob_prediction_
    return max(float(r2_score(target, guesses, multioutput="variance_weighted")), 0)
