"""A benchmark's scores as tables and charts: by data set, setup and size of rule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import listed, percent
from whycheck.metrics.ranking import METRICS
from whycheck.report.document import Cell, Chart, Number, Sheet, capitalised
from whycheck.report.plots import Mark, interval_plot, line_plot, look_of
from whycheck.report.scores import Score, percent_cell
from whycheck.rules.rule import Rule
from whycheck.rules.suites import RULES, SUITES
from whycheck.stats._means import Interval, network_interval
from whycheck.studies.bench.analysis import (
    Benchmark,
    facts,
    paired_scores,
    pooled,
    stratify,
    with_setup,
)
from whycheck.studies.bench.metrics import PAIRS_AND_SETS
from whycheck.studies.planted.labels import is_the_truth, marked
from whycheck.studies.tidy import select

_GRADED = {name: metric for name, metric in METRICS.items() if name != "exact_match"}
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

MEASURE = "exact match, % of rows"


def exact_matches(bench: Benchmark) -> Iterator[Sheet]:
    for title, columns in _panels(bench) if bench.attributing else ():
        present = {metric for rows in columns.values() for metric in rows["metric"].unique()}
        references = [
            [name, *map(_mean, _facts(columns, metric))]
            for metric, name in _REFERENCES.items()
            if metric in present or metric != "linear_svm_accuracy"
        ]
        training = _training(bench, columns, present)
        caption = (
            "Percent of test rows in which every relevant attribute outranks all others"
            f"{' by absolute value' if bench.is_absolute else ''}, "
            f"± the longer side of the 95% interval over {bench.unit}."
        )
        if "rule_agreement" in present:
            caption += (
                " Agreement is the percent of independently drawn rows on which the model follows "
                "the rule: trained on the table's own rows, and as it was scored."
            )
        sheet = _heat_map(f"Exact match{title}", caption, "exact_match", bench.attributing, columns)
        terms = {str(name): _TERMS[str(name)] for name, *_ in [*references, training[0]]}
        yield replace(sheet, sections=[sheet.rows, references, training], terms=terms)


def pair_and_set_scores(bench: Benchmark) -> Iterator[Sheet]:
    """Yield a sheet for each of those scores that some explainer has."""
    for name, metric in PAIRS_AND_SETS.items():
        labels = list(select(bench.run.table, metric=name)["explainer"].unique())
        caption = f"{metric.in_report} ± is the longer side of the 95% interval over {bench.unit}."
        for title, columns in _panels(bench) if labels else ():
            yield _heat_map(capitalised(metric.title) + title, caption, name, labels, columns)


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
    title: str, caption: str, metric: str, labels: Sequence[str], columns: Columns
) -> Sheet:
    body, shades = [], []
    for label in labels:
        results = [select(rows, metric=metric, explainer=label) for rows in columns.values()]
        scores = [Score.of(rows, pooled) for rows in results]
        body.append(
            [
                marked(label),
                *(score.absence or with_margin(score, score.coverage()) for score in scores),
            ]
        )
        shades.append([rows["value"].mean() for rows in results])
    return Sheet(title, caption, ["explainer", *columns], [body], shades=shades)


def _mean(values: "pd.Series[float]") -> Cell:
    return percent_cell(values.mean())


def _facts(columns: Columns, metric: str) -> list["pd.Series[float]"]:
    """Return for each column the values of a fact that is about no explainer."""
    return [select(rows, metric=metric, explainer="")["value"] for rows in columns.values()]


def _training(bench: Benchmark, columns: Columns, present: set[str]) -> list[list[Cell]]:
    passed = [f"{gates.sum():.0f} of {len(gates)}" for gates in _facts(columns, "passed_gate")]
    explained = [Number(rows.sum(), ",.0f") for rows in _facts(columns, "rows_explained")]
    agreements = [
        [name, *map(_mean, _facts(columns, metric))]
        for metric, name in _AGREEMENTS.items()
        if metric in present
    ]
    return [[f"{bench.unit} at 100%", *passed], *agreements, ["rows explained", *explained]]


def with_margin(score: Score | Interval, aside: str = "") -> Number:
    """Write the mean in percent, with the longer side of its interval."""
    return Number.percent(score.mean, score.reach, aside)


def graded_scores(bench: Benchmark) -> Iterator[Sheet]:
    scored, extra = select(bench.cells, status="ok"), bench.settings.get("metrics", [])
    # A run from before a metric was added has none of it.
    graded = [name for name in _GRADED if scored["metric"].eq(name).any()]
    terms = {_GRADED[name].title: _GRADED[name].in_report for name in graded}
    for setup, rows in scored.groupby("setup", sort=False):
        most, body = rows.groupby(["explainer", "metric"]).size().max(), []
        for label in bench.labels:
            results = partial(select, rows, explainer=label)
            if results(metric="exact_match").empty:
                continue
            cells = [with_margin(pooled(results(metric=name))) for name in graded]
            cells += [Number(results(metric=name)["value"].mean(), ".3g") for name in extra]
            seconds = results(metric="seconds")["value"]
            share = f"{len(seconds)} of {most}" if len(seconds) < most else ""
            impossible = _mean(results(metric="impossible_share")["value"])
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


def overall_charts(cells: pd.DataFrame) -> Iterator[Chart]:
    scores = paired_scores(cells) if cells["setup"].nunique() == 1 else pd.DataFrame()
    marks = [
        percent_mark(label, network_interval(*stratify(scores[label]))) for label in charted(scores)
    ]
    if len(marks) > 1:
        yield Chart(
            "Exact match over all data sets",
            partial(interval_plot, sorted(marks, key=lambda mark: -mark.mean), MEASURE),
            f"Means, with 95% intervals that a mark may hide.{left_out(cells, scores)}",
        )


def charted(scores: pd.DataFrame) -> list[str]:
    """Name the columns' explainers, but for one that is the truth. With no rows, name none."""
    return [label for label in map(str, scores) if len(scores) and not is_the_truth(label)]


def percent_mark(label: str, interval: Interval) -> Mark:
    return Mark(label, look_of(label), 100 * interval.mean, 100 * interval.low, 100 * interval.high)


def left_out(cells: pd.DataFrame, scores: pd.DataFrame) -> str:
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
        means = [
            network_interval(*stratify(scores[label].loc[shared])) if label in scores else None
            for scores in paired.values()
        ]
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
            if len(means) < 2 or not charted(means):
                continue
            by_size = means.rename(index=lambda name: len(Rule(RULES[name]).columns)).sort_index()
            curves, floors = 100 * by_size[charted(means)], chance.reindex(means.index)
            yield Chart(
                with_setup(f"{suite.title()} rules", setup),
                partial(line_plot, curves, "features in the rule", MEASURE, percents=True),
                "" if floors.hasnans else f"Chance is at most {percent(floors.max())}%.",
            )
