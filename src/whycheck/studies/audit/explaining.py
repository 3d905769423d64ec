"""Runs an explainer for an audit: batch by batch, and toward each row's own class.

Somebody else's explainer need not say what it measures, so that is worked out from its values.

The unit matters because Shapley values of a probability and of its log-odds differ by more than a
factor.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck._errors import shortened
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod, Attributions, apply_explainer, output_of
from whycheck.explainers.shapley import Shapley
from whycheck.explaining.units import are_mirrored, has_log_odds, raw_scores
from whycheck.games.case import Case
from whycheck.metrics.behaviour import cosine
from whycheck.metrics.ranking import require_finite
from whycheck.models.model import Output
from whycheck.runs.task import rng_for, timed

_ROWS_PER_CLASS, _ROUGH_DRAWS = 8, 32
_LEAST_ROWS, _NEARLY_ALL = 4, 0.75
_TOLERANCE = 0.05
"""How far the sums may stray, as a share of the range of the outputs."""


class Measure(NamedTuple):
    """The unit of an explainer's values, and the class that they speak for."""

    output: Output
    toward: int | None = None
    """The class that every row's values support, where that is not each row's own."""
    is_mirrored: bool = False
    """Whether a value toward one of two classes is minus that toward the other."""


def explain_in_batches(
    explainer: AttributionMethod, case: Case, players: Players, seeds: Indices | None = None
) -> tuple[Attributions, dict[str, float]]:
    """Explain the rows of each seed in a call of their own. Return the values and their cost."""
    seeds = np.full(len(case.rows), case.seed) if seeds is None else seeds
    values, base, answers, costs = np.empty(case.rows.shape), np.empty(len(seeds)), [], []
    for seed in dict.fromkeys(seeds.tolist()):
        chosen = seeds == seed
        with timed(explainer):
            answer, cost = apply_explainer(
                explainer, case.among(chosen).reseeded(seed), players, rng_for(seed, explainer.name)
            )
        values[chosen] = require_finite(answer.values)
        base[chosen] = np.nan if answer.base is None else answer.base
        answers.append(answer)
        costs.append(cost)
    totals = {name: sum(cost.get(name, np.nan) for cost in costs) for name in costs[0]}
    if "impossible_share" in totals:
        totals["impossible_share"] /= len(costs)
    whole = Attributions(
        values,
        "; ".join(dict.fromkeys(answer.note for answer in answers if answer.note)),
        None if np.isnan(base).any() else base,
        answers[0].output,
        exact=all(answer.exact for answer in answers),
    )
    return whole, {name: total for name, total in totals.items() if not np.isnan(total)}


def turn_to_targets(
    explainer: AttributionMethod, answer: Attributions, case: Case, players: Players
) -> tuple[Attributions, Measure | None]:
    """Return the values toward each row's own class, and the measure that they came in."""
    measure, values = _find_measure(explainer, answer, case, players), answer.values
    if measure is None or measure.toward is None:
        return answer, measure
    name = shortened(str(case.model.outputs.classes[measure.toward]))
    note = f"its values support the class `{name}` in every row, not the row's own `target`, so "
    if measure.is_mirrored:
        note += "they were scored with their signs turned in the rows of the other class"
        values = np.where((case.targets == measure.toward)[:, None], values, 0 - values)
    else:
        note += "they score poorly in the rows of other classes"
    note = "; ".join(filter(None, [answer.note, note]))
    return replace(answer, values=values, note=note), measure


def _find_measure(
    explainer: AttributionMethod, answer: Attributions, case: Case, players: Players
) -> Measure | None:
    """Find what the values are measured in: as the explainer declares, or else as they show."""
    outputs, values = case.model.outputs, answer.values
    if output := output_of(explainer, answer):
        return Measure(output if outputs.unit(output) == output else "probability")
    if explainer.traits.built_in:
        return None
    if not outputs.has_classes or len(outputs.classes) != 2:
        return _measure_by_sums(values, case)
    # In rows of one class, values toward the other class look just like reversed ones.
    # So background rows are added for a class that the case has few of.
    classes = outputs.decide(case.training_outputs("probability"))
    lacking = (_ROWS_PER_CLASS - np.bincount(case.targets, minlength=2)).clip(min=0)
    added = np.hstack([np.flatnonzero(classes == n)[:count] for n, count in enumerate(lacking)])
    if len(added):
        more = case.of_rows(case.training[added], classes[added])
        values = np.vstack([values, explain_in_batches(explainer, more, players)[0].values])
        case = case.of_rows(
            np.vstack([case.rows, more.rows]), np.append(case.targets, more.targets)
        )
    return _measure_by_sums(values, case) or _measure_by_signs(values, case)


def _measure_by_sums(values: Floats, case: Case) -> Measure | None:
    """Find the unit and class in which each row's sum and output differ by the same base value.

    There is none if the sums fit nothing, as LIME's do not.
    """
    if len(values) < _LEAST_ROWS:
        return None
    model, classes = case.model, np.unique(case.targets).tolist()
    units: dict[Output, Floats] = {"probability": model.predict(case.rows)}
    if has_log_odds(model.outputs):
        units["logit"] = model.predict(case.rows, "logit")
    raw = raw_scores(model, case.rows)
    if raw is not None and not any(np.allclose(raw, outputs) for outputs in units.values()):
        units["raw"] = raw
    misfits = {}
    for unit, outputs in units.items():
        span, gaps = np.ptp(outputs, axis=0).max(), values.sum(axis=1)[:, None] - outputs
        if not span:
            continue
        if len(values) - len(classes) >= _LEAST_ROWS - 1:
            misfits[Measure(unit)] = max(np.ptp(gaps[case.targets == n, n]) for n in classes) / span
        for toward, gap in enumerate(gaps.T):
            misfits[Measure(unit, toward, are_mirrored(outputs))] = np.ptp(gap) / span
    fits = [measure for measure, misfit in misfits.items() if misfit < _TOLERANCE]
    if not fits:
        return None
    # Each class may have its own base, so "each row's own" also fits where one class is rare.
    is_mixed = len(classes) > 1
    best = min(fits, key=lambda fit: ((fit.toward is None) == is_mixed, misfits[fit]))
    return best if is_mixed else Measure(best.output)


def _measure_by_signs(values: Floats, case: Case) -> Measure | None:
    """Find the one of two classes that values which add up to nothing support in every row.

    They then agree with Shapley values in nearly all rows of that class, and in few of the other.
    """
    rough = Shapley(background=_ROUGH_DRAWS).explain(case, rng_for(case.seed, "class")).values
    cosines = cosine(values, rough)
    agreements = [cosines[(case.targets == n) & ~np.isnan(cosines)] > 0 for n in (0, 1)]
    if not all(map(len, agreements)):
        return None
    shares = np.array([agrees.mean() for agrees in agreements])
    if shares.max() < _NEARLY_ALL or shares.min() > 1 - _NEARLY_ALL:
        return None
    return Measure("probability", int(shares.argmax()), is_mirrored=True)
