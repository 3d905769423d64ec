"""Makes a table whose levels are what a model's trees tell apart, and not what some rows hold."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import InputError
from whycheck.models.columns import Columns
from whycheck.models.expressions import unknown
from whycheck.parsing.bisection import Bisection, Points, accepted
from whycheck.parsing.composite import Member, ParsedFormula, member_inputs
from whycheck.parsing.frames import with_levels_of
from whycheck.parsing.lineage import joint_columns
from whycheck.parsing.routes import Route, aligned, encode, follow_steps, take_for_missing
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.user_model import UserModel
from whycheck.tables.discretizer import Discretizer, Rows, with_numbers
from whycheck.tables.intervals import LARGEST, Intervals
from whycheck.tables.table import Attribute, Table, recode

_MOST_EDGES = 1_000


class Binned(NamedTuple):
    """A table recoded by its model's thresholds and known levels."""

    discretizer: Discretizer
    is_whole: Mask
    """For each attribute, whether its levels stand for every value that it could take."""
    added: list[Indices]
    """For each attribute, the levels that proofs range over even if no row has them."""
    recoded: list[Codes]
    """For each attribute, the new code of each of the levels that it had."""

    def recode_rows(self, rows: Rows) -> Rows:
        """Translate rows of the old codes, and keep the numbers that the new codes stand for."""
        recoded = Rows.of(self.discretizer.table, recode(rows.codes, self.recoded))
        for position in self.discretizer.intervals:
            numbers = rows.attributes[position].numbers()[:, 0]
            recoded.numbers[:, position] = numbers[rows.codes[:, position]]
        return recoded

    def edges(self, training: Codes) -> Rows:
        """Make rows for a check, of numbers on either side of the cuts, and of the background's."""
        rng, intervals = np.random.default_rng(0), self.discretizer.intervals
        count = min(max([2, *(3 * len(found.lows) for found in intervals.values())]), _MOST_EDGES)
        rows = Rows.of(self.discretizer.table, training[rng.integers(len(training), size=count)])
        for position, found in intervals.items():
            seen = rng.choice(found.seen, min(len(found.seen), count // 3), replace=False)
            ends: Floats = np.r_[found.lows[1:], found.highs[:-1], seen]
            rng.shuffle(ends)
            if len(ends):
                # The limits of a dtype are no numbers that a model must take.
                ends = np.where(abs(ends) < LARGEST, ends, found.examples()[found.locate(ends)])
                rows.numbers[:, position] = ends = np.resize(ends, count)
                rows.codes[:, position] = found.locate(ends)
        return rows


def discretize(user: UserModel, parsed: ParsedFormula, training: Codes) -> Binned:
    """Recode the user's table, of which `training` is the background. All members are trees."""
    trees, routes = parsed.sums, find_routes(user, parsed.members)
    assert isinstance(trees, ParsedTrees)
    bisection = Bisection(user, trees, routes)
    grids, attributes = bisection.grids, list(user.table.attributes)
    recoded = [np.arange(size, dtype=np.int32) for size in user.table.sizes]
    is_whole = np.isin(range(len(attributes)), list(grids))
    for n, route in routes.items():
        if route.is_monotone and n not in grids:
            with suppress(InputError, TypeError, ValueError):
                attributes[n], recoded[n] = _with_known_levels(attributes[n], route)
                is_whole[n] = True

    joint = joint_columns(parsed, user)
    # What a counter reads is among the other columns.
    joint |= parsed.counters(defaultdict(unknown))
    plain = [column for column in trees.thresholds if column not in joint]
    owners, intervals = _find_owners(user, trees, plain, attributes, grids), {}
    for n, ends in bisection.find_intervals(owners).items():
        intervals[n] = _as_intervals(ends, attributes[n], training[:, n])
        attributes[n], recoded[n] = _with_intervals(attributes[n], intervals[n])

    is_whole[bisection.find_too_narrow(owners)] = False
    added = [np.arange(len(attributes[n].levels) * whole) for n, whole in enumerate(is_whole)]
    for n, gapped in _with_gaps(user, routes, is_whole, attributes).items():
        attributes[n], read = gapped, {column for column in owners if owners[column] == n}
        if routes[n].is_imputed or not read <= trees.complete_columns:
            added[n] = np.arange(len(gapped.levels))
    if len(owners) == len(plain):
        # Every column that the trees read comes from other attributes, so these have no say.
        parents = unknown(*joint.values()).parents
        is_whole |= ~np.isin(range(len(attributes)), [*owners.values(), *parents])
    table = Table(tuple(attributes), recode(user.table.codes, recoded))
    is_single = trees.is_single and not user.steps.transformers
    return Binned(Discretizer(table, intervals, is_single), is_whole, added, recoded)


def find_routes(user: UserModel, members: Sequence[Member]) -> dict[int, Route]:
    """Return, by its position, the route to the members of each attribute that is one column."""
    routes = [Route() for _ in user.labels]
    given = member_inputs(members, user.estimator_inputs(user.table.codes[:1]))
    for member, inputs in zip(members, given, strict=True):
        flows = follow_steps(user.steps.transformers + member.transformers, routes)
        trees = member.parsed if isinstance(member.parsed, ParsedTrees) else None
        categories = trees.categories(inputs) if trees else {}
        for position, flow in enumerate(aligned(flows, np.shape(inputs)[1])):
            if position in categories:
                encode(flow, categories[position], routes, is_step=False)
                continue
            for source, _ in flow:
                routes[source].numbers += 1
            for number in trees.missing_numbers if trees else ():
                take_for_missing(flow, number, routes)
    is_alone = np.bincount(user.table.owners)[user.table.owners] == 1
    by_column = zip(user.table.owners[is_alone].tolist(), user.order[is_alone], strict=True)
    return {position: routes[place] for position, place in by_column}


def _with_known_levels(attribute: Attribute, route: Route) -> tuple[Attribute, Codes]:
    """Add all the levels that the model knows, and give the old levels' new codes."""
    dtype = attribute.arrays[0].dtype
    levels = [] if route.levels is None else [*route.levels, *route.missing_values]
    if route.numbers or route.levels is None:
        # Even a `category` lists only the levels that these rows happened to have.
        if dtype.kind != "b":
            raise ValueError("it may take values that nothing lists")
        levels += [False, True]
    if set(levels) <= set(attribute.objects):
        return attribute, np.arange(len(attribute.levels), dtype=np.int32)
    new = pd.DataFrame({attribute.columns[0]: pd.Series(levels, dtype=object)})
    table, [recoded] = with_levels_of(Table((attribute,), np.zeros((0, 1), np.int32)), new, {})
    if table.attributes[0].arrays[0].dtype.name != dtype.name:
        raise ValueError("the column's dtype cannot hold the model's levels")
    return table.attributes[0], recoded


def _find_owners(
    user: UserModel,
    trees: ParsedTrees,
    wanted: list[int],
    attributes: list[Attribute],
    grids: Points,
) -> dict[int, int]:
    """Map each wanted column of the trees to its attribute, if it is seen to move with one."""
    moving = tuple(
        with_numbers(attribute, np.append(grids[n], attribute.numbers()[-1]))
        if n in grids
        else attribute
        for n, attribute in enumerate(attributes)
    )
    model = user.over(Table(moving, user.table.codes[:0]))
    columns = Columns(lambda rows: trees.numbers(model.estimator_inputs(rows)), model.sizes)
    with np.errstate(all="ignore"):
        traced = columns.traced(np.array(wanted, dtype=np.int64))
        return {column: owner for column, owner, values in traced if len(np.unique(values)) > 1}


def _as_intervals(ends: tuple[Any, Any], attribute: Attribute, training: Codes) -> Intervals:
    """Join the intervals that were found with one for each of the table's other numbers."""
    (lows, highs), numbers = (end.astype(np.float64) for end in ends), attribute.numbers()[:, 0]
    is_inside = lows.searchsorted(numbers, "right") > highs.searchsorted(numbers)
    others = numbers[~is_inside & ~np.isnan(numbers)]
    lows, highs = np.sort(np.append(lows, others)), np.sort(np.append(highs, others))
    seen = numbers[np.flatnonzero(np.bincount(training))]
    return Intervals(lows, highs, ends[0].dtype, seen[~np.isnan(seen)], not attribute.numeric)


def _with_intervals(attribute: Attribute, intervals: Intervals) -> tuple[Attribute, Codes]:
    """Make an example of each interval the levels, and give the old levels' new codes."""
    numbers = attribute.numbers()[:, 0]
    recoded = np.where(np.isnan(numbers), len(intervals.lows), intervals.locate(numbers))
    levels = np.append(intervals.examples(), numbers[np.isnan(numbers)])
    return with_numbers(attribute, levels), recoded.astype(np.int32)


def _with_gaps(
    user: UserModel, routes: dict[int, Route], is_whole: Mask, attributes: list[Attribute]
) -> dict[int, Attribute]:
    """Give a missing level to the attributes that lack one, where dtype and model both take it."""
    gapped = {}
    for position in np.flatnonzero(is_whole).tolist():
        attribute, route = attributes[position], routes[position]
        [levels] = attribute.arrays
        # An encoder lists a gap among its levels, if it was fitted on any.
        is_listed = route.is_encoded and not route.is_imputed
        is_whole_number = isinstance(levels, np.ndarray) and levels.dtype.kind in "biu"
        if not (is_listed or is_whole_number or pd.isna(levels).any()):
            with_gap = attribute.levels.reindex(range(len(levels) + 1))
            gapped[position] = replace(attribute, levels=with_gap)

    def predict(group: list[int]) -> None:
        row, some = np.zeros((2, len(attributes)), np.int32), list(attributes)
        for position in group:
            some[position], row[:, position] = gapped[position], len(attributes[position].levels)
        user.over(Table(tuple(some), row)).predict(row)

    return {position: gapped[position] for position in accepted(gapped, routes, predict)}
