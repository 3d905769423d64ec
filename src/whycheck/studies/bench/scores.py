"""A benchmark's scores as tables and charts: by data set, setup and size of rule."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import listed, percent
from whycheck.metrics.ranking import METRICS
from whycheck.report.document import Cell, Chart, Number, Sheet
from whycheck.report.plots import Mark, interval_plot, line_plot, look_of
from whycheck.rules.rule import Rule
from whycheck.rules.suites import RULES, SUITES
from whycheck.runs.run import Run
from whycheck.stats._means import Interval, network_interval
from whycheck.studies.bench.analysis import (
    annotate,
    facts,
    paired_scores,
    pooled,
    stratify,
)
from whycheck.studies.bench.metrics import PAIRS_AND_SETS
from whycheck.studies.planted.labels import is_the_truth, marked

_LONGEST_HEADER = 22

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


def short_names(run: Run) -> dict[str, str]:
    """Each data set's name in headers."""
    return {
        name: name if len(name) <= _LONGEST_HEADER and name.isprintable() else f"data set {number}"
        for number, name in enumerate(run.manifest.settings["datasets"], start=1)
    }


def _ranking_attributes(run: Run) -> list[str]:
    """The run's explainers, less those that gave only pairs or sets."""
    table = annotate(run.table)
    begun, ranked = set(table["explainer"]), table[table["metric"] == "exact_match"]["explainer"]
    others = begun - set(ranked)
    return [label for label in run.manifest.settings["explainers"] if label not in others]


def exact_matches(run: Run) -> Iterator[Sheet]:
    labels = _ranking_attributes(run)
    ranked = " by absolute value" if run.manifest.settings["ranking"] == "absolute" else ""
    for title, columns in _panels(run) if labels else ():
        present = {metric for rows in columns.values() for metric in rows["metric"].unique()}
        scores = [
            [marked(label), *(_cell(_of(rows, "exact_match", label)) for rows in columns.values())]
            for label in labels
        ]
        references: list[list[Cell]] = [
            [name, *(_mean(_of(rows, metric)) for rows in columns.values())]
            for metric, name in _REFERENCES.items()
            if metric in present or metric != "linear_svm_accuracy"
        ]
        training = _training(run, columns, present)
        caption = (
            f"Percent of test rows in which every relevant attribute outranks all others{ranked}, "
            f"± the longer side of the 95% interval over {_unit(run)}."
        )
        if "rule_agreement" in present:
            caption += (
                " Agreement is the percent of independently drawn rows on which the model follows "
                "the rule: trained on the table's own rows, and as it was scored."
            )
        yield Sheet(
            f"Exact match{title}",
            caption,
            ["explainer", *columns],
            [scores, references, training],
            terms={str(name): _TERMS[str(name)] for name, *_ in [*references, training[0]]},
            shades=[
                [_of(rows, "exact_match", label)["value"].mean() for rows in columns.values()]
                for label in labels
            ],
        )


def pair_and_set_scores(run: Run) -> Iterator[Sheet]:
    """A sheet for each of those scores that some explainer has."""
    for name, metric in PAIRS_AND_SETS.items():
        labels = run.table.loc[run.table["metric"] == name, "explainer"].unique()
        for title, columns in _panels(run) if len(labels) else ():
            own = [[_of(rows, name, label) for rows in columns.values()] for label in labels]
            yield Sheet(
                f"{metric.title[0].upper()}{metric.title[1:]}{title}",
                f"{metric.in_report} ± is the longer side of the 95% interval over {_unit(run)}.",
                ["explainer", *columns],
                [[[label, *map(_cell, row)] for label, row in zip(labels, own, strict=True)]],
                shades=[[rows["value"].mean() for rows in row] for row in own],
            )


def _training(run: Run, columns: Columns, present: set[str]) -> list[list[Cell]]:
    passed = [_of(rows, "passed_gate")["value"] for rows in columns.values()]
    explained = [_of(rows, "rows_explained")["value"].sum() for rows in columns.values()]
    agreements: list[list[Cell]] = [
        [name, *(_mean(_of(rows, metric)) for rows in columns.values())]
        for metric, name in _AGREEMENTS.items()
        if metric in present
    ]
    return [
        [f"{_unit(run)} at 100%", *(f"{each.sum():.0f} of {len(each)}" for each in passed)],
        *agreements,
        ["rows explained", *(Number(count, ",.0f") for count in explained)],
    ]


def _unit(run: Run) -> str:
    return "models" if "models" in run.manifest.settings else "networks"


def _panels(run: Run) -> Iterator[tuple[str, Columns]]:
    """Data sets side by side; or, where setups are compared, a panel of those for each."""
    table, short = annotate(run.table), short_names(run)
    by_dataset = {name: table[table["dataset"] == name] for name in short}
    if (table.loc[table["explainer"] != "", "setup"] == "").all():
        yield "", {short[name]: rows for name, rows in by_dataset.items()}
        return
    for name, rows in by_dataset.items():
        columns, facts = {}, rows[rows["explainer"] == ""]
        for setup, own in rows[rows["explainer"] != ""].groupby("setup", sort=False):
            model, encoding = own[["model", "encoding"]].iloc[0]
            shared = facts["model"].eq("") | facts["model"].eq(model) & facts["encoding"].eq(
                encoding
            )
            columns[str(setup)] = pd.concat([own, facts[shared]])
        if columns:
            yield f" on {short[name]}", columns


def _of(rows: pd.DataFrame, metric: str, explainer: str = "") -> pd.DataFrame:
    return rows[(rows["metric"] == metric) & (rows["explainer"] == explainer)]


def _mean(rows: pd.DataFrame) -> Cell:
    return Number.percent(rows["value"].mean()) if rows["value"].count() else None


def _cell(rows: pd.DataFrame) -> Cell:
    scored = rows[rows["status"] == "ok"]
    if rows.empty:
        return "not run"
    if scored.empty:
        return "failed" if (rows["status"] == "failed").any() else "skipped"
    share = f"{len(scored)} of {len(rows)}" if len(scored) < len(rows) else ""
    return with_margin(pooled(scored), share)


def pooled_cell(rows: pd.DataFrame, label: str) -> Cell:
    """An explainer's mean over data sets, from every explainer's results for one metric."""
    scored, own = rows[rows["status"] == "ok"], rows[rows["explainer"] == label]
    if not own["status"].eq("ok").any():
        return _cell(own) if len(own) else None
    most, own = scored.groupby("explainer").size().max(), own[own["status"] == "ok"]
    mean, aside = pooled(own), f"{len(own)} of {most}" if len(own) < most else ""
    # The error of an exact method has no margin.
    return Number.percent(0, aside=aside) if mean.high < 1e-9 else with_margin(mean, aside)


def with_margin(interval: Interval, aside: str = "") -> Number:
    """The mean in percent, with the longer side of its interval."""
    return Number.percent(interval.mean, interval.reach, aside)


def graded_scores(run: Run) -> Iterator[Sheet]:
    table, extra = annotate(run.table), run.manifest.settings.get("metrics", [])
    scored = table[(table["status"] == "ok") & (table["explainer"] != "")]
    # A run from before a metric was added has none of it.
    graded = [name for name in _GRADED if scored["metric"].eq(name).any()]
    terms = {_GRADED[name].title: _GRADED[name].in_report for name in graded}
    for setup, rows in scored.groupby("setup", sort=False):
        most, body = rows.groupby(["explainer", "metric"]).size().max(), []
        for label in run.manifest.settings["explainers"]:
            own = rows[rows["explainer"] == label]
            if _of(own, "exact_match", label).empty:
                continue
            cells = [with_margin(pooled(_of(own, metric, label))) for metric in graded]
            cells += [Number(_of(own, metric, label)["value"].mean(), ".3g") for metric in extra]
            seconds = _of(own, "seconds", label)["value"]
            share = f"{len(seconds)} of {most}" if len(seconds) < most else ""
            impossible = _mean(_of(own, "impossible_share", label))
            body.append([marked(label, share), *cells, impossible, Number(seconds.median())])
        if not body:
            continue
        yield Sheet(
            with_setup("Graded scores", setup),
            "Percent, averaged over data sets; `whycheck list` defines them. Impossible: the rows "
            "sent to the model that no attribute values encode to. Seconds: the median for a fold.",
            ["explainer", *terms, *extra, "impossible", "seconds"],
            [body],
            terms=terms | {name: _TERMS[name] for name in ("impossible", "seconds")},
        )


def overall_charts(cells: pd.DataFrame) -> Iterator[Chart]:
    scores = paired_scores(cells) if cells["setup"].nunique() == 1 else pd.DataFrame()
    if scores.empty:
        return
    marks = []
    for label in (each for each in map(str, scores) if not is_the_truth(each)):
        mean, low, high = network_interval(*stratify(scores[label]))
        marks.append(Mark(label, look_of(label), 100 * mean, 100 * low, 100 * high))
    if len(marks) > 1:
        yield Chart(
            "Exact match over all data sets",
            partial(interval_plot, sorted(marks, key=lambda mark: -mark.mean), MEASURE),
            f"Means, with 95% intervals that a mark may hide.{left_out(cells, scores)}",
        )


def left_out(cells: pd.DataFrame, scores: pd.DataFrame) -> str:
    absent = [label for label in cells["explainer"].unique() if label not in scores]
    return f" Left out, for lack of some scores: {listed(absent)}." if absent else ""


def with_setup(text: str, setup: object) -> str:
    """A title or name, with the model, encoding and players that it is about, if they vary."""
    return f"{text} with {setup}" if setup else text


def setup_sheets(run: Run, cells: pd.DataFrame) -> Iterator[Sheet]:
    paired = {str(setup): paired_scores(own) for setup, own in cells.groupby("setup", sort=False)}
    paired = {setup: scores for setup, scores in paired.items() if len(scores)}
    scored = [set(scores.index.get_level_values("dataset")) for scores in paired.values()]
    if len(paired) < 2 or len(shared := sorted(set.intersection(*scored))) < 2:
        return
    labels = _ranking_attributes(run)
    estimates = [
        [
            network_interval(*stratify(scores[label].loc[shared])) if label in scores else None
            for scores in paired.values()
        ]
        for label in labels
    ]
    body = [
        [marked(label), *(with_margin(each) if each else None for each in row)]
        for label, row in zip(labels, estimates, strict=True)
    ]
    yield Sheet(
        "By model, encoding and players",
        f"Exact match, averaged over the {len(shared)} data sets that every column has a score on. "
        "A dash marks an explainer that lacks a score on some fold.",
        ["explainer", *paired],
        [body],
        shades=[[each.mean if each else np.nan for each in row] for row in estimates],
    )


def growth_charts(run: Run, cells: pd.DataFrame) -> Iterator[Chart]:
    chance = facts(run.table, "chance")
    for suite in ("linear", "nonlinear"):
        rows = cells[cells["dataset"].isin(SUITES[suite]) & cells["truth"].ne("file")]
        for setup, own in rows[rows["status"] == "ok"].groupby("setup", sort=False):
            means = own.groupby(["dataset", "explainer"])["value"].mean().unstack()
            names = [label for label in map(str, means) if not is_the_truth(label)]
            if len(means) > 1 and names:
                curves = 100 * means.rename(index=lambda name: len(Rule(RULES[name]).columns))
                floors = chance.reindex(means.index)
                yield Chart(
                    with_setup(f"{suite.title()} rules", setup),
                    partial(
                        line_plot,
                        curves.sort_index()[names],
                        "features in the rule",
                        MEASURE,
                        percents=True,
                    ),
                    "" if floors.hasnans else f"Chance is at most {percent(floors.max())}%.",
                )
