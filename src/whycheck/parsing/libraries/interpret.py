"""interpret's explainable boosting machines. Each term is a table, which is read as one tree.

Along each axis of a table come the missing value, then the bins or levels, and last all that is
unknown: a level that training lacked, or a text in a column of numbers.
"""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Floats, Indices
from whycheck._errors import NotSupported
from whycheck.parsing.libraries import Categories, Known, LinkName, NativeModel
from whycheck.parsing.trees import ParsedTrees, Tree
from whycheck.tables.intervals import number_dtype

_LINKS: dict[str, LinkName] = {
    "identity": "identity",
    "log": "exponential",
    "logit": "logistic",
    "mlogit": "softmax",
}


def parse_ebm(ebm: Any) -> ParsedTrees:
    used = sorted({feature for features in ebm.term_features_ for feature in features})
    if not used:
        raise NotSupported("it has no terms")
    # Pairs have coarser bins than single terms. These tell apart all that any term does.
    finest = [_joined_bins(ebm.bins_[feature]) for feature in used]
    trees, with_gaps = [], set()
    for features, scores, weights in zip(
        ebm.term_features_, ebm.term_scores_, ebm.bin_weights_, strict=True
    ):
        columns, lows = np.searchsorted(used, features), []
        for axis, (feature, column) in enumerate(zip(features, columns.tolist(), strict=True)):
            bins = ebm.bins_[feature][: len(features)][-1]
            if isinstance(bins, dict):
                places = [bins.get(level, -1) for level in finest[column]]
                scores, bins = scores.take([0, *places, -1], axis), finest[column]
            lows.append(_lowest_numbers(bins))
            if weights is None or weights.take(0, axis).any():
                with_gaps.add(column)
        trees.append(_as_tree(scores.reshape(*map(len, lows), -1), columns, lows))

    # With these for its terms, the library itself says which bin it puts each cell in.
    binning = copy(ebm)
    binning.bins_ = [[finest[used.index(n)]] if n in used else [] for n in range(len(ebm.bins_))]
    binning.term_features_ = [(feature,) for feature in used]
    binning.term_scores_, binning.intercept_ = list(map(_lowest_numbers, finest)), 0.0
    return ParsedTrees(
        trees,
        binning.eval_terms,
        lambda inputs: ebm.intercept_ + ebm.eval_terms(inputs).sum(axis=1),
        _LINKS.get(ebm.link_),
        complete_columns=frozenset(range(len(used))) - with_gaps,
        categories=partial(_levels_to_search, ebm),
        positions=used,
    )


def _joined_bins(resolutions: list[Any]) -> Any:
    """Join a feature's arrays of cuts, or its dicts from a level to its bin."""
    if not isinstance(resolutions[0], dict):
        return np.unique(np.concatenate(resolutions))
    levels = dict.fromkeys(level for bins in resolutions for level in bins)
    return {level: place for place, level in enumerate(levels, start=1)}


def _lowest_numbers(bins: Any) -> Floats:
    """Give each place on an axis the number that stands for it. A bin begins at its cut."""
    lows = np.arange(len(bins)) if isinstance(bins, dict) else [np.finfo(np.float64).min, *bins]
    return np.array([np.nan, *lows, np.inf])


def _as_tree(table: Floats, columns: Indices, lows: list[Floats]) -> Tree:
    """Make a balanced tree that halves the table's first axis, then its next, and so on.

    Neighbours with the same scores share a branch. The table's last axis holds the outputs.
    """
    shape = table.shape[:-1]
    is_leaf = np.ones(shape, dtype=bool)
    for axis in range(len(shape)):
        steps = np.diff(table, axis=axis, prepend=np.nan) != 0
        is_leaf &= steps.any(axis=tuple(range(axis + 1, table.ndim)), keepdims=True)[..., 0]
    cells, places = np.flatnonzero(is_leaf), np.argwhere(is_leaf)
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]

    # A node is a run of those cells, by its first and its last. Each round makes one depth.
    runs, splits = [np.array([[0, len(cells) - 1]])], []
    while len(parents := runs[-1][runs[-1][:, 0] < runs[-1][:, 1]]):
        first, last = parents.T
        axes = (places[first] != places[last]).argmax(axis=1)
        slab = np.maximum(cells[(first + last + 1) // 2], cells[first] + strides[axes])
        middle = np.searchsorted(cells, slab - slab % strides[axes])
        splits.append(np.column_stack([axes, places[middle, axes]]))
        runs.append(np.column_stack([first, middle - 1, middle, last]).reshape(-1, 2))
    first, last = np.concatenate(runs).T
    is_split, at = first < last, np.zeros((len(first), 2), dtype=np.int64)
    at[is_split] = np.concatenate([at[:0], *splits])
    left = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    starts = np.cumsum([0, *shape[:-1]])
    with np.errstate(over="ignore"):
        thresholds = np.nextafter(np.concatenate(lows)[starts[at[:, 0]] + at[:, 1]], -np.inf)
    values = table.reshape(is_leaf.size, -1)[cells[first]]
    return Tree(left, left + 1, columns[at[:, 0]], thresholds, np.ones_like(is_split), values)


def _levels_to_search(ebm: Any, inputs: Any) -> dict[int, list[Any]]:
    """List the levels by position. In a column of numbers, one more stands for all the others."""
    frame = pd.DataFrame(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
    found = {position: list(levels) for position, levels in _Ebm(ebm).categories(frame).items()}
    for position, levels in found.items():
        if number_dtype(frame.dtypes.iloc[position]) is not None:
            levels.append(max(levels, default=0) + 1)
    return found


class _Ebm(NativeModel):
    unseen_levels = "A term adds nothing for such a level, as in interpret."
    records_levels = shap_crosses_splits = True

    def fitted_names(self) -> list[str] | None:
        names = super().fitted_names() or []
        return None if names == [f"feature_{n:04}" for n in range(len(names))] else names

    def categories(self, frame: pd.DataFrame) -> Categories:
        """Return its levels, which it records as text, as numbers where the column has those."""
        names, labels = self.model.feature_names_in_, list(map(str, frame.columns))
        if not set(names) <= set(labels):
            if len(labels) != len(names):
                raise NotSupported("it is given only some of its columns")
            labels = names
        found = {}
        for name, resolutions in zip(names, self.model.bins_, strict=True):
            if resolutions and isinstance(resolutions[0], dict):
                levels = pd.Index(list(_joined_bins(resolutions)), dtype=object)
                dtype = frame.dtypes.iloc[position := labels.index(name)]
                if is_numeric_dtype(getattr(dtype, "categories", dtype)):
                    # No number is spelled as "007" or "1.0" is.
                    numbers = pd.Index(pd.to_numeric(levels, errors="coerce"))
                    levels = numbers[numbers.astype(str).str.removesuffix(".0") == levels]
                found[position] = levels
        return found


KNOWN = (
    Known(
        "ebm",
        "interpret",
        """DPExplainableBoostingClassifier DPExplainableBoostingRegressor
        ExplainableBoostingClassifier ExplainableBoostingRegressor""",
        """bin_budget_frac callback cat_smooth composition cyclic_progress delta
        early_stopping_rounds early_stopping_tolerance epsilon exclude feature_names feature_types
        gain_scale greedy_ratio inner_bags interaction_smoothing_rounds interactions learning_rate
        max_bins max_delta_step max_interaction_bins max_leaves max_rounds min_cat_samples
        min_hessian min_samples_leaf missing monotone_constraints n_jobs objective outer_bags
        privacy_bounds privacy_target_max privacy_target_min random_state reg_alpha reg_lambda
        smoothing_rounds validation_size""",
        parse=parse_ebm,
    ),
)
NATIVE = {f"interpret.{name}": _Ebm for name in KNOWN[0].classes.split()}
