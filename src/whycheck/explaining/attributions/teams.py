"""Shapley values in which teams of attributes play as one, in a unit that is exact if any is."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Indices
from whycheck._errors import InputError, counted
from whycheck._progress import Report
from whycheck.explainers.base import Attributions
from whycheck.explainers.interventional import InterventionalShap, exact_solver
from whycheck.explainers.shapley import Shapley, affords_structure
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.attributions.values import Explained, explain_rows, some_background
from whycheck.explaining.prepared import PreparedModel, Request
from whycheck.explaining.units import PREDICTED, has_log_odds
from whycheck.games.case import Case
from whycheck.models.model import Output
from whycheck.shapley.tables import summarise
from whycheck.tables.table import Table

_Made = TypeVar("_Made")
_FEWEST_NEAR = 20


def team_values(
    request: Request,
    teams: Indices,
    near: float | None,
    settings: ExplainSettings,
    progress: Report | None,
) -> tuple[Explained, Indices]:
    """Explain each row toward its own class. Also return the column of each attribute's team.

    `teams` has the first of each attribute's team. `near` is the share of the background to keep.
    """
    prepared, key = request.prepared, (teams.tobytes(), near)
    output = settings.output or choose_exact_output(prepared)
    if output and affords_exact(prepared, output, len(request.frame)):
        kept = _last(prepared, key, lambda: {"rows": _near(prepared, near)})
        method = _ExactTeams(output=output, solver=partial(_solver, prepared, output, teams, kept))
        return explain_rows(request, method, PREDICTED, settings, progress), teams
    if near or len(set(teams.tolist())) < len(teams):
        regroup = partial(_regrouped, prepared, teams, near)
        prepared = _last(prepared, (*key, "regrouped"), regroup)
    # A column that is made of one team's attributes no longer stands in the way of exact values.
    settings = settings.replace(output=settings.output or choose_exact_output(prepared))
    found = explain_rows(request._replace(prepared=prepared), None, PREDICTED, settings, progress)
    return found, np.unique(teams, return_inverse=True)[1]


class _ExactTeams(Shapley):
    solver: Callable[[Case], InterventionalShap] = Field(exclude=True)

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        values, base = self.solver(case).solve(case.rows, case.targets, case.parallel)
        return Attributions(values, errors=np.zeros(values.shape), base=base, exact=True)


def _solver(
    prepared: PreparedModel, output: Output, teams: Indices, kept: dict[Any, Any], case: Case
) -> InterventionalShap:
    """Summarise the background for these teams, unless that is kept for the same model."""
    if kept.get("last", [None])[0] is not case.model:
        whole, parts, chosen = exact_solver(case, output), case.model.as_sum(output), kept["rows"]
        assert whole is not None
        assert parts is not None
        given = prepared.checked.weights
        weights = np.ones(len(chosen)) if given is None else given[chosen]
        tables = summarise(parts, case.training[chosen], weights / weights.sum(), teams)
        if not prepared.asks_model:
            tables.prepare()
        kept["last"] = case.model, replace(whole, tables=tables)
    solver: InterventionalShap = kept["last"][1]
    return solver


def _last(prepared: PreparedModel, key: object, make: Callable[[], _Made]) -> _Made:
    if (found := prepared.last_derived.get(key)) is None:
        prepared.last_derived.clear()
        found = prepared.last_derived[key] = make()
    return found


def _case(prepared: PreparedModel, output: Output) -> Case:
    return prepared.for_values.case(with_log_odds=output != "raw")


def affords_exact(prepared: PreparedModel, output: Output, rows: int) -> bool:
    """Tell whether so many rows get exact values from the model's structure."""
    case = _case(prepared, output)
    alike = np.broadcast_to(case.training[0], (rows, len(case.attributes)))
    return affords_structure(case.of_rows(alike, np.zeros(rows, np.int64)), output)


def choose_exact_output(prepared: PreparedModel) -> Output | None:
    """Return an output that is a sum, and that rises with the one which decides."""
    outputs: tuple[Output, ...] = ("logit", "probability", "raw")
    for output in outputs[not has_log_odds(prepared.checked.user.outputs) :]:
        if (case := _case(prepared, output)).model.as_sum(output):
            rows = some_background(case)
            own, real = case.model.predict(rows, output), case.model.predict(rows)
            if (((own - own.mean(axis=0)) * real).sum(axis=0) >= 0).all():
                return output
    return None


def _near(prepared: PreparedModel, share: float | None) -> Indices:
    """Return the background's rows on either side of the cut-off, as many above it as below."""
    checked = prepared.checked
    if share is None:
        return np.arange(len(checked.training))
    if len(checked.user.outputs.classes) > 2:
        raise InputError("a model of over two classes has no cut-off for `near`. Leave it out.")
    coding, half = prepared.for_values, round(share * len(checked.training) / 2)
    scores = coding.given.predict_quickly(coding.given.training)[:, 1]
    classes = coding.classes(coding.given.training)
    order, cut = np.lexsort([scores, classes]), int((classes == 0).sum())
    if cut in (0, len(order)):
        raise InputError("the background's rows all get one class, so none is `near` the cut-off.")
    if len(chosen := order[max(cut - half, 0) : cut + half]) < _FEWEST_NEAR:
        raise InputError(
            f"`near` keeps {counted(len(chosen), 'row')} of the background, and it takes "
            f"{_FEWEST_NEAR} to compare with. Give a larger share."
        )
    return chosen


def _regrouped(prepared: PreparedModel, teams: Indices, near: float | None) -> PreparedModel:
    """Return the same model over a table in which each team is one attribute."""
    checked, table, chosen = prepared.checked, prepared.checked.user.table, _near(prepared, near)
    groups: dict[str, list[str]] = {}
    for attribute, first in zip(table.attributes, teams, strict=True):
        groups.setdefault(table.names[first], []).extend(attribute.columns)
    numeric = [name for each in table.attributes if each.numeric for name in each.columns]
    table = Table.from_frame(table.to_frame(checked.training[chosen]), groups, numeric)
    user = replace(checked.user, table=table).with_encoding()
    weights = None if checked.weights is None else checked.weights[chosen]
    checked = replace(
        checked, user=user, model=user, training=table.codes, rows=table.codes[:0], weights=weights
    )
    return PreparedModel.of(checked, asks_model=prepared.asks_model)
