"""Follows each column of a table through a Pipeline's steps, to learn what they do to it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import NotSupported
from whycheck.models.expressions import Expression
from whycheck.parsing.known import look_up, role_of
from whycheck.parsing.libraries import UNBOUNDED, Bound
from whycheck.parsing.stand_in import trace
from whycheck.parsing.unwrapping import branches


@dataclass
class Route:
    """What is known of all that happens to one column on its way to the estimator."""

    steps: list[int] = field(default_factory=list)
    """The ids of the steps that it goes through."""
    is_monotone: bool = True
    """Whether every number that is made of it keeps its order, apart from `missing_values`."""
    bound: Bound = UNBOUNDED
    """From where all the steps are defined."""
    edges: list[float] = field(default_factory=list)
    """Each step's own bound. Below it the step gives NaN, which the estimator may well take."""
    missing_values: list[Any] = field(default_factory=list)
    """The values that some step takes for missing."""
    is_imputed: bool = False
    may_be_sparse: bool = False
    """Whether the steps so far may have put it in a sparse matrix."""
    levels: list[Any] | None = None
    """Those that are known to the encoders that get it, if any do."""
    is_encoded: bool = False
    """Whether one of those encoders is a step, and not the estimator itself."""
    numbers: int = 0
    """How many of the estimator's inputs may be made of it, other than by those encoders."""

    @property
    def apart(self) -> list[float]:
        """The numbers at which some step stops keeping the order."""
        missing = (value for value in self.missing_values if not isinstance(value, str))
        return [*map(float, missing), *self.edges]


class Flow(NamedTuple):
    """A column of the table that some column between two steps may be made of."""

    source: int
    is_raw: bool
    """Whether it is known to be that very column, with at most its gaps filled."""


Flows = list[frozenset[Flow]]
"""For each column between two steps. If there are too few or too many, any may be any."""


def follow_steps(steps: tuple[Any, ...], routes: list[Route]) -> Flows:
    """Add these steps to each column's route, and return what comes out of the last."""
    flows = [frozenset([Flow(source, True)]) for source in range(len(routes))]
    for step in steps:
        flows = _through(step, flows, routes)
    return flows


def aligned(flows: Flows, width: int) -> Flows:
    """Return the flows of so many columns."""
    return flows if len(flows) == width else _altered([frozenset().union(*flows)]) * width


def encode(
    flows: frozenset[Flow], levels: Any, routes: list[Route], *, is_step: bool = True
) -> None:
    """Note that a column is looked up among these levels, which are None if they are not known."""
    for source, is_raw in flows:
        route = routes[source]
        if is_raw and levels is not None:
            route.levels = [*(route.levels or ()), *levels]
            route.is_encoded |= is_step
        else:
            route.is_monotone = False


def take_for_missing(flows: frozenset[Flow], value: Any, routes: list[Route]) -> None:
    """Note that one value of a column is set apart from its neighbours."""
    for source, is_raw in flows:
        routes[source].missing_values.append(value)
        routes[source].is_monotone &= is_raw


def _through(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else flows
    role, flows = role_of(step), aligned(flows, getattr(step, "n_features_in_", len(flows)))
    if role in ("pipeline", "frozen"):
        for inner, _ in branches(step):
            flows = _through(inner, flows, routes)
        return flows
    if role == "union":
        made = [flow for inner, _ in branches(step) for flow in _through(inner, flows, routes)]
        return _altered([frozenset().union(*_stacked(made, routes, is_sparse=True))])
    if role == "column transformer":
        return _through_branches(step, flows, routes)
    if role == "by name":
        return _through_named(step, flows, routes)
    if role in ("cleaning", "rounding"):
        return flows if role == "cleaning" else _altered(flows)
    for source, _ in frozenset().union(*flows):
        routes[source].steps.append(id(step))
    if fitted_levels := look_up(step).levels:
        levels, names = fitted_levels(step), list(step.feature_names_in_)
        for name in step.cols:
            encode(flows[names.index(name)], levels.get(name), routes)
        passed = {n: flow for n, flow in zip(names, flows, strict=True) if n not in step.cols}
        return [passed.get(name, frozenset()) for name in step.feature_names_out_]
    if role == "columnwise" and hasattr(step, "categories_"):
        for flow, known in zip(flows, step.categories_, strict=True):
            encode(flow, known, routes)
        return []
    if role == "columnwise" and hasattr(step, "get_support"):
        return [flows[position] for position in step.get_support(indices=True)]
    if role == "columnwise" and hasattr(step, "missing_values"):
        return _through_imputer(step, flows, routes)
    if role == "function transformer" and step.func is None:
        return flows
    if role == "function transformer" and len(flows) > 1 and not look_up(step).is_columnwise(step):
        with suppress(NotSupported):
            return _through_traced(step, flows, routes)
    return _through_function(step, flows, routes)


def _through_traced(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    """Keep the flows of the columns that a user's function hands on untouched."""
    untouched = {Expression(frozenset([n])): flow for n, flow in enumerate(flows)}
    is_frame = hasattr(step, "feature_names_in_") and not step.validate
    cells = np.zeros((0, len(flows)))
    example = pd.DataFrame(cells, columns=step.feature_names_in_) if is_frame else cells
    made = trace(step, example, given := list(untouched))
    for column in {*made, *given} - untouched.keys():
        sources = frozenset().union(*(flows[n] for n in column.parents))
        [untouched[column]] = _through_function(step, [sources], routes)
    return [untouched[column] for column in made]


def _through_branches(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    made: Flows = []
    for name, inner, _ in step.transformers_:
        # Only this private attribute has every kind of choice of columns as positions.
        if chosen := [flows[position] for position in step._transformer_to_input_indices[name]]:
            columns = step.output_indices_[name]
            made += aligned(_through(inner, chosen, routes), columns.stop - columns.start)
    made = _stacked(made, routes, is_sparse=step.sparse_output_)
    return _altered(made) if step.transformer_weights else made


def _stacked(flows: Flows, routes: list[Route], *, is_sparse: bool) -> Flows:
    for source, _ in frozenset().union(*flows):
        routes[source].may_be_sparse |= is_sparse
    return flows


def _through_named(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    given = dict(zip(step.feature_names_in_, flows, strict=True))
    passed = dict(given)
    for (inner, columns), names in zip(branches(step), look_up(step).names_made(step), strict=True):
        made = _through(inner, [given[name] for name in columns], routes)
        passed.update(zip(names, aligned(made, len(names)), strict=True))
    return [passed[name] for name in step.get_feature_names_out()]


def _through_imputer(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    for flow in flows:
        for source, _ in flow:
            routes[source].is_imputed = True
        if not pd.isna(step.missing_values):
            take_for_missing(flow, step.missing_values, routes)
    if not hasattr(step, "statistics_"):
        return []
    # It drops a column that had only gaps. A flag for gaps is the same for every other value.
    is_kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    flags = len(step.indicator_.features_) if step.add_indicator else 0
    return [flows[position] for position in np.flatnonzero(is_kept)] + [frozenset()] * flags


def _through_function(step: Any, flows: Flows, routes: list[Route]) -> Flows:
    bound, sources = look_up(step).rises_from(step), frozenset[Flow]().union(*flows)
    for source, is_raw in sources:
        route = routes[source]
        # Once a column has been rescaled, where its bound lies is no longer known.
        route.is_monotone &= bound is not None and (is_raw or bound == UNBOUNDED)
        route.is_monotone &= not route.may_be_sparse or look_up(step).keeps_order_if_sparse(step)
        route.edges += [bound[0]] if bound and bound != UNBOUNDED else []
        route.bound = max(route.bound, bound or UNBOUNDED, key=lambda end: (end[0], not end[1]))
    return _altered(flows if bound else [sources])


def _altered(flows: Flows) -> Flows:
    return [frozenset(Flow(source, False) for source, _ in flow) for flow in flows]
