"""Works out what somebody else's explainer measures, and toward which class."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck.explaining.units import are_mirrored, has_log_odds
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Model, Output

Unit = Literal[Output, "raw"]
"""`raw` is a regressor's score before its log link, which is what tree libraries explain."""
_LEAST_ROWS, _NEARLY_ALL = 4, 0.75
_TOLERANCE = 0.05
"""How far the sums may stray, as a share of the range of the outputs."""


class Measure(NamedTuple):
    output: Unit
    toward: int | None = None
    """The class that every row's values support, where that is not each row's own."""
    is_mirrored: bool = False
    """Whether a value toward one of two classes is minus that toward the other."""

    def turned(self, values: Floats, targets: Indices) -> Floats:
        """The values toward each row's own class, as far as they tell those."""
        if self.toward is None or not self.is_mirrored:
            return values
        return np.where((targets == self.toward)[:, None], values, 0 - values)


def outputs_by_unit(model: Model, rows: Codes) -> dict[Unit, Floats]:
    """Rows x classes, in each unit that an explainer of this model may use."""
    found: dict[Unit, Floats] = {"probability": model.predict(rows)}
    if has_log_odds(model.outputs):
        found["logit"] = model.predict(rows, "logit")
    elif raw := model.before_link:
        found["raw"] = raw.predict(rows)
    return found


def in_unit(case: Case, unit: Unit) -> tuple[Case, Output]:
    """A case with nothing remembered, and the output of its model that is in that unit."""
    if unit != "raw":
        return replace(case, queries=Queries(case.model)), unit
    raw = case.model.before_link
    assert raw is not None
    sampler = replace(case.sampler, predict=raw.predict)
    return replace(
        case, queries=Queries(raw), own_sampler=sampler, _facts={}, _summaries={}
    ), "probability"


def measure_of(sums: Floats, targets: Indices, outputs: Mapping[Unit, Floats]) -> Measure | None:
    """The unit and class in which each row's sum and output differ by the same base value.

    `outputs` is rows x classes in each unit. None if the sums fit nothing, as LIME's do not.
    """
    if len(sums) < _LEAST_ROWS:
        return None
    fits = [(misfit, each) for misfit, each in _fits(sums, targets, outputs) if misfit < _TOLERANCE]
    # Each class may have its own base, so "each row's own" also fits where one class is rare.
    is_mixed = len(np.unique(targets)) > 1
    ranked = sorted(fits, key=lambda fit: ((fit[1].toward is None) == is_mixed, fit[0]))
    return ranked[0][1] if ranked else None


def fixed_class(cosines: Floats, targets: Indices) -> Measure | None:
    """For values that add up to nothing: the one of two classes that they support in every row.

    They then agree with Shapley values in nearly all rows of that class, and in few of the other.
    """
    agree = [cosines[(targets == each) & ~np.isnan(cosines)] > 0 for each in (0, 1)]
    if not all(map(len, agree)):
        return None
    shares = np.array([each.mean() for each in agree])
    if shares.max() < _NEARLY_ALL or shares.min() > 1 - _NEARLY_ALL:
        return None
    return Measure("probability", int(shares.argmax()), is_mirrored=True)


def _fits(
    sums: Floats, targets: Indices, outputs: Mapping[Unit, Floats]
) -> Iterator[tuple[float, Measure]]:
    for output, values in outputs.items():
        if not (span := np.ptp(values, axis=0).max()):
            continue
        gaps, classes = sums[:, None] - values, np.unique(targets).tolist()
        own = [gaps[targets == each, each] for each in classes]
        if len(sums) - len(classes) >= _LEAST_ROWS - 1:
            yield max(map(np.ptp, own)) / span, Measure(output)
        for toward, gap in enumerate(gaps.T):
            yield np.ptp(gap) / span, Measure(output, toward, are_mirrored(values))
