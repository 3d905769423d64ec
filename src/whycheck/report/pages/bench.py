"""The report of a benchmark run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent
from whycheck.report.bench_notes import bench_notes, bench_setbacks, marked
from whycheck.report.bench_tables import exact_matches, graded_scores, with_margin
from whycheck.report.figures.plots import Point, line_plot, scatter_plot
from whycheck.report.figures.style import look_of
from whycheck.report.pages.bench_causes import losses_section
from whycheck.report.pages.bench_rows import example_section, hardest_cases, pattern_section
from whycheck.report.pages.page import Chart, Finding, Page, Section, run_page
from whycheck.report.view import Sheet
from whycheck.rules.suites import SUITES
from whycheck.runs.run import Run
from whycheck.stats._means import estimate_mean
from whycheck.studies.bench.summary import SETUP, facts, with_setups
from whycheck.studies.bench.verdict import state_verdict

_FOLD = ["dataset", "repeat", "fold"]
_MEASURE = "exact match, % of rows"
_LIMIT = (
    "These scores are for models that get every row right, on data whose deciding attributes are "
    "known. They need not carry over to another model: `whycheck audit` tests that one."
)


def bench_page(run: Run) -> Page:
    settings, table = run.manifest.settings, with_setups(run.table)
    cells = table[table["metric"] == "exact_match"]
    hardest = hardest_cases(cells)
    graded = "Percent, averaged over data sets, ± half the 95% interval."
    evidence = [
        Section(
            "Exact match",
            "An attribute is relevant in a row if it helps to decide that row's label. Darker is "
            "better.",
            sheets=list(exact_matches(run)),
        ),
        Section("By model, encoding and players", sheets=list(_by_setup(run, cells))),
        Section(
            "As rules grow",
            "Exact match against the number of features that the rule uses. The heat map above "
            "gives each point's interval.",
            list(_growth(run, cells)),
        ),
        Section(
            "Quality against cost",
            "Exact match, averaged over data sets, against queries: the rows that an explainer "
            "asks the model about, repeats included. Up and to the left is better.",
            list(_costs(table, cells)),
        ),
        losses_section(run, cells),
        pattern_section(run, hardest),
        example_section(run, hardest),
        Section(
            "Graded scores",
            "Exact match gives nothing for a near miss. These scores do, and higher is better.",
            sheets=[replace(sheet, caption=graded) for sheet in graded_scores(run)],
        ),
    ]
    return run_page(
        run,
        "Which explainers find the attributes that decide the label?",
        f"{counted(len(settings['explainers']), 'explainer')} on "
        f"{counted(len(settings['datasets']), 'data set')} ({listed(settings['datasets'], 5)}), "
        f"with {counted(settings['repeats'], 'repeat')} of {settings['folds']} folds.",
        [Finding.of(paragraph) for paragraph in state_verdict(run.table).split("\n\n")],
        evidence,
        setbacks=bench_setbacks(run),
        notes=[_LIMIT, *bench_notes(run)],
    )


def _paired(cells: pd.DataFrame) -> pd.DataFrame:
    """Finished folds x the explainers that have a score on every one, as in the verdict."""
    outcomes = cells.groupby(_FOLD)["explainer"].transform("size")
    scores = cells[outcomes == outcomes.max()].pivot(
        index=_FOLD, columns="explainer", values="value"
    )
    return pd.DataFrame(scores.dropna(how="all").dropna(axis=1))


def _by_setup(run: Run, cells: pd.DataFrame) -> Iterator[Sheet]:
    paired = {str(setup): _paired(own) for setup, own in cells.groupby("setup", sort=False)}
    paired = {setup: scores for setup, scores in paired.items() if len(scores)}
    scored = [set(scores.index.get_level_values("dataset")) for scores in paired.values()]
    if len(paired) < 2 or len(shared := sorted(set.intersection(*scored))) < 2:
        return
    labels = run.manifest.settings["explainers"]
    estimates = [
        [
            estimate_mean([scores.loc[name][label].to_numpy() for name in shared])
            if label in scores
            else None
            for scores in paired.values()
        ]
        for label in labels
    ]
    body = [
        [marked(label), *(with_margin(each) if each else "-" for each in row)]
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


def _growth(run: Run, cells: pd.DataFrame) -> Iterator[Chart]:
    chance = facts(run.table, "chance")
    for suite in ("linear", "nonlinear"):
        rows = cells[cells["dataset"].isin(SUITES[suite]) & cells["truth"].ne("file")]
        for setup, own in rows[rows["status"] == "ok"].groupby("setup", sort=False):
            means = own.groupby(["dataset", "explainer"])["value"].mean().unstack()
            names = [label for label in map(str, means) if marked(label) == label]
            if len(means) > 1 and names:
                curves = 100 * means.rename(index=lambda name: int(name.rpartition("_")[2]))
                yield Chart(
                    f"{suite.title()} rules" + f" with {setup!s}" * bool(setup),
                    partial(
                        line_plot, curves.sort_index()[names], "features in the rule", _MEASURE
                    ),
                    f"Chance is at most {percent(chance.reindex(means.index).max())}%."
                    * means.index.isin(chance.index).all().item(),
                )


def _costs(table: pd.DataFrame, cells: pd.DataFrame) -> Iterator[Chart]:
    fit = [*_FOLD, *SETUP[:2]]
    explained = table.loc[table["metric"] == "rows_explained", [*fit, "value"]]
    asked = table[table["metric"] == "queries"].merge(explained, on=fit, suffixes=("", "_rows"))
    for setup, own in cells.groupby("setup", sort=False):
        means = _paired(own).groupby(level="dataset").mean().mean().dropna()
        totals = asked[asked["setup"] == setup].groupby("explainer")[["value", "value_rows"]].sum()
        calls = (totals["value"] / totals["value_rows"]).to_dict()
        points = [
            Point(label, look_of(label), calls[label], 100 * mean)
            for label, mean in zip(means.index, means, strict=True)
            if label in calls and marked(label) == label
        ]
        if len(points) > 1:
            absent = [label for label in own["explainer"].unique() if label not in means]
            yield Chart(
                "Exact match against queries" + f" with {setup!s}" * bool(setup),
                partial(scatter_plot, points, "queries for each row", _MEASURE, counts=True),
                f"Left out, for lack of some scores: {listed(absent)}." * bool(absent),
            )
