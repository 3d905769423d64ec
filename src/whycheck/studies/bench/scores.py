"""A benchmark's scores as tables and charts: by data set, setup, size of rule and cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import listed, percent
from whycheck.metrics.ranking import METRICS as RANKING
from whycheck.report.document import Cell, Chart, Number, Section, Sheet, capitalised, with_standing
from whycheck.report.plots import Mark, cost_plot, interval_plot, line_plot
from whycheck.report.scores import Score, percent_cell
from whycheck.rules.rule import Rule
from whycheck.rules.suites import RULES, SUITES
from whycheck.stats._means import Interval
from whycheck.studies.bench.analysis import (
    Benchmark,
    calls_per_row,
    facts,
    mean_of,
    paired_scores,
    pooled,
    with_setup,
)
from whycheck.studies.bench.metrics import METRICS, PAIRS_AND_SETS, SHAPLEY_ERROR
from whycheck.studies.planted.labels import is_the_truth, marked
from whycheck.studies.sweeps import Race
from whycheck.studies.tidy import select

_GRADED = {name: metric for name, metric in RANKING.items() if name != "exact_match"}
_REFERENCES = {
    "chance": "chance",
    "rule_shapley": "Shapley of the rule",
    "linear_svm_accuracy": "linear SVM accuracy",
}
_AGREEMENTS = {
    "own_rows_agreement": "agreement, own rows",
    "rule_agreement": "agreement, as scored",
}
_TERMS = {
    "chance": "The exact match of a random ranking.",
    "Shapley of the rule": "The exact match of the rule's own Shapley values, with no model.",
    "linear SVM accuracy": "100 shows that a weighted sum of the features can state the rule.",
    "networks at 100%": "A network is explained only if it gets every row right.",
    "models at 100%": "A model is explained only if it gets every row right.",
    "impossible": "The share of the rows it sends to the model that no attribute values encode to.",
    "seconds": "The median time for a fold. The first explainer to need shared work pays for it.",
}

Columns = dict[str, pd.DataFrame]
"""Under each header, the rows of the results that bear on it."""

_MEASURE = "exact match, % of rows"

_CURVES = {
    SHAPLEY_ERROR: "Shapley error, %",
    "exact_match": _MEASURE,
    "pair_auc": "pair AUC, %",
    "sufficient": "sufficient, % of rows",
    "minimal": "minimal, % of rows",
}
"""The scores that a sweep's curves show, and the name of each one's axis."""


def exact_matches(bench: Benchmark) -> Iterator[Sheet]:
    for title, columns in _panels(bench) if bench.attributing else ():
        references, agreements = (
            _mean_facts(columns, _REFERENCES),
            _mean_facts(columns, _AGREEMENTS),
        )
        passed = [f"{gates.sum():.0f} of {len(gates)}" for gates in _facts(columns, "passed_gate")]
        explained = [Number(rows.sum(), ",.0f") for rows in _facts(columns, "rows_explained")]
        training: list[list[Cell]] = [
            [f"{bench.unit} at 100%", *passed],
            *agreements,
            ["rows explained", *explained],
        ]
        caption = (
            "Percent of test rows in which every relevant attribute outranks all others"
            f"{' by absolute value' if bench.is_absolute else ''}, "
            f"± the longer side of the 95% interval over {bench.unit}. It has one sign where the "
            "other side ends at 0 or 100."
        )
        if any(map(len, _facts(columns, "rule_agreement"))):
            caption += (
                " Agreement is the percent of independently drawn rows on which the model follows "
                "the rule: trained on the table's own rows, and as it was scored."
            )
        sheet = _heat_map(
            bench, f"Exact match{title}", caption, "exact_match", bench.attributing, columns
        )
        terms = {str(name): _TERMS[str(name)] for name, *_ in [*references, training[0]]}
        yield replace(sheet, sections=[sheet.rows, references, training], terms=terms)


def pair_and_set_scores(bench: Benchmark) -> Iterator[Sheet]:
    """Yield a sheet for each of those scores that some explainer has."""
    for name, metric in PAIRS_AND_SETS.items():
        labels = list(select(bench.run.table, metric=name)["explainer"].unique())
        caption = f"{metric.in_report} ± is the longer side of the 95% interval over {bench.unit}."
        for title, columns in _panels(bench) if labels else ():
            yield _heat_map(
                bench, capitalised(metric.title) + title, caption, name, labels, columns
            )


def _panels(bench: Benchmark) -> Iterator[tuple[str, Columns]]:
    """Put data sets side by side; or, where setups are compared, those in a panel for each."""
    if bench.cells["setup"].eq("").all():
        yield "", {short: select(bench.table, dataset=name) for name, short in bench.names.items()}
        return
    for name, short in bench.names.items():
        columns, shared = {}, select(bench.table, dataset=name, explainer="")
        for setup, cells in select(bench.cells, dataset=name).groupby("setup", sort=False):
            model, encoding = cells[["model", "encoding"]].iloc[0]
            of_setup = select(shared, model=["", model], encoding=["", encoding])
            columns[str(setup)] = pd.concat([cells, of_setup])
        if columns:
            yield f" on {short}", columns


def _heat_map(
    bench: Benchmark, title: str, caption: str, metric: str, labels: Sequence[str], columns: Columns
) -> Sheet:
    body, shades, of_metric = [], [], [select(rows, metric=metric) for rows in columns.values()]
    standings = [bench.standings(rows, metric) for rows in of_metric]
    for label in labels:
        results = [select(rows, explainer=label) for rows in of_metric]
        scores = [Score.of(rows, pooled) for rows in results]
        cells = [score.absence or with_margin(score, score.coverage()) for score in scores]
        body.append([marked(label), *map(with_standing, cells, (s.get(label) for s in standings))])
        shades.append([rows["value"].mean() for rows in results])
    return Sheet(title, caption, ["explainer", *columns], [body], shades=shades)


def _facts(columns: Columns, metric: str) -> list["pd.Series[float]"]:
    """Return for each column the values of a fact that is about no explainer."""
    return [select(rows, metric=metric, explainer="")["value"] for rows in columns.values()]


def _mean_facts(columns: Columns, headers: dict[str, str]) -> list[list[Cell]]:
    """Write a row of means for each of these facts that was measured, or is always shown."""
    return [
        [header, *(percent_cell(values.mean()) for values in _facts(columns, metric))]
        for metric, header in headers.items()
        if metric in ("chance", "rule_shapley") or any(map(len, _facts(columns, metric)))
    ]


def with_margin(
    score: Score | Interval, aside: str = "", span: tuple[float, float] = (0, 1)
) -> Number:
    """Write the mean in percent, with the longer side of its interval."""
    return Number.percent(score.mean, score.reach, aside, span)


def graded_scores(bench: Benchmark) -> Iterator[Sheet]:
    scored, extra = select(bench.cells, status="ok"), bench.settings.get("metrics", [])
    # A run from before a metric was added has none of it.
    graded = [name for name in _GRADED if scored["metric"].eq(name).any()]
    terms = {_GRADED[name].title: _GRADED[name].in_report for name in graded}
    for setup, rows in scored.groupby("setup", sort=False):
        most, body = rows.groupby(["explainer", "metric"]).size().max(), []
        standings = {
            name: bench.standings(select(bench.cells, setup=setup), name) for name in graded
        }
        for label in bench.labels:
            results = partial(select, rows, explainer=label)
            if results(metric="exact_match").empty:
                continue
            cells = [
                with_standing(with_margin(pooled(results(metric=name))), standings[name].get(label))
                for name in graded
            ]
            cells += [Number(results(metric=name)["value"].mean(), ".3g") for name in extra]
            seconds = results(metric="seconds")["value"]
            share = f"{len(seconds)} of {most}" if len(seconds) < most else ""
            impossible = percent_cell(results(metric="impossible_share")["value"].mean())
            body.append([marked(label, share), *cells, impossible, Number(seconds.median())])
        if body:
            yield Sheet(
                with_setup("Graded scores", setup),
                "Percent, averaged over data sets; `whycheck list` defines them. Impossible: the "
                "rows sent to the model that no attribute values encode to. Seconds: the median "
                "for a fold.",
                ["explainer", *terms, *extra, "impossible", "seconds"],
                [body],
                terms=terms | {name: _TERMS[name] for name in ("impossible", "seconds")},
            )


def overall_charts(bench: Benchmark) -> Iterator[Chart]:
    cells = bench.matches
    scores = paired_scores(cells) if cells["setup"].nunique() == 1 else pd.DataFrame()
    marks = [_percent_mark(bench, name, mean_of(scores[name])) for name in _charted(scores)]
    if len(marks) > 1:
        yield Chart(
            "Exact match over all data sets",
            partial(interval_plot, sorted(marks, key=lambda mark: -mark.mean), _MEASURE),
            f"Means, with 95% intervals that a mark may hide.{_left_out(cells, scores)}",
        )


def _charted(scores: pd.DataFrame) -> list[str]:
    """Name the columns' explainers, but for one that is the truth. With no rows, name none."""
    return [label for label in map(str, scores) if len(scores) and not is_the_truth(label)]


def _percent_mark(bench: Benchmark, label: str, interval: Interval) -> Mark:
    mean, low, high = (100 * end for end in interval)
    return Mark(label, bench.looks[label], mean, low, high)


def _left_out(cells: pd.DataFrame, scores: pd.DataFrame) -> str:
    absent = [label for label in cells["explainer"].unique() if label not in scores]
    return f" Left out, for lack of some scores: {listed(absent)}." if absent else ""


def setup_sheets(bench: Benchmark) -> Iterator[Sheet]:
    by_setup = bench.matches.groupby("setup", sort=False)
    paired = {str(setup): paired_scores(cells) for setup, cells in by_setup}
    paired = {setup: scores for setup, scores in paired.items() if len(scores)}
    scored = [set(scores.index.get_level_values("dataset")) for scores in paired.values()]
    if len(paired) < 2 or len(shared := sorted(set.intersection(*scored))) < 2:
        return
    body, shades = [], []
    for label in bench.attributing:
        means = [mean_of(s[label].loc[shared]) if label in s else None for s in paired.values()]
        body.append([marked(label), *(with_margin(mean) if mean else None for mean in means)])
        shades.append([mean.mean if mean else np.nan for mean in means])
    caption = (
        f"Exact match, averaged over the {len(shared)} data sets that every column has a score on. "
        "A dash marks an explainer that lacks a score on some fold."
    )
    yield Sheet(
        "By model, encoding and players", caption, ["explainer", *paired], [body], shades=shades
    )


def growth_charts(bench: Benchmark) -> Iterator[Chart]:
    chance = facts(bench.table, "chance")
    for suite in ("linear", "nonlinear"):
        cells = select(bench.matches, dataset=list(SUITES[suite]), status="ok")
        for setup, rows in cells[cells["truth"].ne("file")].groupby("setup", sort=False):
            means = rows.groupby(["dataset", "explainer"])["value"].mean().unstack()
            if len(means) < 2 or not _charted(means):
                continue
            by_size = means.rename(index=lambda name: len(Rule(RULES[name]).columns)).sort_index()
            curves, floors = 100 * by_size[_charted(means)], chance.reindex(means.index)
            yield Chart(
                with_setup(f"{suite.title()} rules", setup),
                partial(
                    line_plot, curves, bench.looks, "features in the rule", _MEASURE, percents=True
                ),
                "" if floors.hasnans else f"Chance is at most {percent(floors.max())}%.",
            )


def cost_section(bench: Benchmark) -> Section:
    charts = []
    for setup, rows, calls in _setups(bench):
        cells = select(rows, metric="exact_match")
        scores = paired_scores(cells)
        labels = sorted(_charted(scores), key=lambda label: calls[label])
        if len(labels) > 1:
            marks = [
                _percent_mark(bench, name, pooled(select(cells, explainer=name))) for name in labels
            ]
            costs = calls[labels].tolist()
            draw = partial(cost_plot, marks, costs, "exact match, %", "calls a row")
            caption = f"Means, with 95% intervals.{_left_out(cells, scores)}"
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
        if len(calls := calls_per_row(rows)):
            yield str(setup), rows, calls


def sweep_section(bench: Benchmark) -> Section:
    """Give the curves and their numbers; or, with no sweep, only the numbers of Shapley errors."""
    if not bench.settings.get(SHAPLEY_ERROR):
        return Section()
    charts = [
        chart
        for setup, rows, calls in _setups(bench)
        for metric in _CURVES
        for chart in _curve_charts(bench, select(rows, metric=metric, status="ok"), calls, setup)
    ]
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
    bench: Benchmark, scored: pd.DataFrame, calls: "pd.Series[float]", setup: str
) -> Iterator[Chart]:
    if scored.empty:
        return
    metric = scored["metric"].iloc[0]
    # An explainer that lacks a data set is left out, since that would move its mean.
    by_label = {
        str(label): pooled(rows)
        for label, rows in scored.groupby("explainer", sort=False)
        if rows["dataset"].nunique() == scored["dataset"].nunique()
    }
    parts = bench.parts_with("error_output") if metric == SHAPLEY_ERROR else []
    units = {part.rows[0].explainer: str(part.arrays["error_output"]) for part in parts}
    race = Race(bench.run, by_label, calls, units, is_error=metric == SHAPLEY_ERROR)
    caption = "Means over data sets, with 95% intervals over the fitted models."
    for chart in race.charts(capitalised(METRICS[metric].title), _CURVES[metric], caption):
        yield replace(chart, title=with_setup(chart.title, setup))


def budget_sheets(bench: Benchmark) -> Iterator[Sheet]:
    for setup, rows, calls in _setups(bench) if bench.settings.get(SHAPLEY_ERROR) else ():
        present = set(select(rows, status="ok")["metric"])
        names = [n for n in ("exact_match", *PAIRS_AND_SETS) if n in present] + [SHAPLEY_ERROR]
        body: list[list[Cell]] = [
            [
                marked(label),
                Number(calls[label], ",.0f") if label in calls else None,
                *(_pooled_cell(bench, rows, name, label) for name in names),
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


def _pooled_cell(bench: Benchmark, results: pd.DataFrame, metric: str, label: str) -> Cell:
    """Write an explainer's mean over data sets, from every explainer's results in one setup."""
    rows = select(results, metric=metric)
    score = Score.of(select(rows, explainer=label), pooled)
    if not score.scored:
        return score.absence if score.skipped or score.failed else None
    aside = score.coverage(select(rows, status="ok")["explainer"].value_counts().max())
    cell = with_margin(score, aside, METRICS[metric].span)
    # The error of an exact method has no margin.
    cell = Number.percent(0, aside=aside) if score.high < 1e-9 else cell
    return with_standing(cell, bench.standings(rows, metric).get(label))
