"""What the studies of explainers share: who is ranked, tables of their scores, and sweeps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._errors import joined, listed
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.occlusion import MinimalFlips
from whycheck.explainers.registry import CONTROLS, Sweep
from whycheck.plugins.specs import name_of
from whycheck.report.document import Cell, Chart, Number, Sheet, Starred
from whycheck.report.drawing import Looks, assign_looks
from whycheck.report.plots import Curve, curve_plot
from whycheck.runs.run import Run
from whycheck.stats._means import Interval

MOST_NAMED = 8
"""A verdict counts more explainers than this, where it would name them."""
_READERS = ("shapley", "exact_shapley", "exact_interactions", "shap.tree")
IN_UNIT = {"logit": ", in logits", "raw": ", in raw scores"}
_WHY = (
    "computes the same concept as the truth, so its score shows nothing about its merit, and it "
    "is not ranked."
)


def is_the_truth(label: str) -> bool:
    return name_of(label) == MinimalFlips.name


def is_control(label: str) -> bool:
    return name_of(label) in CONTROLS


def is_contender(label: str) -> bool:
    """Tell whether an explainer is ranked: it neither computes the truth nor is a control."""
    return not is_the_truth(label) and not is_control(label)


def of_contenders(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["explainer"].map(is_contender).astype(bool)]


def marked(label: str) -> Cell:
    """Write an explainer's name for a table, with a star if it computes the truth."""
    return Starred(label, f"It {_WHY}") if is_the_truth(label) else label


def star_notes(labels: Iterable[str]) -> list[str]:
    """Give the footnote for that mark, if one of these explainers has it."""
    return [f"{MinimalFlips.name} (*) {_WHY}"] if any(map(is_the_truth, labels)) else []


class Column(NamedTuple):
    """A column of a table that has a row for each explainer."""

    header: str
    cells: Mapping[Any, Cell]
    """By explainer. One that is absent gets a dash."""
    meaning: str = ""

    @classmethod
    def of(cls, header: str, values: "pd.Series[float]", spec: str, meaning: str = "") -> Self:
        """Write plain numbers in that format. With `%`, they are shares, written in percent."""
        write = Number.percent if spec == "%" else partial(Number, spec=spec)
        return cls(header, {key: write(n) for key, n in values.dropna().items()}, meaning)


def explainer_sheet(
    title: str, caption: str, labels: Iterable[str], columns: list[Column], full_shade: float = 0
) -> Sheet:
    """Lay out the columns with a row for each explainer."""
    body = [[marked(label), *(column.cells.get(label) for column in columns)] for label in labels]
    header = ["explainer", *(column.header for column in columns)]
    terms = {column.header: column.meaning for column in columns if column.meaning}
    return Sheet(title, caption, header, [body], terms=terms, full_shade=full_shade)


def find_racers(explainers: Sequence[AttributionMethod], sweeps: Sequence[Sweep]) -> list[str]:
    """Name those that may only ask the model: in a run with a sweep, all but the exact ones."""
    swept = {label for sweep in sweeps for label in sweep.values}

    def is_exact(explainer: AttributionMethod) -> bool:
        is_whole = getattr(explainer, "background", None) is None
        return explainer.name in _READERS and is_whole and explainer.label not in swept

    labels = [each.label for each in explainers if is_contender(each.label) and not is_exact(each)]
    return labels if sweeps else []


def sweeps_of(run: Run) -> list[Sweep]:
    return [Sweep(**each) for each in run.manifest.settings.get("sweeps", [])]


def looks_of(run: Run) -> Looks:
    curves = {sweep.name: sweep.values for sweep in sweeps_of(run)}
    return assign_looks(run.manifest.settings["explainers"], curves)


def add_curves(summary: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Add each explainer's `curve` and `swept_value`, if the run has a sweep."""
    places = {label: (s.name, value) for s in sweeps_of(run) for label, value in s.values.items()}
    if not places:
        return summary
    points = pd.DataFrame(places.values(), list(places), ["curve", "swept_value"])
    return summary.join(points, on="explainer")


def describe_budgets(
    worse: Sequence[str], best: Sequence[str], calls: "pd.Series[float]"
) -> Iterator[str]:
    """Say which of the worse explainers had far fewer model calls than any of the best."""
    least = calls.reindex(list(best)).min()
    if cheap := [label for label in worse if calls.get(label, np.inf) < least / 10]:
        names = joined(cheap) if len(cheap) <= MOST_NAMED else f"{len(cheap)} explainers"
        yield (
            f"The budgets differ: {names} did worse with under a tenth of the "
            f"{least:,.0f} model calls a row that the best took."
        )


@dataclass(frozen=True)
class Race:
    """One score of a run's explainers, as shares, with the model calls that each took for a row."""

    run: Run
    scores: Mapping[str, Interval]
    calls: "pd.Series[float]"
    units: Mapping[str, str]
    """The output in which each explainer's error is measured."""
    is_error: bool
    floors: Mapping[str, float] = field(default_factory=dict)
    """For each output whose reference is an estimate, the error of that reference."""

    def charts(self, title: str, axis: str, caption: str) -> Iterator[Chart]:
        """Chart the score against model calls, and against any setting that leaves those alone."""
        floors = {
            f"the reference's own error{IN_UNIT.get(unit, '')}": 100 * error
            for unit, error in self.floors.items()
        }

        def chart(curves: list[Curve], x: str, against: str, more: str = "") -> Chart:
            draw = partial(curve_plot, curves, floors, x, axis, is_error=self.is_error)
            return Chart(f"{title} against {against}", draw, caption + more)

        sweeps, calls, curves = sweeps_of(self.run), self.calls, []
        for sweep in sweeps:
            least, *_, most = sorted(sweep.values.values())
            name = f"{sweep.name}: {sweep.setting} {least:,} to {most:,}"
            by_calls = self._curve(
                name, {each: calls[each] for each in sweep.values if each in calls}
            )
            if len(by_calls.x) > 1 and np.ptp(by_calls.x) <= 0.01 * by_calls.x.max():
                against = f"{sweep.setting} of {sweep.name}"
                yield chart([self._curve(sweep.name, sweep.values)], sweep.setting, against)
            elif len(by_calls.x):
                curves.append(by_calls)
        if curves:
            swept = [label for sweep in sweeps for label in sweep.values]
            alone = [each for each in self.scores if each not in swept and not is_the_truth(each)]
            curves += [self._curve(label, {label: calls[label]}) for label in alone]
            absent = [label for label in swept if label not in self.scores]
            more = f" Left out, for lack of this score: {listed(absent)}." if absent else ""
            yield chart(curves, "model calls for each explained row", "model calls", more)

    def _curve(self, name: str, places: Mapping[str, float]) -> Curve:
        labels = sorted((label for label in places if label in self.scores), key=places.__getitem__)
        intervals = 100 * np.array([self.scores[label] for label in labels]).reshape(-1, 3)
        for unit, words in IN_UNIT.items():
            name += words * (unit in map(self.units.get, labels) and f"={unit}" not in name)
        look = looks_of(self.run)[next(iter(places), self.run.manifest.settings["explainers"][0])]
        return Curve(name, look, np.array([places[label] for label in labels]), *intervals.T)
