"""Makes a table whose levels are what a model's trees tell apart, and not what some rows hold.

A threshold is carried back to the user's own units by bisection through the model's own steps.
That finds every one of them only if the steps keep numbers in order, which `routes` establishes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, batches
from whycheck._errors import InputError
from whycheck.models.columns import Columns
from whycheck.models.expressions import unknown
from whycheck.models.model import CELLS_PER_CALL
from whycheck.parsing.composite import Member, ParsedFormula, member_inputs
from whycheck.parsing.frames import with_levels_of
from whycheck.parsing.lineage import joint_columns
from whycheck.parsing.routes import Route, aligned, encode, follow_steps, take_for_missing
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.user_model import UserModel
from whycheck.tables.discretizer import Discretizer, Rows, with_numbers
from whycheck.tables.intervals import LARGEST, LARGEST_WHOLE, Intervals, number_dtype, number_limits
from whycheck.tables.table import Attribute, Table, recode

_POINTS_PER_ROUND, _MOST_EDGES = 2_048, 1_000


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
    grids, attributes = _first_grids(user, trees, routes), list(user.table.attributes)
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
    for n, ends in _bisect(user, trees, grids, owners, routes).items():
        intervals[n] = _as_intervals(ends, attributes[n], training[:, n])
        attributes[n], recoded[n] = _with_intervals(attributes[n], intervals[n])

    is_whole[_too_narrow(user, trees, grids, owners, routes)] = False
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


def _first_grids(user: UserModel, trees: ParsedTrees, routes: dict[int, Route]) -> dict[int, Any]:
    """Return the `_first_grid` of each attribute that has one, and whose steps take its ends."""
    grids = {n: _first_grid(user.table.attributes[n], route) for n, route in routes.items()}
    grids = _without_refused(user, {n: g for n, g in grids.items() if g is not None}, routes)
    taken = list(grids)
    if any(route.steps for route in routes.values()):
        taken = _accepted(
            taken, routes, lambda some: _numbers_at(user, trees, {n: grids[n] for n in some})
        )
    return {n: grids[n] for n in taken}


def _first_grid(attribute: Attribute, route: Route) -> Any:
    """List numbers between each two of which the route is monotone, or None if it is not that."""
    dtype = number_dtype(attribute.arrays[0].dtype)
    if dtype is None or not route.is_monotone or route.levels is not None:
        return None
    numbers, (least, most) = attribute.numbers()[:, 0], number_limits(dtype)
    if dtype.kind != "f" and np.nanmax(abs(numbers), initial=0) > LARGEST_WHOLE:
        return None
    apart = np.array([0, *route.apart])
    apart = _ranks(apart[(least <= apart) & (apart <= most)].astype(dtype))
    inside = numbers[(least <= numbers) & (numbers <= most)]
    ends = _ranks(np.array([least, most, *inside[:1], *inside[-1:]], dtype))
    return _from_ranks(np.unique(np.r_[ends, apart - 1, apart, apart + 1].clip(*ends[:2])), dtype)


def _pieces(points: Any, route: Route) -> Indices:
    """Number the pieces that points lie in: each number set apart, and the stretches between."""
    with np.errstate(over="ignore"):
        apart = np.array(route.apart).astype(points.dtype if points.dtype.kind == "f" else float)
    return np.asarray(
        (points[:, None] > apart).sum(axis=1) + (points[:, None] >= apart).sum(axis=1)
    )


def _without_refused(
    user: UserModel, grids: dict[int, Any], routes: dict[int, Route]
) -> dict[int, Any]:
    """Drop from the grids each piece that lies below a step's bound and that the model refuses."""
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for n in (n for n in grids if routes[n].edges):
        alike[grids[n].dtype, *routes[n].steps].append(n)
    for group in alike.values():
        grid, route = grids[group[0]], routes[group[0]]
        (bound, is_closed), pieces, refused = route.bound, _pieces(grid, route), []
        for piece in np.unique(pieces[grid < bound if is_closed else grid <= bound]):
            model = _over_points(user, dict.fromkeys(group, grid[pieces == piece][[-1, -1]]))
            try:
                model.predict(model.table.codes)
            except Exception:
                refused.append(piece)
        grids = grids | {n: grids[n][~np.isin(_pieces(grids[n], route), refused)] for n in group}
    return grids


def _too_narrow(
    user: UserModel,
    trees: ParsedTrees,
    grids: dict[int, Any],
    owners: dict[int, int],
    routes: dict[int, Route],
) -> list[int]:
    """List the attributes whose integer dtype ends before the model's thresholds do."""
    narrow = {n: g for n, g in grids.items() if g.dtype.kind != "f" and g.dtype != np.int64}
    found = []
    for n, grid in narrow.items():
        (least, most), route = number_limits(grid.dtype), routes[n]
        found += [n for x in route.apart if x not in route.edges and not least <= x <= most]
    columns = [column for column, owner in owners.items() if owner in narrow]
    for column, (values, _) in _numbers_at(user, trees, narrow, columns).items() if columns else ():
        # Some libraries part gaps from all numbers by a threshold near infinity.
        cuts = trees.thresholds[column][abs(trees.thresholds[column]) < LARGEST]
        if ((cuts < np.nanmin(values)) | (cuts >= np.nanmax(values))).any():
            found.append(owners[column])
    return found


def _ranks(numbers: Any) -> Indices:
    """Number a dtype's numbers in order, so that neighbours differ by 1."""
    if numbers.dtype.kind != "f":
        return np.asarray(numbers, np.int64)
    sizes: Indices = abs(numbers).view(f"i{numbers.itemsize}").astype(np.int64)
    return np.where(numbers < 0, -sizes, sizes)


def _from_ranks(ranks: Indices, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "f":
        return ranks.astype(dtype)
    sizes = abs(ranks).astype(f"i{dtype.itemsize}").view(dtype)
    return np.where(ranks < 0, -sizes, sizes)


def _over_points(user: UserModel, points: dict[int, Any]) -> UserModel:
    """Return the model over a table whose rows take these attributes through their points."""
    attributes = list(user.table.attributes)
    rows = np.tile(user.table.codes[0], (max(map(len, points.values())), 1))
    for position, numbers in points.items():
        attributes[position] = with_numbers(attributes[position], numbers.astype(np.float64))
        rows[:, position] = np.arange(len(rows)) % len(numbers)
    return user.over(Table(tuple(attributes), rows))


def _numbers_at(
    user: UserModel, trees: ParsedTrees, points: dict[int, Any], columns: Sequence[int] = ()
) -> dict[int, Floats]:
    """Return these columns of the trees, where these attributes go through their points together.

    Each column's values are followed by its `signs`.
    """
    model, found = _over_points(user, points), []
    rows = model.table.codes
    for batch in batches(len(rows), max(trees.thresholds, default=0) + 1, CELLS_PER_CALL):
        with np.errstate(all="ignore"):
            inputs = model.estimator_inputs(rows[batch])
            both = trees.numbers(inputs), trees.signs(inputs)
            found.append([each[:, list(columns)].T for each in both])
    return dict(zip(columns, np.concatenate(found, axis=2).swapaxes(0, 1), strict=True))


def _accepted(
    positions: Iterable[int], routes: dict[int, Route], attempt: Callable[[list[int]], object]
) -> list[int]:
    """Keep the attributes for which the attempt raises nothing. Those of one route go together."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for position in positions:
        groups.setdefault(tuple(routes[position].steps), []).append(position)
    accepted = []
    for group in groups.values():
        with suppress(Exception):
            attempt(group)
            accepted += group
    return sorted(accepted)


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
    grids: dict[int, Any],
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


def _bisect(
    user: UserModel,
    trees: ParsedTrees,
    grids: dict[int, Any],
    owners: dict[int, int],
    routes: dict[int, Route],
) -> dict[int, tuple[Any, Any]]:
    """Return each attribute's intervals, as their lowest numbers and their highest.

    A number's keys say on which side it lies of each threshold, and of each value that is set
    apart. Every key is monotone, so two numbers with the same keys share them with all between.
    """
    columns: dict[int, list[int]] = {position: [] for position in grids}
    for column, owner in owners.items():
        columns.get(owner, []).append(column)
    cuts = {n: [trees.thresholds[column] for column in columns[n]] for n in grids}

    def taken(n: int, ranks: Indices) -> Indices:
        pieces = _pieces(_from_ranks(ranks, grids[n].dtype), routes[n])
        return ranks[np.isin(pieces, _pieces(grids[n], routes[n]))]

    wanted = {n: taken(n, _with_guesses(grid, cuts[n])) for n, grid in grids.items()}
    ranks = dict.fromkeys(grids, np.zeros(0, np.int64))
    keys: dict[int, list[Floats]] = {n: [] for n in grids}
    intervals = {}
    while wanted:
        points = {n: _from_ranks(new, grids[n].dtype) for n, new in wanted.items()}
        found = _numbers_at(user, trees, points, [each for n in wanted for each in columns[n]])
        for n, new in points.items():
            numbers = [found[column][:, : len(new)] for column in columns[n]]
            new_keys = _keys_of(_pieces(new, routes[n]), numbers, cuts[n])
            ranks[n], first = np.unique(np.append(ranks[n], wanted.pop(n)), return_index=True)
            keys[n] = [np.vstack([*keys[n], new_keys])[first]]
            ends = np.flatnonzero(np.diff(keys[n][0], axis=0).any(axis=1))
            lows, highs = ranks[n][np.append(0, ends + 1)], ranks[n][np.append(ends, -1)]
            intervals[n] = _from_ranks(lows, new.dtype), _from_ranks(highs, new.dtype)
            if len(between := taken(n, _between(highs[:-1], lows[1:]))):
                wanted[n] = between
    return intervals


def _keys_of(pieces: Indices, columns: list[Floats], cuts: list[Floats]) -> Floats:
    """Return points x keys, given each column's values and signs at them, and its thresholds."""
    keys: list[Any] = [pieces]
    for (values, signs), thresholds in zip(columns, cuts, strict=True):
        keys += [np.where(np.isnan(values), -1, np.searchsorted(thresholds, values)), signs]
    return np.transpose(keys)


def _with_guesses(grid: Any, thresholds: list[Floats]) -> Indices:
    """Add to a grid the places where the cuts lie if no step moves them, as ranks."""
    places = np.concatenate([[], *thresholds])
    places = places[(grid[0] <= places) & (places <= grid[-1])]
    # A library that rounds to single precision cuts halfway between two such numbers.
    single = _ranks(places.astype(np.float32))
    near = [_from_ranks(single + step, np.dtype("f4")).astype(np.float64) for step in (-1, 0, 1)]
    guesses = np.r_[places, (near[0] + near[1]) / 2, (near[1] + near[2]) / 2]
    ranks, ends = _ranks(guesses.clip(grid[0], grid[-1]).astype(grid.dtype)), _ranks(grid)
    return np.unique(np.r_[ends, ranks - 1, ranks, ranks + 1].clip(ends[0], ends[-1]))


def _between(lows: Indices, highs: Indices) -> Indices:
    """Spread ranks evenly between each low and its high."""
    lows, highs = lows[highs - lows > 1, None], highs[highs - lows > 1, None]
    parts = max(_POINTS_PER_ROUND // max(len(lows), 1), 4)
    ranks = lows + np.maximum((highs - lows) // parts, 1) * np.arange(1, parts)
    return np.asarray(ranks[ranks < highs])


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

    return {position: gapped[position] for position in _accepted(gapped, routes, predict)}
