"""Carries trees' thresholds back to the user's own units, by bisection through the model's steps.

That finds every one of them only where the steps keep numbers in order, which `routes` establishes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from whycheck._arrays import Floats, Indices, batches
from whycheck.models.model import CELLS_PER_CALL
from whycheck.parsing.routes import Route
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.user_model import UserModel
from whycheck.tables.discretizer import with_numbers
from whycheck.tables.intervals import LARGEST, LARGEST_WHOLE, is_narrow, number_dtype, number_limits
from whycheck.tables.table import Attribute, Table

_POINTS_PER_ROUND = 2_048
Points = dict[int, Any]
"""Some numbers for each of some attributes, in its own dtype."""


@dataclass(frozen=True, eq=False)
class Bisection:
    """Finds the numbers at which some trees start to treat an attribute otherwise."""

    user: UserModel
    trees: ParsedTrees
    routes: dict[int, Route]

    @cached_property
    def grids(self) -> Points:
        """The `_first_grid` of each attribute that has one, and whose steps take its ends."""
        attributes = self.user.table.attributes
        grids = {n: _first_grid(attributes[n], route) for n, route in self.routes.items()}
        grids = self._without_refused({n: grid for n, grid in grids.items() if grid is not None})
        if not any(route.steps for route in self.routes.values()):
            return grids
        taken = accepted(grids, self.routes, lambda some: self._at({n: grids[n] for n in some}))
        return {n: grids[n] for n in taken}

    def find_intervals(self, owners: dict[int, int]) -> dict[int, tuple[Any, Any]]:
        """Return each attribute's intervals, as their lowest numbers and their highest.

        `owners` gives each column of the trees its attribute. A number's keys say in which piece it
        lies, and on which side of each threshold. Within a piece every key is monotone, so two
        numbers with the same keys share them with all between.
        """
        grids, routes = self.grids, self.routes
        columns: dict[int, list[int]] = {position: [] for position in grids}
        for column, owner in owners.items():
            columns.get(owner, []).append(column)
        cuts = {n: [self.trees.thresholds[column] for column in columns[n]] for n in grids}
        wanted = {n: self._taken(n, _with_guesses(grid, cuts[n])) for n, grid in grids.items()}
        ranks = dict.fromkeys(grids, np.zeros(0, np.int64))
        keys: dict[int, list[Floats]] = {n: [] for n in grids}
        intervals = {}
        while wanted:
            points = {n: _from_ranks(new, grids[n].dtype) for n, new in wanted.items()}
            found = self._at(points, [column for n in wanted for column in columns[n]])
            for n, new in points.items():
                numbers = [found[column][:, : len(new)] for column in columns[n]]
                new_keys = _keys_of(_pieces(new, routes[n]), numbers, cuts[n])
                ranks[n], first = np.unique(np.append(ranks[n], wanted.pop(n)), return_index=True)
                keys[n] = [np.vstack([*keys[n], new_keys])[first]]
                ends = np.flatnonzero(np.diff(keys[n][0], axis=0).any(axis=1))
                lows, highs = ranks[n][np.append(0, ends + 1)], ranks[n][np.append(ends, -1)]
                intervals[n] = _from_ranks(lows, new.dtype), _from_ranks(highs, new.dtype)
                if len(between := self._taken(n, _between(highs[:-1], lows[1:]))):
                    wanted[n] = between
        return intervals

    def find_too_narrow(self, owners: dict[int, int]) -> list[int]:
        """List the attributes whose integer dtype ends before the model's thresholds do."""
        # Not nullable ones: XGBoost parts gaps from all numbers by a threshold beyond them.
        dtypes = {n: self.user.table.attributes[n].arrays[0].dtype for n in self.grids}
        narrow = {
            n: g for n, g in self.grids.items() if g.dtype is dtypes[n] and is_narrow(g.dtype)
        }
        found = []
        for n, grid in narrow.items():
            (least, most), route = number_limits(grid.dtype), self.routes[n]
            found += [n for x in route.apart if x not in route.edges and not least <= x <= most]
        columns = [column for column, owner in owners.items() if owner in narrow]
        for column, (values, _) in self._at(narrow, columns).items() if columns else ():
            # Some libraries part gaps from all numbers by a threshold near infinity.
            cuts = self.trees.thresholds[column][abs(self.trees.thresholds[column]) < LARGEST]
            if ((cuts < np.nanmin(values)) | (cuts >= np.nanmax(values))).any():
                found.append(owners[column])
        return found

    def _without_refused(self, grids: Points) -> Points:
        """Drop each piece that lies below a step's bound and that the model refuses."""
        alike: defaultdict[object, list[int]] = defaultdict(list)
        for n in (n for n in grids if self.routes[n].edges):
            alike[grids[n].dtype, self.routes[n].bound, *self.routes[n].apart].append(n)
        for group in alike.values():
            grid, route = grids[group[0]], self.routes[group[0]]
            (bound, is_closed), pieces = route.bound, _pieces(grid, route)
            for piece in np.unique(pieces[grid < bound if is_closed else grid <= bound]):
                predict = partial(self._predict_at, grid[pieces == piece][[-1, -1]])
                for n in set(group) - set(accepted(group, self.routes, predict)):
                    grids[n] = grids[n][_pieces(grids[n], route) != piece]
        return grids

    def _predict_at(self, numbers: Any, attributes: list[int]) -> None:
        model = self._over(dict.fromkeys(attributes, numbers))
        model.predict(model.table.codes)

    def _taken(self, attribute: int, ranks: Indices) -> Indices:
        """Keep the ranks that lie in a piece which the model takes."""
        grid, route = self.grids[attribute], self.routes[attribute]
        return ranks[np.isin(_pieces(_from_ranks(ranks, grid.dtype), route), _pieces(grid, route))]

    def _over(self, points: Points) -> UserModel:
        """Return the model over a table whose rows take these attributes through their points."""
        attributes = list(self.user.table.attributes)
        rows = np.tile(self.user.table.codes[0], (max(map(len, points.values())), 1))
        for position, numbers in points.items():
            attributes[position] = with_numbers(attributes[position], numbers.astype(np.float64))
            rows[:, position] = np.arange(len(rows)) % len(numbers)
        return self.user.over(Table(tuple(attributes), rows))

    def _at(self, points: Points, columns: Sequence[int] = ()) -> dict[int, Floats]:
        """Return these columns of the trees at the points: their values, and then their `signs`."""
        model, trees, found = self._over(points), self.trees, []
        rows = model.table.codes
        for batch in batches(len(rows), max(trees.thresholds, default=0) + 1, CELLS_PER_CALL):
            with np.errstate(all="ignore"):
                inputs = model.estimator_inputs(rows[batch])
                both = trees.numbers(inputs), trees.signs(inputs)
                found.append([each[:, list(columns)].T for each in both])
        return dict(zip(columns, np.concatenate(found, axis=2).swapaxes(0, 1), strict=True))


def accepted(
    positions: Iterable[int], routes: dict[int, Route], attempt: Callable[[list[int]], object]
) -> list[int]:
    """Keep the attributes for which the attempt raises nothing, in as few attempts as can be."""

    def passes(some: list[int]) -> bool:
        with suppress(Exception):
            attempt(some)
            return True
        return False

    if not (positions := sorted(positions)) or passes(positions):
        return positions
    groups: dict[tuple[int, ...], list[int]] = {}
    for position in positions:
        groups.setdefault(tuple(routes[position].steps), []).append(position)
    taken = []
    for group in groups.values():
        if len(groups) > 1 and passes(group):
            taken += group
        elif group[1:] and routes[group[0]].is_imputed:
            # An indicator takes a gap only in the columns that had one. Other steps take all alike.
            taken += [position for position in group if passes([position])]
    return sorted(taken)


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
    apart.sort()
    return np.asarray(apart.searchsorted(points) + apart.searchsorted(points, "right"))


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
