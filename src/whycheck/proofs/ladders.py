"""Where a change may take each attribute, from the nearest value to the furthest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype, is_numeric_dtype

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.proofs.oracle import Prover
from whycheck.tables.table import Attribute

_ACROSS_A_GAP, _KEPT = 2, 256


@dataclass(frozen=True)
class Limits:
    """What a change may do. Attributes are given by position."""

    directions: Mapping[int, int] = field(default_factory=dict)
    """1 for only up, and -1 for only down."""
    levels: Mapping[int, Codes] = field(default_factory=dict)
    """The only codes to change to."""


class CandidateValues(NamedTuple):
    """The bins that an attribute may take, from its own outward, each with its nearest level."""

    bins: Indices
    levels: Codes
    distances: Floats


def scale_of(attribute: Attribute) -> Floats | None:
    """Place each level on a line, with NaN for a missing one. Give None if they have no order."""
    if len(attribute.columns) > 1:
        return None
    levels = attribute.levels.iloc[:, 0]
    if is_integer_dtype(levels) and np.nanmax(np.abs(attribute.numbers()), initial=0) >= 2**53:
        # From the least, since as floats such neighbours would be one number.
        least = int(levels.min())
        return np.array([np.nan if pd.isna(n) else int(n) - least for n in levels], np.float64)
    if attribute.numeric or is_numeric_dtype(levels):
        return attribute.numbers()[:, 0]
    held = infer_dtype(levels)
    if held in ("decimal", "integer", "floating", "mixed-integer-float"):
        return pd.to_numeric(levels).to_numpy(np.float64, na_value=np.nan)
    if held in ("date", "datetime", "datetime64", "timedelta64"):
        times = levels if held == "timedelta64" else pd.to_datetime(levels, utc=True)
        return np.asarray((times - times.min()).dt.total_seconds())
    if attribute.ordered:
        return np.where(levels.isna(), np.nan, levels.cat.codes)
    return None


@dataclass(frozen=True, eq=False)
class Ladders:
    """Distances are Gower's: a share of the background's range, or 1 between categories."""

    prover: Prover
    limits: Limits = field(default_factory=Limits)
    _kept: dict[tuple[int, int], CandidateValues] = field(default_factory=dict)

    def of(self, attribute: int, own: int) -> CandidateValues:
        """The ladder from that level."""
        if (attribute, own) not in self._kept:
            if len(self._kept) == _KEPT:
                self._kept.clear()
            self._kept[attribute, own] = self._new(attribute, own)
        return self._kept[attribute, own]

    @cached_property
    def scales(self) -> list[Floats | None]:
        """Each attribute's `scale_of`, as shares of the background's range."""
        scales = [scale_of(each) for each in self.prover.case.attributes]
        for n, (scale, levels) in enumerate(zip(scales, self.prover.levels, strict=True)):
            if scale is not None and len(finite := scale[levels][np.isfinite(scale[levels])]):
                scales[n] = scale / (np.ptp(finite) or 1)
        return scales

    def _new(self, attribute: int, own: int) -> CandidateValues:
        levels, distances = self._levels[attribute], np.ones(len(self._levels[attribute]))
        if (scale := self.scales[attribute]) is not None:
            with np.errstate(invalid="ignore"):
                moves = scale[levels] - scale[own]
            distances = np.where(np.isnan(moves), _ACROSS_A_GAP, np.abs(moves))
            if direction := self.limits.directions.get(attribute):
                # Levels are sorted, so their codes part those that round to one place on the scale.
                is_ahead = direction * np.where(moves == 0, levels - own, moves) > 0
                levels, distances = levels[is_ahead], distances[is_ahead]
        # A row may lie far outside the background, and a gap must still come last.
        distances[self._is_missing[attribute][levels]] = _ACROSS_A_GAP + distances.max(initial=0)
        levels, distances = np.append(own, levels), np.append(0, distances)
        nearest = np.argsort(distances, kind="stable")
        bins = self.prover.starts[attribute] + self.prover.bins[attribute][levels[nearest]]
        first = np.sort(np.unique(bins, return_index=True)[1])
        return CandidateValues(bins[first], levels[nearest[first]], distances[nearest[first]])

    @cached_property
    def _is_missing(self) -> list[Mask]:
        return [each.levels.isna().any(axis=1).to_numpy() for each in self.prover.case.attributes]

    @cached_property
    def _levels(self) -> list[Codes]:
        """Those that each attribute may change to. Among equally near ones, the commonest wins."""
        found, prover = [], self.prover
        for attribute, (levels, bins) in enumerate(zip(prover.levels, prover.bins, strict=True)):
            if attribute in self.limits.levels:
                levels = np.intersect1d(levels, self.limits.levels[attribute])
            if (scale := self.scales[attribute]) is not None:
                levels = _ends_of_runs(levels, 2 * bins + np.isnan(scale), scale)
            counts = np.bincount(prover.case.training[:, attribute], minlength=len(bins))
            found.append(levels[np.argsort(-counts[levels], kind="stable")])
        return found


def _ends_of_runs(levels: Codes, kinds: Codes, scale: Floats) -> Codes:
    """Of some levels, the lowest and highest in each run of one kind. No other can be nearest."""
    order = np.argsort(scale, kind="stable")
    runs = np.cumsum(np.diff(kinds[order], prepend=-1) != 0)[is_given := np.isin(order, levels)]
    is_end = (np.diff(runs, prepend=-1) != 0) | (np.diff(runs, append=-1) != 0)
    return np.asarray(order[is_given][is_end], dtype=np.int32)
