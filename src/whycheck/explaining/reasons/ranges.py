"""Makes levels of the numbers in a user's range or step, where no threshold stands for them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats
from whycheck.explaining.prepared import Coding, PreparedModel
from whycheck.explaining.reasons.extents import RANGE, VALUES, Extent
from whycheck.explaining.reasons.limits import range_of, split_direction, step_of
from whycheck.parsing.libraries import UNBOUNDED
from whycheck.parsing.user_model import UserModel
from whycheck.proofs.limits import Limits
from whycheck.proofs.oracle import SumProver
from whycheck.tables.intervals import number_dtype, number_limits
from whycheck.tables.scales import holds_plain_numbers, members_of
from whycheck.tables.table import Attribute

_STEPS = 200
"""A linear model tries about so many round numbers in a user's range, beside its ends."""
_FURTHEST = 1_000
"""It follows an end that is left out for so many times the background's range."""


def further_rows(prepared: PreparedModel, name: str) -> list[pd.DataFrame]:
    """Make rows with an attribute's other values: far-off numbers, or an encoder's levels."""
    user, frames = prepared.checked.user, [range_rows(prepared, {name: ".."})]
    position = user.table.names.index(name)
    if frames[0] is not None and prepared.structure.parsed and _is_constant(user, frames[0]):
        # A step may be level as far as those go. If it keeps order, the dtype's ends settle that.
        far = np.append(10.0 ** np.arange(39), number_limits(_dtype_of(prepared, position)))
        frames += _rows_with(prepared, position, np.append(-far, far))
    if route := prepared.routes.get(position):
        levels = [*(route.levels or ()), *[np.nan] * route.is_imputed]
        frame = user.frame(prepared.checked.training[[0] * len(levels)])
        frame[user.labels[user.order[user.table.owners == position][0]]] = pd.Series(levels)
        frames += _taken(user, frame) if levels else []
    return [frame for frame in frames if frame is not None]


def _is_constant(user: UserModel, frame: pd.DataFrame) -> bool:
    return bool(np.ptp(user.call(frame), axis=0).max() <= user.tolerance)


def range_rows(prepared: PreparedModel, only: Mapping[str, Any]) -> pd.DataFrame | None:
    """Make rows with the numbers that must be levels for the ranges in `only` to be searched."""
    rows = []
    for position, attribute in _coded_by_value(prepared, only):
        ends = range_of(attribute.name, split_direction(attribute, only[attribute.name])[1])
        if ends is None or not ends[0] <= ends[1]:
            continue
        numbers = np.array([end for end in ends if np.isfinite(end)], dtype=np.float64)
        if prepared.structure.parsed and ends[0] < ends[1]:
            seen = attribute.numbers()[prepared.checked.training[:, position], 0]
            numbers = np.append(numbers, _round_numbers(*ends, seen[np.isfinite(seen)]))
            if (route := prepared.routes.get(position)) and ends[0] <= route.bound[0] > -np.inf:
                # A logarithm does most in the last sliver before its bound.
                numbers = np.append(numbers, route.bound[0] + 10.0 ** np.arange(-6, 9))
        if attribute.arrays[0].dtype.kind != "f":
            numbers = np.append(np.floor(numbers), np.ceil(numbers))
        rows += _rows_with(prepared, position, numbers[(ends[0] <= numbers) & (numbers <= ends[1])])
    return pd.concat(rows, ignore_index=True) if rows else None


def _round_numbers(low: float, high: float, seen: Floats) -> Floats:
    """Spread round numbers over a range, or ever more thinly toward an end that is left out."""
    if np.isfinite(high - low):
        digits = -int(np.floor(np.log10((high - low) / _STEPS)))
        return np.linspace(low, high, _STEPS).round(digits - 1)
    known = np.append(seen, [end for end in (low, high) if np.isfinite(end)] or seen[:1].sum())
    first, last = max(low, known.min()), min(high, known.max())
    past = (np.ptp(known) or 1) * np.geomspace(1 / _STEPS, _FURTHEST, _STEPS)
    spread = np.r_[first - past, np.linspace(first, last, _STEPS), last + past]
    return np.array([float(f"{number:.3g}") for number in spread])


def step_rows(
    prepared: PreparedModel, by: Mapping[str, Any], frame: pd.DataFrame
) -> pd.DataFrame | None:
    """Do as `range_rows`, for the values at which these rows' steps end."""
    rows = []
    for position, attribute in _coded_by_value(prepared, by):
        [member], step = members_of(attribute), step_of(attribute.name, by[attribute.name])
        own = pd.to_numeric(prepared.schema.named(frame)[attribute.name], errors="coerce").dropna()
        numbers = np.ravel([member.inward(step.ends(member.as_written(n))) for n in own.unique()])
        rows += _rows_with(prepared, position, numbers)
    return pd.concat(rows, ignore_index=True) if rows else None


def with_step_ends(coding: Coding, limits: Limits, ends: Codes) -> Limits:
    """Add the levels of these rows that lie within the range of an attribute that has a step."""
    found = {}
    for position, limit in limits.by_attribute.items():
        is_kept_to_levels = limit.is_a_list or position in limits.links.seen
        if limit.step and not is_kept_to_levels and position not in coding.ladders.intervals:
            scale, usual = coding.ladders.members[position][0].scale, coding.prover.seen[position]
            low, high = limit.span or (np.fmin.reduce(scale[usual]), np.fmax.reduce(scale[usual]))
            new = np.setdiff1d(ends[:, position], usual if limit.levels is None else limit.levels)
            found[position] = new[(low <= scale[new]) & (scale[new] <= high)]
    return replace(limits, step_ends=found)


def with_sampled(
    prepared: PreparedModel, coding: Coding, limits: Limits, extents: list[Extent]
) -> Limits:
    """Note the attributes in whose range a number may change the class and not be tried."""
    sampled = set()
    for n, limit in limits.by_attribute.items():
        attribute, route = coding.given.user.table.attributes[n], prepared.routes.get(n)
        if not (limit.span and holds_plain_numbers(attribute)) or (route and route.levels):
            continue
        (low, high), (bound, is_closed) = limit.span, route.bound if route else UNBOUNDED
        # An end that the model refuses is as open as one that is left out.
        is_open = limit.direction <= 0 and (low < bound or (low == bound and not is_closed))
        is_open |= limit.direction >= 0 and high == np.inf
        is_open &= not (limit.step and np.isfinite([*limit.step.amounts, *limit.step.shares]).all())
        if n in coding.ladders.intervals or extents[n] != VALUES:
            is_covered = not is_open or extents[n] not in (RANGE, VALUES)
        else:
            count = np.floor(high) - np.ceil(low) + 1
            is_whole = _dtype_of(prepared, n).kind != "f"
            is_covered = is_whole and limit.levels is not None and len(limit.levels) >= count
        sampled |= set() if is_covered else {n}
    return replace(limits, sampled=frozenset(sampled))


def _coded_by_value(
    prepared: PreparedModel, names: Mapping[str, Any]
) -> Iterator[tuple[int, Attribute]]:
    """Yield the named numbers that need more levels to reach other values.

    An attribute whose levels stand for intervals needs none, and an encoder would not know them.
    """
    for position, attribute in enumerate(prepared.checked.user.table.attributes if names else ()):
        if attribute.name not in names or not holds_plain_numbers(attribute):
            continue
        route, binned = prepared.routes.get(position), prepared.by_threshold
        is_searched = binned and isinstance(binned.prover, SumProver)
        has_intervals = binned and is_searched and position in binned.discretizer.intervals
        if not has_intervals and not (route and route.levels is not None):
            yield position, attribute


def _dtype_of(prepared: PreparedModel, position: int) -> np.dtype[Any]:
    dtype = number_dtype(prepared.checked.user.table.attributes[position].arrays[0].dtype)
    assert dtype is not None
    return dtype


def _rows_with(prepared: PreparedModel, position: int, numbers: Floats) -> list[pd.DataFrame]:
    user = prepared.checked.user
    least, most = number_limits(dtype := _dtype_of(prepared, position))
    distinct = np.unique(numbers[(least <= numbers) & (numbers <= most)].astype(dtype))
    label = user.labels[user.order[user.table.owners == position][0]]
    frame = user.frame(prepared.checked.training[[0] * len(distinct)])
    frame[label] = pd.array(distinct, frame[label].dtype)
    return _taken(user, frame) if len(frame) else []


def _taken(user: UserModel, frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Keep the parts of the frame that the model takes. A number that it refuses is no change."""
    with suppress(Exception):
        user.call(frame)
        return [frame]
    half = len(frame) // 2
    return [*_taken(user, frame[:half]), *_taken(user, frame[half:])] if half else []
