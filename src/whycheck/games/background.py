"""The rows that stand in for absent attributes: all of them, a sample, or cluster centres."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import ndtri, stdtrit

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled, distinct_rows
from whycheck.games.kmeans import kmeans
from whycheck.tables.encoding import Encoding
from whycheck.tables.number_encoders import standardised
from whycheck.tables.table import Attribute, Table

Summary = Literal["rows", "kmeans"]
"""What stands for a background that is not used whole: a sample of its rows, or cluster centres."""
BackgroundSize = Annotated[int | None, Field(ge=1, le=100_000)]
_MOST_CLUSTERED = 4_096
_MOST_LEVELS = 32
_HALVINGS, _HALVINGS_OF_LARGE, _LARGE_SAMPLE = 4, 2, 1_000
_BINS = 32
_LEAST_UNWEIGHTED = 10_000


@dataclass(frozen=True, eq=False)
class Background:
    rows: Codes
    weights: Floats
    kind: Literal["whole", "sample", "centres"] = "whole"

    @cached_property
    def varies(self) -> Mask:
        """The attributes in which the rows are not all alike."""
        return np.asarray((self.rows != self.rows[0]).any(axis=0))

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

    On a real table centres are biased, because they favour common levels and take numbers that few
    rows have. No standard error can describe that.
    """
    first, kinds = distinct_rows(training)
    if len(first) <= size:
        return Background(training[first], np.bincount(kinds) / len(training), "centres")
    if len(training) > _MOST_CLUSTERED:
        sample = np.random.default_rng(seed).choice(training, _MOST_CLUSTERED, replace=False)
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
    """An encoding to cluster a user's rows in, so that their model's own has no say.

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
    return Encoding(tuple(blocks), ("",) * width, np.zeros(width, dtype=bool))


@dataclass(frozen=True, eq=False)
class Sampler:
    """Three things make its samples better than simple random ones, and leave them unbiased.

    They are spread evenly along the model's output. Rows far from the mean output are drawn more
    often and weigh less, which tames long tails. And each level gets close to its true share.
    """

    attributes: tuple[Attribute, ...]
    training: Codes
    predict: Callable[[Codes], Floats] | None = None
    """Gives the model's outputs. Without it, every model gets the same samples."""
    weights: Floats | None = None
    """A positive weight for each training row, unless all count alike."""

    @cached_property
    def outputs(self) -> Floats:
        """Training rows x classes."""
        assert self.predict is not None
        return self.predict(self.training)

    @cached_property
    def whole(self) -> tuple[Indices, Floats]:
        """The position in training of each distinct row, and its share."""
        first, kinds = distinct_rows(self.training)
        totals = np.bincount(kinds, self.weights)
        return first, totals / totals.sum()

    @cached_property
    def in_proportion(self) -> Indices | slice:
        """Positions in training, each repeated in proportion to its weight."""
        if self.weights is None:
            return slice(None)
        count, ends = max(len(self.training), _LEAST_UNWEIGHTED), np.cumsum(self.weights)
        return np.searchsorted(ends / ends[-1], (np.arange(count) + 0.5) / count)

    def draw(
        self, size: int, rng: np.random.Generator, halvings: int | None = None
    ) -> tuple[Indices, Floats]:
        """Return positions in training, and weights. Rows may repeat, and neighbours are alike.

        Each of the `halvings` balances the levels further, and doubles the time.
        """
        positions, shares = self.whole
        if len(positions) <= size:
            # In pairs where there is room, so that a pair's difference holds no other row.
            step = 2 if 2 * len(positions) <= size else 1
            repeats = step * np.maximum(1, np.rint(shares * size / step)).astype(np.int64)
            return np.repeat(positions, repeats), np.repeat(shares / repeats, repeats)
        (order, ends, rarity), (levels, kinds) = self._line, self._levels
        # A large sample gains little from more, which would cost as much as a compiled model does.
        halvings = halvings or (_HALVINGS if size < _LARGE_SAMPLE else _HALVINGS_OF_LARGE)
        count = size << halvings
        drawn = order[np.searchsorted(ends, (np.arange(count) + rng.random(count)) / count)]
        for _ in range(halvings):
            pairs = len(drawn) // 2
            visits = rng.permutation(pairs)
            keeps_second = (rng.random(pairs) < 0.5)[visits]
            # Fetched beforehand, since each choice must wait for the last.
            rows = drawn.reshape(-1, 2).take(visits, axis=0).ravel()
            _choose_balanced(levels.take(rows, axis=0), rarity[rows], np.zeros(kinds), keeps_second)
            drawn = np.empty(pairs, np.int64)
            drawn[visits] = np.where(keeps_second, rows[1::2], rows[::2])
        return positions[drawn], rarity[drawn] / rarity[drawn].sum()

    def stratify(self, count: int) -> Indices:
        """Cut the rows that may be drawn into strata by their outputs, with about equal draws.

        Return each one's stratum, by its position in training. None of the strata is empty.
        """
        (order, ends, _), strata = self._line, np.zeros(len(self.training), np.int64)
        middles = ends - np.diff(ends, prepend=0) / 2
        cuts = np.minimum(np.floor(count * middles), count - 1)
        strata[self.whole[0][order]] = np.unique(cuts, return_inverse=True)[1]
        return strata

    @cached_property
    def _line(self) -> tuple[Indices, Floats, Floats]:
        """The distinct rows by output, where each one's part of [0, 1] ends, and their weights."""
        positions, shares = self.whole
        order, boost = np.arange(len(positions)), np.ones(len(positions))
        if self.predict:
            # Single precision, or a model's last bits would reorder rows with equal outputs.
            outputs = self.outputs[positions].astype(np.float32)
            classes, largest = outputs.argmax(axis=1), outputs.max(axis=1)
            # The first class runs backwards, so that two make one unbroken line.
            order = np.lexsort((np.where(classes, largest, -largest), classes))
            distances = np.abs(outputs - shares @ outputs).sum(axis=1)
            boost += distances / (shares @ distances or 1)
        ends = np.cumsum((shares * boost)[order])
        return order, ends / ends[-1], 1 / boost

    @cached_property
    def _levels(self) -> tuple[NDArray[Any], int]:
        """Distinct rows x attributes, with the levels numbered across attributes; their count."""
        positions, _ = self.whole
        columns, count = [], 0
        for attribute, codes in zip(self.attributes, self.training.T, strict=True):
            sizes = np.bincount(codes)
            levels, sizes = (np.cumsum(sizes > 0) - 1)[codes], sizes[sizes > 0]
            if attribute.numeric and len(sizes) > _BINS:
                # The arcsine makes bins narrow in the tails, where rows differ most.
                middles = (np.cumsum(sizes) - sizes / 2) / len(codes)
                levels = (_BINS * np.arcsin(np.sqrt(middles)) * 2 / np.pi).astype(np.int64)[levels]
            columns.append(count + levels[positions])
            count += int(levels.max()) + 1
        # Narrow, to stay in the processor's cache; unsigned, to spare a check of each index.
        return np.column_stack(columns).astype(np.uint16 if count < 2**16 else np.uint32), count


@compiled
def _choose_balanced(levels: NDArray[Any], weights: Floats, surplus: Floats, coins: Mask) -> None:
    """Turn each pair's coin into whether its second row is kept, and not its first.

    That row is kept whose levels have so far been dropped more than kept. Reversing every coin
    reverses every choice, so each row is kept with probability one half.
    """
    for visit in range(len(coins)):
        first, second = np.uint64(2 * visit), np.uint64(2 * visit + 1)
        of_first = of_second = 0.0
        for attribute in range(levels.shape[1]):
            of_first += surplus[levels[first, attribute]]
            of_second += surplus[levels[second, attribute]]
        lean = weights[first] * of_first - weights[second] * of_second
        # A lean that is only rounding must not stand in for the coin.
        keeps_second = (lean > 1e-9) | ((lean > -1e-9) & coins[visit])
        coins[visit], sign = keeps_second, 1 - 2 * keeps_second
        gain, loss = sign * weights[first], sign * weights[second]
        for attribute in range(levels.shape[1]):
            surplus[levels[first, attribute]] += gain
            surplus[levels[second, attribute]] -= loss


def mix_counts(rows: Codes, others: Codes) -> tuple[Floats, Indices]:
    """For each row, `(2.0 ** (row != others).sum(axis=1)).sum()`, and the largest exponent."""
    # Capped, since past this the count only needs to be too large.
    powers = 2.0 ** np.minimum(np.arange(rows.shape[1] + 1), 100)
    return _count_mixes(np.ascontiguousarray(rows), others.T.copy(), powers)


@compiled
def _count_mixes(rows: Codes, by_attribute: Codes, powers: Floats) -> tuple[Floats, Indices]:
    counts, most = np.empty(len(rows)), np.empty(len(rows), np.int64)
    differing = np.zeros(by_attribute.shape[1], np.int32)
    for row in range(len(rows)):
        for attribute in range(rows.shape[1]):
            for other in range(len(differing)):
                differing[other] += by_attribute[attribute, other] != rows[row, attribute]
        total, largest = 0.0, 0
        for other in range(len(differing)):
            total += powers[np.uint32(differing[other])]
            largest, differing[other] = max(largest, differing[other]), 0
        counts[row], most[row] = total, largest
    return counts, most
