"""Finds a few readable groups of rows in which some gap is far from 0."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import shortened
from whycheck.runs.task import rng_for
from whycheck.tables.intervals import number_dtype
from whycheck.tables.scales import scale_of
from whycheck.tables.table import Attribute, Table

_MOST_SEGMENTS, _MOST_CONDITIONS, _GAIN = 3, 3, 1.05
"""A further condition must raise a segment's score by that factor."""
_CUTS, _MOST_LEVELS = 20, 30
_LEAST_ROWS, _LEAST_SHARE, _LEVEL = 15, 0.005, 0.01


class Segment(NamedTuple):
    text: str
    rows: Mask


class _Conditions(NamedTuple):
    """What may be said of one attribute."""

    texts: list[str]
    is_met: Mask
    """Conditions x bins."""
    bins: Indices
    """Each row's."""


def find_segments(table: Table, gaps: Floats, least: float, seed: int) -> list[Segment]:
    """Return segments whose mean gap is clearly beyond ±`least`, the strongest first.

    Each is grown on one half of the rows and tested on the other, leaving out earlier segments.
    """
    is_trained = rng_for(seed, "segments").random(len(gaps)) < 0.5
    by_attribute = [*map(_conditions, table.attributes, table.codes.T)]
    found, is_left = [], np.ones(len(gaps), bool)
    for _ in range(_MOST_SEGMENTS):
        grown = [_grow(by_attribute, sign * gaps, is_trained & is_left) for sign in (1, -1)]
        side = int(grown[1][0] > grown[0][0])
        score, segment = grown[side]
        signed = (1, -1)[side] * gaps
        tested = signed[segment.rows & is_left & ~is_trained]
        if score > 0 and len(tested) >= _LEAST_ROWS and signed[segment.rows].mean() > least:
            margin = stats.t.isf(_LEVEL, len(tested) - 1) * stats.sem(tested)
            found += [segment] * bool(tested.mean() - margin > least)
        is_left &= ~segment.rows
    return found


def _grow(by_attribute: list[_Conditions], gaps: Floats, is_used: Mask) -> tuple[float, Segment]:
    """Add conditions for as long as they raise the gaps' sum over the root of their count."""
    met: dict[str, Mask] = {}
    rows, fewest = np.ones(len(gaps), bool), max(_LEAST_ROWS, _LEAST_SHARE * len(gaps) / 2)
    best = gaps[is_used].sum() / np.sqrt(is_used.sum() or 1)
    for _ in range(_MOST_CONDITIONS):
        chosen = np.flatnonzero(rows & is_used)
        options = _best_conditions(by_attribute, chosen, gaps[chosen], fewest)
        score, text, is_met = max(options, key=lambda option: option[0], default=(0, "", None))
        if is_met is None or score <= max(_GAIN * best, 0):
            break
        met[text] = is_met[0][is_met[1]]
        best, rows = score, rows & met[text]
    for text in list(met):
        # A later condition may have made it needless.
        others = [mask for other, mask in met.items() if other != text]
        if others and np.array_equal(np.all(others, axis=0), rows):
            del met[text]
    return best, Segment(" and ".join(met) or "all rows", rows)


def _best_conditions(
    by_attribute: list[_Conditions], rows: Indices, gaps: Floats, fewest: float
) -> Iterator[tuple[float, str, tuple[Mask, Indices]]]:
    for texts, is_met, bins in by_attribute:
        sums, counts = (is_met @ np.bincount(bins[rows], n, is_met.shape[1]) for n in (gaps, None))
        scores = np.where(counts >= fewest, sums / np.sqrt(counts.clip(1)), -np.inf)
        if len(scores):
            yield scores.max(), texts[scores.argmax()], (is_met[scores.argmax()], bins)


def _conditions(attribute: Attribute, codes: Indices) -> _Conditions:
    name, scale = shortened(attribute.name), scale_of(attribute)
    if scale is None or len(scale) < 3:
        common = pd.Series(codes).value_counts().index[:_MOST_LEVELS]
        levels = list(map(shortened, attribute.names_of(common.to_numpy())))
        texts = [f"{name} {verb} {level}" for verb in ("is", "is not") for level in levels]
        is_level = np.eye(len(common), len(common) + 1, dtype=bool)
        bins = common.get_indexer(pd.Index(codes)) % (len(common) + 1)
        return _Conditions(texts, np.vstack([is_level, ~is_level]), bins)
    places, is_known = scale[codes], np.isfinite(scale[codes])
    if dtype := number_dtype(attribute.arrays[0].dtype):
        cuts = _round_cuts(places[is_known])
        levels = [f"{cut:z{',' * (abs(cut) >= 10_000)}.15g}" for cut in cuts.tolist()]
        cuts = cuts.astype(dtype) if dtype.kind == "f" else cuts
    else:
        in_order = codes[is_known][np.argsort(places[is_known])]
        chosen = pd.unique(in_order[:: len(in_order) // (2 * _CUTS) + 1])
        cuts, levels = scale[chosen], list(attribute.names_of(chosen.astype(np.int32)))
    texts = [
        f"is {verb} {level}".removesuffix(" 00:00:00")
        for verb in ("at most", "over")
        for level in levels
    ]
    is_below = np.tri(len(cuts), len(cuts) + 2, dtype=bool)
    is_missing = np.arange(len(cuts) + 2) > len(cuts)
    is_met = np.vstack([is_below, ~is_below & ~is_missing])
    # The plainest come first, and so win a tie.
    texts = [*texts, "is missing", "is not missing", *(f"{text} or missing" for text in texts)]
    is_met = np.vstack([is_met, is_missing, ~is_missing, is_met | is_missing])
    bins = np.where(np.isnan(places), len(cuts) + 1, np.searchsorted(cuts, places))
    return _Conditions([f"{name} {text}" for text in texts], is_met, bins)


def _round_cuts(numbers: Floats) -> Floats:
    """Return round numbers near the quantiles of the rows, and of their distinct values."""
    if len(distinct := np.unique(numbers)) < 2:
        return distinct[:0]
    shares = np.arange(1, _CUTS) / _CUTS
    cuts = np.r_[np.quantile(numbers, shares), np.quantile(distinct, shares)]
    digits = -int(np.floor(np.log10(np.ptp(np.quantile(distinct, [0.25, 0.75])) / 10)))
    return np.unique(cuts.round(min(digits, 0) if (distinct % 1 == 0).all() else digits))
