"""The rows that stand in for absent attributes."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from whycheck._arrays import Codes, Floats, distinct_rows
from whycheck.tables.encoding import Encoding

_STARTS = 10
_MOST_ROWS = 4_096


@dataclass(frozen=True, eq=False)
class Background:
    rows: Codes
    weights: Floats


def summarise(training: Codes, encoding: Encoding, size: int, seed: int) -> Background:
    """k-means centres weighted by cluster size, each attribute snapped to its nearest value.

    Whole attributes are snapped, so a one-hot block never ends up with no column set.
    """
    first, kinds = distinct_rows(training)
    if len(first) <= size:
        return Background(training[first], np.bincount(kinds) / len(training))
    if len(training) > _MOST_ROWS:
        sample = np.random.default_rng(seed).choice(training, _MOST_ROWS, replace=False)
        return summarise(sample, encoding, size, seed)
    with warnings.catch_warnings():
        # An encoding may give fewer distinct rows than centres. The spare ones get no weight.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = KMeans(size, n_init=_STARTS, random_state=seed).fit(encoding.transform(training))
    rows = np.empty((size, training.shape[1]), dtype=np.int32)
    for attribute, block in enumerate(encoding.blocks):
        seen = np.unique(training[:, attribute])
        centres = clusters.cluster_centers_[:, encoding.owners == attribute]
        distances = ((centres[:, None] - block[seen]) ** 2).sum(axis=2)
        rows[:, attribute] = seen[distances.argmin(axis=1)]
    return Background(rows, np.bincount(clusters.labels_, minlength=size) / len(training))
