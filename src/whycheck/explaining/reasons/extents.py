"""Says which values of each attribute a proof ranges over.

Under trees, a proof covers every number of the column's dtype, and every level that the model
knows. It covers a missing value too, if the tables hold one or the model may have been fitted on
one. `minimal_flips` and `audit` keep to the background's values instead, since the explainers that
they score see no others.
"""

from typing import Final

import numpy as np
import pandas as pd

from whycheck.explaining.prepared import Coding, PreparedModel
from whycheck.models.sums import SumModel
from whycheck.parsing.routes import Route
from whycheck.proofs.joint import JointProver
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.linear import LinearProver
from whycheck.proofs.oracle import Prover
from whycheck.proofs.trees import TreeProver
from whycheck.tables.intervals import is_narrow, number_dtype

RANGE: Final = "the background's range"
VALUES: Final = "the background's values"

Extent = str
"""One of those two; `any value`; or `any whole number`, with ` of int8` for so narrow a dtype.

The last two end in ` or none` if a missing value counts.
"""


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
            _whole_extent(coding, n) if is_whole else VALUES
            for n, is_whole in enumerate(coding.binned.is_whole)
        ]
    if not isinstance(prover, LinearProver) or of_pairs:
        return [VALUES] * count
    return [RANGE if _keeps_order(prepared, position) else VALUES for position in range(count)]


def _whole_extent(coding: Coding, position: int) -> Extent:
    intervals = coding.discretizer.intervals.get(position)
    extent = "any whole number" if intervals and intervals.dtype.kind != "f" else "any value"
    extent += f" of {intervals.dtype}" if intervals and is_narrow(intervals.dtype) else ""
    return extent + " or none" * coding.has_gaps[position]


def change_extents(ladders: Ladders, extents: list[Extent]) -> list[Extent]:
    """Return what a change may take each attribute to, without limits.

    A category's range is its levels, but a number has others between the background's.
    """
    has_ranges, ranged = bool(ladders.intervals) or RANGE in extents, []
    for position, attribute in enumerate(ladders.prover.case.attributes):
        is_category = all(levels.dtype.kind in "bO" for levels in attribute.arrays)
        is_ranged = position in ladders.intervals and position not in ladders.limits.kept_to_values
        is_ranged |= extents[position] == RANGE and position not in ladders.limits.constrained
        is_ranged |= has_ranges and position in ladders.limits.fixed
        ranged.append(RANGE if is_ranged or (is_category and has_ranges) else VALUES)
    return ranged


def _keeps_order(prepared: PreparedModel, position: int) -> bool:
    route = prepared.routes.get(position)
    attribute = prepared.checked.user.table.attributes[position]
    if route is None or number_dtype(attribute.arrays[0].dtype) is None:
        return False
    is_defined = np.nanmin(attribute.numbers(), initial=np.inf) >= route.bound[0]
    is_plain = route.levels is None and route.numbers <= 1 and not route.missing_values
    return bool(route.is_monotone and is_plain and is_defined)


def uncovered(
    prepared: PreparedModel, prover: Prover, extents: list[Extent], attribute: int
) -> list[int]:
    """List the attributes whose untried values may undo what is proven of this one's effect."""
    route, levels = prepared.routes.get(attribute), prover.case.attributes[attribute]
    is_ignored = extents[attribute] != VALUES and len(prover.choices[attribute]) < 2
    if route == Route() or is_ignored:
        return []
    model = prover.case.model
    is_level = isinstance(model, SumModel) and model.formula.may_be_level
    if not isinstance(prover, LinearProver) or len(prover.scores) > 2 or is_level:
        return [n for n, extent in enumerate(extents) if extent == VALUES]
    # A sum of terms moves alike, whatever the other attributes are.
    known = route.levels if route and route.is_monotone and not route.numbers else None
    is_listed = known is not None and pd.Index(known).dropna().isin(levels.objects).all()
    is_flag = levels.arrays[0].dtype.kind == "b" and len(levels.levels) > 1
    return [] if is_listed or is_flag or _keeps_order(prepared, attribute) else [attribute]
