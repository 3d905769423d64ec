"""Says which values of each attribute a proof ranges over, and adds those of a user's range."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

import numpy as np
import pandas as pd

from whycheck.explaining.prepared import Coding, PreparedModel
from whycheck.explaining.reasons.limits import range_of
from whycheck.parsing.user_model import UserModel
from whycheck.proofs.joint import JointProver
from whycheck.proofs.linear import LinearProver
from whycheck.proofs.oracle import Prover
from whycheck.proofs.trees import TreeProver
from whycheck.tables.intervals import number_dtype, number_limits

RANGE: Final = "the background's range"
VALUES: Final = "the background's values"

Extent = str
"""One of those two; or `any value` or `any whole number`, with ` or none` for a missing one."""

_STEPS = 200
"""A linear model tries about so many round numbers in a user's range, beside its ends."""


def extents_of(
    prepared: PreparedModel, coding: Coding, prover: Prover, *, of_pairs: bool = False
) -> list[Extent]:
    """Return each attribute's extent.

    A linear term that keeps its order is at its least and most at the ends of a range. That settles
    whether a class can change, but not whether two rows that nearly agree can differ in theirs.
    """
    count = len(prover.levels)
    if isinstance(prover, TreeProver | JointProver) and coding.binned:
        return [
            _whole_extent(coding, prover, n) if is_whole else VALUES
            for n, is_whole in enumerate(coding.binned.is_whole)
        ]
    if not isinstance(prover, LinearProver) or of_pairs:
        return [VALUES] * count
    return [RANGE if _keeps_order(prepared, position) else VALUES for position in range(count)]


def _whole_extent(coding: Coding, prover: Prover, position: int) -> Extent:
    intervals = coding.discretizer.intervals.get(position)
    extent = "any whole number" if intervals and intervals.dtype.kind != "f" else "any value"
    return extent + " or none" * bool(
        coding.ladders.is_missing[position][prover.levels[position]].any()
    )


def change_extents(coding: Coding, extents: list[Extent]) -> list[Extent]:
    """Return what a change may take each attribute to, without limits.

    A category's range is its levels, but a number has others between the background's.
    """
    has_ranges = bool(coding.discretizer.intervals) or RANGE in extents
    ranged = []
    for position, attribute in enumerate(coding.given.user.table.attributes):
        is_category = all(levels.dtype.kind in "bO" for levels in attribute.arrays)
        is_ranged = position in coding.discretizer.intervals or extents[position] == RANGE
        ranged.append(RANGE if is_ranged or (is_category and has_ranges) else VALUES)
    return ranged


def _keeps_order(prepared: PreparedModel, position: int) -> bool:
    route, attribute = (
        prepared.routes.get(position),
        prepared.checked.user.table.attributes[position],
    )
    if route is None or number_dtype(attribute.arrays[0].dtype) is None:
        return False
    is_defined = np.nanmin(attribute.numbers(), initial=np.inf) >= route.bound[0]
    is_plain = route.levels is None and route.numbers <= 1 and not route.missing_values
    return bool(route.is_monotone and is_plain and is_defined)


def range_rows(prepared: PreparedModel, only: Mapping[str, Any]) -> pd.DataFrame | None:
    """Make rows with the numbers that must be levels for the ranges in `only` to be searched.

    An attribute whose levels stand for intervals needs none, and an encoder would not know them.
    """
    user, by_threshold, rows = prepared.checked.user, prepared.by_threshold, []
    for position, attribute in enumerate(user.table.attributes if only else ()):
        dtype, route = number_dtype(attribute.arrays[0].dtype), prepared.routes.get(position)
        if dtype is None or len(attribute.columns) > 1 or (route and route.levels is not None):
            continue
        if (
            by_threshold
            and isinstance(by_threshold.prover, TreeProver | JointProver)
            and position in by_threshold.discretizer.intervals
        ):
            continue
        if (ends := range_of(attribute.name, only.get(attribute.name))) is None or not ends[
            0
        ] <= ends[1]:
            continue
        numbers = np.array([end for end in ends if np.isfinite(end)], dtype=np.float64)
        if len(numbers) == 2 and np.ptp(numbers) and prepared.structure.parsed:
            digits = -int(np.floor(np.log10(np.ptp(numbers) / _STEPS)))
            numbers = np.append(
                numbers, np.linspace(numbers[0], numbers[1], _STEPS).round(digits - 1)
            )
        if dtype.kind != "f":
            numbers = np.append(np.floor(numbers), np.ceil(numbers))
        least, most = number_limits(dtype)
        numbers = numbers[(max(ends[0], least) <= numbers) & (numbers <= min(ends[1], most))]
        numbers, label = (
            np.unique(numbers.astype(dtype)),
            user.labels[user.order[user.table.owners == position][0]],
        )
        frame = user.frame(prepared.checked.training[[0] * len(numbers)])
        frame[label] = pd.array(numbers, frame[label].dtype)
        rows += _taken(user, frame)
    return pd.concat(rows, ignore_index=True) if rows else None


def _taken(user: UserModel, frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Keep the parts of the frame that the model takes. A number that it refuses is no change."""
    with suppress(Exception):
        user.call(frame)
        return [frame]
    half = len(frame) // 2
    return [*_taken(user, frame[:half]), *_taken(user, frame[half:])] if half else []
