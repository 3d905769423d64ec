"""Runs an explainer for an audit: batch by batch, and toward each row's own class."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Indices
from whycheck._errors import shortened
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod, Attributions, apply_explainer, output_of
from whycheck.explainers.shapley import Shapley
from whycheck.games.case import Case
from whycheck.metrics.behaviour import cosine
from whycheck.metrics.ranking import require_finite
from whycheck.runs.task import Part, Row, file_name, guarded, rng_for, timed
from whycheck.studies.audit.units import Measure, fixed_class, measure_of, outputs_by_unit

_ROWS_PER_CLASS, _ROUGH_DRAWS = 8, 32


class Explained(NamedTuple):
    found: Attributions
    cost: dict[str, float]


def score_explainers(
    explainers: list[AttributionMethod],
    wanted: Collection[str],
    blank: Row,
    metrics: Collection[str],
    score: Callable[[AttributionMethod, Row], Part],
) -> Iterator[Part]:
    """Yield the part of each explainer that is wanted. One that fails does not stop the others."""
    for explainer in explainers:
        name, cell = file_name(explainer.label), replace(blank, explainer=explainer.label)
        if name in wanted:
            yield guarded(name, cell, metrics, partial(score, explainer, cell))


def in_batches(
    explainer: AttributionMethod, case: Case, seeds: Indices, players: Players
) -> Explained:
    """Explains the rows of each seed in a call of their own, with their own random draws."""
    values, base, calls = np.empty(case.rows.shape), np.empty(len(seeds)), []
    for seed in dict.fromkeys(seeds.tolist()):
        chosen = seeds == seed
        with timed(explainer):
            found, cost = apply_explainer(
                explainer, case.among(chosen).reseeded(seed), players, rng_for(seed, explainer.name)
            )
        values[chosen] = require_finite(found.values)
        base[chosen] = np.nan if found.base is None else found.base
        calls.append(Explained(found, cost))
    whole = Attributions(
        values,
        "; ".join(dict.fromkeys(filter(None, (each.found.note for each in calls)))),
        None if np.isnan(base).any() else base,
        calls[0].found.output,
        exact=all(each.found.exact for each in calls),
    )
    names = [name for name in calls[0].cost if all(name in each.cost for each in calls)]
    cost = {name: sum(each.cost[name] for each in calls) for name in names}
    if "impossible_share" in cost:
        cost["impossible_share"] /= len(calls)
    return Explained(whole, cost)


def measure(
    explainer: AttributionMethod, found: Attributions, case: Case, players: Players
) -> Measure | None:
    """What its values are measured in: as it declares, or else as they show."""
    has_logits = case.model.outputs.unit("logit") == "logit"
    if output := output_of(explainer, found):
        return Measure(output if has_logits else "probability")
    if explainer.traits.built_in:
        return None
    is_binary = case.model.outputs.has_classes and len(case.model.outputs.classes) == 2
    values = found.values
    if is_binary and len((more := _topped_up(case)).rows):
        extra, _ = in_batches(explainer, more, np.full(len(more.rows), case.seed), players)
        values = np.vstack([values, extra.values])
        case = case.of_rows(
            np.vstack([case.rows, more.rows]), np.append(case.targets, more.targets)
        )
    outputs = outputs_by_unit(case.model, case.rows)
    if best := measure_of(values.sum(axis=1), case.targets, outputs):
        return best if np.ptp(case.targets) else Measure(best.output)
    if not is_binary:
        return None
    rough = Shapley(background=_ROUGH_DRAWS).explain(case, rng_for(case.seed, "class")).values
    return fixed_class(cosine(values, rough), case.targets)


def _topped_up(case: Case) -> Case:
    """Background rows of any class that the case has few of.

    In rows of one class, values toward the other class look just like reversed ones.
    """
    classes = case.model.outputs.decide(case.training_outputs("probability"))
    lacking = (_ROWS_PER_CLASS - np.bincount(case.targets, minlength=2)).clip(min=0)
    chosen = np.hstack([np.flatnonzero(classes == n)[:count] for n, count in enumerate(lacking)])
    return case.of_rows(case.training[chosen], classes[chosen])


def toward_targets(found: Attributions, unit: Measure | None, case: Case) -> Attributions:
    """The attributions toward each row's own class, with a note if they came toward another."""
    if unit is None or unit.toward is None:
        return found
    name = shortened(str(case.model.outputs.classes[unit.toward]))
    note = f"its values support the class `{name}` in every row, not the row's own `target`, so "
    if unit.is_mirrored:
        note += "they were scored with their signs turned in the rows of the other class"
    else:
        note += "they score poorly in the rows of other classes"
    notes = "; ".join(filter(None, [found.note, note]))
    return replace(found, values=unit.turned(found.values, case.targets), note=notes)
