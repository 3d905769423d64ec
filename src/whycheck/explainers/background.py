"""The rows that stand in for absent attributes."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import ndtri, stdtrit

from whycheck._arrays import Codes, Floats, distinct_rows
from whycheck.explainers.kmeans import kmeans
from whycheck.tables.encoders import standardised
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Table

Summary = Literal["rows", "kmeans"]
"""What stands for a background that is not used whole: a sample of its rows, or cluster centres."""
BackgroundSize = Annotated[int | None, Field(ge=1, le=100_000)]

_MOST_ROWS = 4_096
_MOST_LEVELS = 32


@dataclass(frozen=True, eq=False)
class Background:
    rows: Codes
    weights: Floats
    kind: Literal["whole", "sample", "centres"] = "whole"

    def average(self, by_row: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of (...) x rows x attributes, and its variance from sampling the rows.

        That variance comes from the differences between neighbouring draws. It takes no credit
        for the balance of the sample, so it errs on the large side.
        """
        means, pairs = self.weights @ by_row, len(self.rows) // 2
        if self.kind != "sample" or not pairs:
            return means, np.zeros_like(means)
        terms = self.weights[:, None] * (by_row - means[..., None, :])
        gaps = terms[..., : 2 * pairs : 2, :] - terms[..., 1::2, :]
        # Student's factor keeps 1.96 errors a 95% margin where the pairs are few.
        return means, (gaps**2).sum(axis=-2) * (stdtrit(pairs, 0.975) / ndtri(0.975)) ** 2


def cluster_centres(training: Codes, encoding: Encoding, size: int, seed: int) -> Background:
    """k-means centres weighted by cluster size, each attribute snapped to its nearest value.

    Whole attributes are snapped, so a one-hot block never ends up with no column set.
    """
    first, kinds = distinct_rows(training)
    if len(first) <= size:
        return Background(training[first], np.bincount(kinds) / len(training), "centres")
    if len(training) > _MOST_ROWS:
        sample = np.random.default_rng(seed).choice(training, _MOST_ROWS, replace=False)
        return cluster_centres(sample, encoding, size, seed)
    rng = np.random.default_rng(seed)
    middles, clusters = kmeans(encoding.transform(training), size, rng)
    # A centre halfway between two levels must not always go to the first.
    middles += 1e-9 * rng.normal(size=middles.shape)
    rows = np.empty((size, training.shape[1]), dtype=np.int32)
    for attribute, block in enumerate(encoding.blocks):
        seen = np.unique(training[:, attribute])
        centres = middles[:, encoding.owners == attribute]
        distances = ((centres[:, None] - block[seen]) ** 2).sum(axis=2)
        rows[:, attribute] = seen[distances.argmin(axis=1)]
    return Background(rows, np.bincount(clusters, minlength=size) / len(training), "centres")


def neutral_encoding(table: Table, training: Codes) -> Encoding:
    """For clustering the rows of a user's model, so that its own encoding has no say.

    Only an attribute's commonest levels get a column, which bounds the cost of the widest.
    """
    blocks = []
    for attribute, codes in zip(table.attributes, training.T, strict=True):
        if attribute.numeric:
            blocks.append(np.nan_to_num(standardised(attribute, codes).values, posinf=0, neginf=0))
        else:
            seen, counts = np.unique(codes, return_counts=True)
            common = np.sort(seen[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
            blocks.append(1.0 * (np.arange(len(attribute.levels))[:, None] == common))
    width = sum(block.shape[1] for block in blocks)
    return Encoding("neutral", tuple(blocks), ("",) * width, np.zeros(width, dtype=bool))
