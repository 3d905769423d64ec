"""The units that attributions of a model may be in, and whycheck's own values in each."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, digest
from whycheck.explainers.from_structure import from_structure
from whycheck.explainers.shapley import affords_structure, along_orders
from whycheck.games.case import Case
from whycheck.games.pace import Pace
from whycheck.models.known import why_unknown
from whycheck.models.model import Output, Outputs
from whycheck.models.sums import SINGLE_ROUNDING, SumModel
from whycheck.models.unwrapping import quietly, unwrap
from whycheck.models.user.build import asking_the_model
from whycheck.models.user.predictor import Predictor
from whycheck.runs.task import rng_for
from whycheck.studies.user_model import ModelAndRows, are_log_odds, output_name

LOG_ODDS, RAW_SCORE = "log-odds", "raw score"
_RAW_SCORE_ARGUMENTS: dict[str, dict[str, Any]] = {
    "catboost": {"prediction_type": "RawFormulaVal"},
    "lightgbm": {"raw_score": True},
    "xgboost": {"output_margin": True},
}
_LEAST_SLOPE = 5e-6
_OF_RANGE, _OF_SIZE = 1e-4, 2e-6


class TrueValues(NamedTuple):
    values: Floats
    errors: Floats
    """Numbers as large, on average, as the errors of `values`."""
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Unit:
    """One scale of a model's output."""

    name: str
    given: ModelAndRows
    """A model that gives this unit when it is asked for `output`."""
    output: Output
    outputs: Floats
    """Rows x classes."""
    noise: Floats
    """How far the arithmetic of the model or its explainer may have moved each output."""
    is_rescaled: bool = False
    """Whether its values are those of the log-odds, rescaled as `along_orders` describes."""
    _found: dict[str, TrueValues] = field(default_factory=dict)

    def shapley(
        self, rows: Indices, targets: Indices, draws: int, seed: int, jobs: int
    ) -> TrueValues:
        """Shapley values of the rows at these positions: exact if that is cheap, else estimates."""
        key = digest(rows, targets, f"{draws} {seed}")
        if key not in self._found:
            case = replace(self.given.case(self.given.rows[rows], targets, seed), pace=Pace(jobs))
            with asking_the_model():
                self._found[key] = self._of_case(case, draws, rng_for(seed, "true values"))
        return self._found[key]

    def weighted(self, weights: Floats) -> "Unit":
        """The same, with a weight for each row of the background."""
        return replace(self, given=replace(self.given, weights=weights), _found={})

    def rescaled(self) -> "Unit":
        return replace(self, is_rescaled=True, _found={})

    def _of_case(self, case: Case, draws: int, rng: np.random.Generator) -> TrueValues:
        if affords_structure(case, self.output) and not self.is_rescaled:
            values = from_structure(case, self.output).values
            return TrueValues(values, np.zeros_like(values), is_exact=True)
        # The explainer's standard errors are wide enough to cover each single value, and would hide
        # small attributes. Two halves show the errors as they are over all rows.
        first, second = (
            along_orders(case, draws // 2, None, self.output, rng, is_rescaled=self.is_rescaled)
            for _ in range(2)
        )
        halves = first.values / 2, second.values / 2
        return TrueValues(np.add(*halves), np.subtract(*halves), is_exact=False)


class Reference:
    """What a model says about the explained rows, to hold stored values against."""

    def __init__(self, given: ModelAndRows) -> None:
        self.real, self.predicted = given.predict(given.rows)
        self.given = replace(given, model=given.model.confirmed(given.rows, self.real))

    @cached_property
    def units(self) -> list[Unit]:
        """The model's own output first. Of two ways to one unit, the more precise is kept."""
        kept: list[Unit] = []
        with asking_the_model():
            for unit in self._all_units():
                is_repeated = any(
                    each.name == unit.name == LOG_ODDS or np.allclose(each.outputs, unit.outputs)
                    for each in kept
                )
                if not is_repeated:
                    kept.append(unit)
        return kept

    @cached_property
    def balancing_weights(self) -> Floats | None:
        """For each background row, so that the predicted classes weigh alike, if there are several.

        The labels are not known, but a model with class weights seldom misses a rare class.
        """
        if not self.given.user.outputs.has_classes:
            return None
        _, classes = self.given.predict(self.given.training)
        return np.asarray(1 / np.bincount(classes)[classes]) if np.ptp(classes) else None

    def nudged(self, unit: Unit, rows: Indices) -> list[Floats]:
        """The outputs at these positions, with all quantities moved by a rounding error.

        There are none for XGBoost, whose thresholds are values of the table, so that most rows lie
        on one; nor for a model of the user's own.
        """
        user = self.given.user
        if _library(user.steps.estimator) not in ("sklearn", "lightgbm", "catboost"):
            return []
        frame, found = user.frame(self.given.rows[rows]), []
        is_numeric = np.array([each.numeric for each in user.table.attributes])[user.table.owners]
        columns = frame.columns[np.sort(user.order[is_numeric])]
        # A model may refuse such numbers, as when it takes them for categories.
        with suppress(Exception):
            numbers = frame[columns].to_numpy(np.float64, na_value=np.nan)
            single = numbers.astype(np.float32)
            below = np.nextafter(single, np.float32(-np.inf)).astype(np.float64)
            # This much is for a model that centres its numbers first.
            step = (
                4
                * SINGLE_ROUNDING
                * (abs(numbers) + pd.DataFrame(abs(numbers)).median().to_numpy())
            )
            for near in ((below + single) / 2, below, numbers - step, numbers + step):
                # No rounding moves 0, though many a model has a split just beside it.
                frame[columns] = np.where(numbers == 0, 0, near)
                found.append(self._in_unit(unit, frame))
        return found

    def _in_unit(self, unit: Unit, frame: pd.DataFrame) -> Floats:
        user = self.given.user
        if unit.name == self.units[0].name:
            return user.call(frame)
        if unit.name == RAW_SCORE and (function := _raw_score_function(user.source)):
            return Predictor(function, "margin", user.outputs.classes)(frame)
        return user.outputs.rescaled(user.call(frame), "logit")

    def _all_units(self) -> Iterator[Unit]:
        given, outputs = self.given, self.given.user.outputs
        own = self.real
        if outputs.kind == "score" and not outputs.score_is_probability:
            own = np.column_stack([-own[:, 1], own[:, 1]])
        yield Unit(output_name(given.user), given, "probability", own, _noise(own))
        if raw := self._with_raw_scores():
            scores = raw.model.predict(given.rows)
            yield Unit(self._called(scores), raw, "probability", scores, _noise(scores))
        if outputs.unit("logit") != "logit":
            return
        log_odds = outputs.rescaled(self.real, "logit")
        logits = given.model.predict(given.rows, "logit")
        if not np.allclose(logits, log_odds, 0, 1e-3):
            yield Unit(self._called(logits), given, "logit", logits, _noise(logits))
            given = replace(given, model=given.user)
        # A probability near 0 or 1 says little about its log-odds, and at last nothing.
        slopes = self.real * (1 - self.real)
        lost = 20 * SINGLE_ROUNDING / np.maximum(slopes, _LEAST_SLOPE)
        noise = np.where(slopes > _LEAST_SLOPE, _noise(log_odds) + lost, np.inf)
        yield Unit(LOG_ODDS, given, "logit", log_odds, noise)

    def _called(self, scores: Floats) -> str:
        outputs = self.given.user.outputs
        if outputs.unit("logit") != "logit":
            return RAW_SCORE
        return LOG_ODDS if are_log_odds(scores, outputs, self.real) else RAW_SCORE

    def _with_raw_scores(self) -> ModelAndRows | None:
        """The model before its link, such as the sum of a booster's leaves, if it has one."""
        given, user = self.given, self.given.user
        margins = Outputs(user.outputs.classes, "margin")
        if isinstance(model := given.model, SumModel):
            return replace(given, model=raw) if (raw := model.before_link) else None
        if given.model.network or (function := _raw_score_function(user.source)) is None:
            return None
        user = replace(user, call=Predictor(function, "margin", margins.classes), outputs=margins)
        # A library may have the argument or the method, and yet no raw score for this model.
        with suppress(Exception):
            user.predict(given.rows[:2])
            return replace(given, user=user, model=user)
        return None


def _library(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def _raw_score_function(source: Any) -> Callable[[Any], Any] | None:
    """A library's own way to the raw score, for a model whose structure was not read."""
    steps, estimator = unwrap(source).transformers, unwrap(source).estimator
    if "subclass" in why_unknown(estimator):
        return None
    arguments = _RAW_SCORE_ARGUMENTS.get(_library(estimator))
    if arguments is None and not hasattr(estimator, "decision_function"):
        return None

    def scores(frame: Any) -> Any:
        for step in steps:
            frame = quietly(step.transform, frame)
        if arguments is None:
            return estimator.decision_function(frame)
        return estimator.predict(frame, **arguments)

    return scores


def _noise(outputs: Floats) -> Floats:
    """A sliver of the outputs' range, and what single precision loses over a long sum."""
    later = outputs[:, 1:]
    size = _OF_RANGE * np.ptp(later, axis=0).max() + _OF_SIZE * np.abs(later).max()
    return np.full(outputs.shape, size)
