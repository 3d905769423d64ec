"""The units that attributions of a model may be in, and whycheck's own values in each."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit

from whycheck._arrays import Codes, Floats, Indices, digest, distinct_rows
from whycheck._parallel import ParallelConfig
from whycheck.explainers.interventional import interventional_shap
from whycheck.explainers.shapley import affords_structure, permutation_shapley
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.units import (
    LOG_ODDS,
    PROBABILITY,
    RAW_SCORE,
    has_log_odds,
    output_name,
    raw_scores,
    score_name,
)
from whycheck.games.case import Case
from whycheck.models.model import Output, Outputs
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.known import as_native, is_unaltered
from whycheck.parsing.libraries import SINGLE_ROUNDING, Function
from whycheck.parsing.predictor import Predictor
from whycheck.parsing.unwrapping import Unwrapped, unwrap
from whycheck.runs.task import rng_for
from whycheck.studies.verify.settings import VerifySettings

DRAWS = 128
"""The background rows of an estimate."""
_MOST_RESCALED = 200
"""The background rows for which exact rescaled values are worth a pass over the trees each."""
_LEAST_SLOPE, _NO_RISE = 5e-6, 1e-10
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
    factor: float = 1.0
    """What that model's numbers must be multiplied by."""
    is_uncalibrated: bool = False
    """Whether it is an output of the model inside a calibrator, and so not the model's own."""
    is_rescaled: bool = False
    """Whether its values are those of the log-odds, rescaled as `permutation_shapley` describes."""
    contributions: Callable[[Codes], Floats] | None = None
    """Gives a library's values, as rows x classes x attributes, to stand in for Shapley values."""
    _known: dict[str, TrueValues] = field(default_factory=dict, init=False)

    def true_values(
        self, rows: Indices, targets: Indices, settings: VerifySettings, draws: int | None
    ) -> TrueValues:
        """Return the values of the rows at these positions: exact if cheap, or without `draws`."""
        draws = None if draws is None or self.affords_exact(rows, targets) else draws
        key = digest(rows, targets, repr((draws, settings.seed)))
        if key not in self._known:
            case = self.given.case(self.given.rows[rows], targets, settings.seed)
            case = replace(case, parallel=ParallelConfig(settings.jobs or joblib.cpu_count()))
            with asking_the_model():
                if draws is None:
                    values, errors = self._compute(case, rows), np.zeros(case.rows.shape)
                else:
                    values, errors = self._estimate(case, draws, settings.seed)
            self._known[key] = TrueValues(self.factor * values, self.factor * errors, draws is None)
        return self._known[key]

    def affords_exact(self, rows: Indices, targets: Indices) -> bool:
        if self.contributions:
            return True
        case = self.given.case(self.given.rows[rows], targets, 0)
        if self.is_rescaled:
            return len(case.whole.rows) <= _MOST_RESCALED and affords_structure(case, "logit")
        return affords_structure(case, self.output)

    def _compute(self, case: Case, rows: Indices) -> Floats:
        if self.contributions:
            distinct, places = np.unique(rows, return_inverse=True)
            return self.contributions(self.given.rows[distinct])[places, case.targets]
        if self.is_rescaled:
            return _rescaled(case)
        return interventional_shap(case, self.output).values

    def _estimate(self, case: Case, draws: int, seed: int) -> tuple[Floats, Floats]:
        # The explainer's standard errors are wide enough to cover each single value, and would hide
        # small attributes. Two halves show the errors as they are over all rows.
        sample = partial(permutation_shapley, case, draws // 2, None, self.output)
        rng = rng_for(seed, "true values")
        first, second = (sample(rng, is_rescaled=self.is_rescaled).values / 2 for _ in range(2))
        return first + second, first - second


def _rescaled(case: Case) -> Floats:
    """Average the log-odds' values against each background row, scaled to the probability."""
    ends = case.model.predict(case.rows, "logit")[np.arange(len(case.rows)), case.targets]
    mean = np.zeros(case.rows.shape)
    for other, weight in zip(case.whole.rows, case.whole.weights, strict=True):
        pair = Case(case.queries, case.attributes, case.rows, case.targets, other[None], case.seed)
        values = interventional_shap(pair, "logit").values
        rises = values.sum(axis=1)
        # Where the two outputs are equal, shap leaves the values as they are.
        slopes, rise = np.ones(len(rises)), np.abs(rises) > _NO_RISE
        slopes[rise] = (expit(ends) - expit(ends - rises))[rise] / rises[rise]
        mean += weight * values * slopes[:, None]
    return mean


class Reference:
    """What a model says about the explained rows, to hold stored values against."""

    def __init__(self, given: ModelAndRows) -> None:
        self.real, self.predicted = given.predict(given.rows)
        self.given = replace(given, model=given.model.confirmed(given.rows, self.real))
        self.user, steps = given.user, given.user.steps
        self.library, self.raw_score = as_native(steps.estimator), _raw_score(steps)
        self.contributions = None if steps.mixing else steps.before(self.library.contributions())
        self.different_rows = len(distinct_rows(given.rows)[0])

    @cached_property
    def units(self) -> list[Unit]:
        """The model's own output first. Of two ways to one unit, the more precise is kept."""
        kept: list[Unit] = []
        with asking_the_model():
            for unit in self._all_units():
                if not any(
                    other.name == unit.name == LOG_ODDS or np.allclose(other.outputs, unit.outputs)
                    for other in kept
                ):
                    kept.append(unit)
        return kept

    @cached_property
    def raw_unit(self) -> Unit | None:
        """The model's sum before any link. Of a black box, its library may know that."""
        if self.given.model.unread and self.raw_score:
            return self._unit_of(self.raw_score)
        with asking_the_model():
            scores = raw_scores(self.given.model, self.given.rows)
        return None if scores is None else replace(self._unit(self.given, scores), output="raw")

    @cached_property
    def uncalibrated_units(self) -> list[Unit]:
        """The mean outputs of the models inside a calibrator."""
        models = list(map(unwrap, self.library.uncalibrated()))
        functions = {
            RAW_SCORE: list(map(_raw_score, models)),
            PROBABILITY: [m.before(getattr(m.estimator, "predict_proba", None)) for m in models],
        }

        def mean(parts: list[Any], frame: pd.DataFrame) -> Floats:
            inputs = self.user.steps.transform(frame)
            return np.asarray(np.mean([part(inputs) for part in parts], axis=0))

        complete = {name: parts for name, parts in functions.items() if parts and all(parts)}
        units = [self._unit_of(partial(mean, parts), name) for name, parts in complete.items()]
        return [replace(unit, is_uncalibrated=True) for unit in units if unit]

    def nudged(self, unit: Unit, rows: Indices) -> list[Floats]:
        """Return the outputs at these positions, with all quantities moved by a rounding error."""
        if not self.library.shap_crosses_splits:
            return []
        user = self.user
        frame, outputs = user.frame(self.given.rows[rows]), []
        is_numeric = np.array([each.numeric for each in user.table.attributes])[user.table.owners]
        columns = frame.columns[np.sort(user.order[is_numeric])]
        # A model may refuse such numbers, as when it takes them for categories.
        with suppress(Exception):
            numbers = frame[columns].to_numpy(np.float64, na_value=np.nan)
            single = numbers.astype(np.float32)
            below = np.nextafter(single, np.float32(-np.inf)).astype(np.float64)
            # This much is for a model that centres its numbers first.
            sizes = abs(numbers) + pd.DataFrame(abs(numbers)).median().to_numpy()
            step = 4 * SINGLE_ROUNDING * sizes
            for near in ((below + single) / 2, below, numbers - step, numbers + step):
                # No rounding moves 0, though many a model has a split just beside it.
                frame[columns] = np.where(numbers == 0, 0, near)
                outputs.append(self._in_unit(unit, frame))
        return outputs

    def _in_unit(self, unit: Unit, frame: pd.DataFrame) -> Floats:
        user = self.user
        if unit.name == self.units[0].name:
            return user.call(frame)
        if unit.name == RAW_SCORE and self.raw_score:
            return Predictor(self.raw_score, "margin", user.outputs.classes)(frame)
        return user.outputs.rescaled(user.call(frame), "logit" if unit.name == LOG_ODDS else "raw")

    def _all_units(self) -> Iterator[Unit]:
        given, outputs = self.given, self.user.outputs
        yield self._unit(given, self.real, output_name(given.user))
        # The score inside a calibrator passes for the model's own only if it is asked for.
        if not self.library.uncalibrated() and self.raw_unit:
            yield self.raw_unit
        if not has_log_odds(outputs):
            return
        log_odds = outputs.rescaled(self.real, "logit")
        logits = given.model.predict(given.rows, "logit")
        if not np.allclose(logits, log_odds, 0, 1e-3):
            yield replace(self._unit(given, logits), output="logit")
            given = replace(given, model=given.user)
        # A probability near 0 or 1 says little about its log-odds, and at last nothing.
        slopes = self.real * (1 - self.real)
        lost = 20 * SINGLE_ROUNDING / np.maximum(slopes, _LEAST_SLOPE)
        noise = np.where(slopes > _LEAST_SLOPE, noise_of(log_odds) + lost, np.inf)
        yield Unit(LOG_ODDS, given, "logit", log_odds, noise)

    def _unit(self, given: ModelAndRows, scores: Floats, name: str = "") -> Unit:
        outputs = self.user.outputs
        if outputs.kind == "score" and not outputs.score_is_probability:
            scores = np.column_stack([-scores[:, 1], scores[:, 1]])
        name = name or score_name(scores, outputs, self.real)
        return Unit(name, given, "probability", scores, noise_of(scores))

    def _unit_of(self, function: Function, name: str = "") -> Unit | None:
        margins = Outputs(self.user.outputs.classes, "margin")
        call = Predictor(function, "margin", margins.classes)
        user = replace(self.user, call=call, outputs=margins)
        given = replace(self.given, user=user, model=user)
        # A library may have the argument or the method, and yet no raw score for this model.
        with suppress(Exception):
            return self._unit(given, user.predict(given.rows), name)
        return None


def _raw_score(steps: Unwrapped) -> Function | None:
    """Return the library's raw score, unless the model's outputs may come from elsewhere."""
    estimator = steps.estimator
    return steps.before(as_native(estimator).raw_score()) if is_unaltered(estimator) else None


def factor_between(numbers: Floats, outputs: Floats, noise: Floats) -> float | None:
    """Return the positive factor that turns the numbers into the outputs, but for a constant."""
    known = np.isfinite(noise).all(axis=1)
    if not known.any():
        return None
    numbers, outputs = (part[known] - part[known].mean(axis=0) for part in (numbers, outputs))
    factor = float(np.sum(numbers * outputs) / (np.sum(numbers**2) or 1))
    fits = np.abs(factor * numbers - outputs) <= 2 * noise[known] + noise[known].mean()
    return factor if factor > 0 and fits.all() else None


def noise_of(outputs: Floats) -> Floats:
    """Return a sliver of the outputs' range, and what single precision loses over a long sum."""
    later = outputs[:, 1:]
    size = _OF_RANGE * np.ptp(later, axis=0).max() + _OF_SIZE * np.abs(later).max()
    return np.full(outputs.shape, size)
