"""Scores against their cost: each explainer's, and the curves that sweeps draw."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import listed
from whycheck.explainers.registry import Sweep
from whycheck.report.document import Cell, Chart, Number, Section, Sheet, capitalised
from whycheck.report.plots import Curve, cost_plot, curve_plot
from whycheck.report.scores import Score
from whycheck.studies.bench import analysis
from whycheck.studies.bench.analysis import Benchmark, pooled, with_setup
from whycheck.studies.bench.metrics import METRICS, PAIRS_AND_SETS, SHAPLEY_ERROR
from whycheck.studies.bench.scores import MEASURE, charted, left_out, percent_mark, with_margin
from whycheck.studies.planted.labels import is_the_truth, marked
from whycheck.studies.tidy import select

_QUERIES = "model calls for each explained row"
_CURVES = {
    SHAPLEY_ERROR: "Shapley error, %",
    "exact_match": MEASURE,
    "pair_auc": "pair AUC, %",
    "sufficient": "sufficient, % of rows",
    "minimal": "minimal, % of rows",
}
"""The scores that a sweep's curves show, and the name of each one's axis."""


def cost_section(bench: Benchmark) -> Section:
    charts = []
    for setup, rows, calls in _setups(bench):
        cells = select(rows, metric="exact_match")
        scores = analysis.paired_scores(cells)
        labels = sorted(charted(scores), key=lambda label: calls[label])
        if len(labels) > 1:
            marks = [percent_mark(name, pooled(select(cells, explainer=name))) for name in labels]
            draw = partial(
                cost_plot, marks, calls[labels].tolist(), "exact match, %", "calls a row"
            )
            caption = f"Means, with 95% intervals.{left_out(cells, scores)}"
            charts.append(Chart(with_setup("Exact match against queries", setup), draw, caption))
    return Section(
        "Quality against cost",
        "Exact match, averaged over data sets, beside the model calls behind it: the rows that an "
        "explainer asks the model about, repeats included. The cheapest comes first.",
        charts,
    )


def _setups(bench: Benchmark) -> Iterator[tuple[str, pd.DataFrame, "pd.Series[float]"]]:
    """Yield each setup, its explainers' results, and their model calls for a row."""
    for setup, rows in bench.cells.groupby("setup", sort=False):
        calls = analysis.queries_per_row(rows).groupby(["explainer", "dataset"])["value"].mean()
        if len(calls):
            yield str(setup), rows, calls.groupby("explainer").mean()


def sweep_section(bench: Benchmark) -> Section:
    """Give the curves and their numbers; or, with no sweep, only the numbers of Shapley errors."""
    if not bench.settings.get(SHAPLEY_ERROR):
        return Section()
    sweeps, parts = analysis.sweeps_of(bench.run), bench.run.parts
    in_logits = {p.rows[0].explainer for p in parts if p.arrays.get("error_output") == "logit"}
    charts: list[Chart] = []
    for setup, rows, calls in _setups(bench):
        for metric in _CURVES:
            scored = select(rows, metric=metric, status="ok")
            marked_out = in_logits if metric == SHAPLEY_ERROR else set()
            charts += _curve_charts(sweeps, scored, calls, setup, marked_out)
    return Section(
        "Scores against budget",
        "The Shapley error is the distance from the model's exact Shapley values for all training "
        "rows. A method that aims at other values, such as LIME, need not approach 0. Model calls "
        "count every row that is asked about, repeats included, but only once where the explained "
        "rows share it, as they share LIME's samples.",
        charts,
        list(budget_sheets(bench)),
    )


def _curve_charts(
    sweeps: list[Sweep],
    scored: pd.DataFrame,
    calls: "pd.Series[float]",
    setup: str,
    in_logits: set[str],
) -> Iterator[Chart]:
    """One score's charts: against model calls, and against each setting that leaves those alone."""
    if scored.empty:
        return
    metric, by_label = scored["metric"].iloc[0], _on_every_data_set(scored)

    def curve(name: str, places: dict[str, float]) -> Curve:
        labels = sorted((each for each in places if each in by_label), key=places.__getitem__)
        intervals = 100 * np.array([pooled(by_label[each]) for each in labels]).reshape(-1, 3)
        name += ", in logits" if in_logits & set(labels) else ""
        return Curve(name, np.array([places[each] for each in labels]), *intervals.T)

    def chart(curves: list[Curve], x: str, against: str, caption: str = "") -> Chart:
        return Chart(
            with_setup(f"{capitalised(METRICS[metric].title)} against {against}", setup),
            partial(curve_plot, curves, x, _CURVES[metric], is_error=metric == SHAPLEY_ERROR),
            f"Means over data sets, with 95% intervals over the fitted models.{caption}",
        )

    joined, swept = [], {label for sweep in sweeps for label in sweep.values}
    for sweep in sweeps:
        least, *_, most = sorted(sweep.values.values())
        name = f"{sweep.name}: {sweep.setting} {least:,} to {most:,}"
        own = curve(name, {each: calls[each] for each in sweep.values if each in calls})
        if len(own.x) > 1 and np.ptp(own.x) <= 0.01 * own.x.max():
            against = f"{sweep.setting} of {sweep.name}"
            yield chart([curve(sweep.name, sweep.values)], sweep.setting, against)
        elif len(own.x):
            joined.append(own)
    if joined:
        alone = [each for each in by_label if each not in swept and not is_the_truth(each)]
        absent = [each for sweep in sweeps for each in sweep.values if each not in by_label]
        caption = f" Left out, for lack of this score: {listed(absent)}." if absent else ""
        points = [curve(label, {label: calls[label]}) for label in alone]
        yield chart([*joined, *points], _QUERIES, "model calls", caption)


def _on_every_data_set(scored: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each explainer's results, unless it lacks a data set, which would move its mean."""
    count = scored["dataset"].nunique()
    by_label = scored.groupby("explainer", sort=False)
    return {str(label): own for label, own in by_label if own["dataset"].nunique() == count}


def budget_sheets(bench: Benchmark) -> Iterator[Sheet]:
    for setup, rows, calls in _setups(bench) if bench.settings.get(SHAPLEY_ERROR) else ():
        present = set(select(rows, status="ok")["metric"])
        names = [n for n in ("exact_match", *PAIRS_AND_SETS) if n in present] + [SHAPLEY_ERROR]
        body: list[list[Cell]] = [
            [
                marked(label),
                Number(calls[label], ",.0f") if label in calls else None,
                *(_pooled_cell(select(rows, metric=name), label) for name in names),
            ]
            for label in bench.labels
        ]
        yield Sheet(
            with_setup("Scores against budget", setup),
            "Model calls for each explained row, and scores in percent, averaged over data sets, ± "
            "the longer side of the 95% interval. A lower Shapley error is better.",
            ["explainer", "model calls", *(METRICS[name].title for name in names)],
            [body],
            terms={METRICS[name].title: METRICS[name].in_report for name in names},
        )


def _pooled_cell(rows: pd.DataFrame, label: str) -> Cell:
    """Write an explainer's mean over data sets, from every explainer's results for one metric."""
    score = Score.of(select(rows, explainer=label), pooled)
    if not score.scored:
        return score.absence if score.skipped or score.failed else None
    aside = score.coverage(select(rows, status="ok")["explainer"].value_counts().max())
    # The error of an exact method has no margin.
    return Number.percent(0, aside=aside) if score.high < 1e-9 else with_margin(score, aside)
