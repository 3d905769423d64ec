"""The terminal summary of a benchmark run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from rich.console import RenderableType

from whycheck._errors import counted, listed, percent
from whycheck.explainers.minimal_flips import MinimalFlips
from whycheck.plugins.specs import name_of
from whycheck.report.terminal import bullets, plain, tables
from whycheck.report.view import View
from whycheck.runs.run import Run
from whycheck.stats._means import Estimate, estimate_mean
from whycheck.studies.bench.summary import facts, failures_by_pattern, summarise
from whycheck.studies.bench.verdict import is_contender, state_verdict

_LONGEST_HEADER = 22
_GRADED = {
    "precision_at_k": "precision@k",
    "average_precision": "avg precision",
    "roc_auc": "ROC AUC",
    "relevance_mass": "mass",
}


def _blocks(run: Run, width: int) -> Iterator[RenderableType]:
    datasets = run.manifest.settings["datasets"]
    short = {
        name: name if len(name) <= _LONGEST_HEADER and name.isprintable() else f"data set {number}"
        for number, name in enumerate(datasets, start=1)
    }
    if run.missing:
        planned = len(run.parts) + run.missing
        yield plain(f"This run is partial: {run.missing:,} of {planned:,} results are missing.\n")
    yield from _exact_matches(run, short, width)
    yield from _graded(run, width)
    yield from _hardest_patterns(failures_by_pattern(run.parts), short, width)
    if notes := list(_notes(run, short)):
        yield plain("Notes", "bold")
        yield bullets(notes)
        yield plain("")
    yield plain("Verdict", "bold")
    yield plain(state_verdict(run.table))


def _exact_matches(run: Run, short: dict[str, str], width: int) -> Iterator[RenderableType]:
    table, settings = run.table, run.manifest.settings
    matches = table[table["metric"] == "exact_match"]
    cells = {key: _cell(rows) for key, rows in matches.groupby(["explainer", "dataset"])}
    scores = [
        [_marked(label), *(cells.get((label, name), "not run") for name in short)]
        for label in settings["explainers"]
    ]

    def fact_row(title: str, metric: str) -> list[str]:
        values = facts(table, metric)
        return [title, *(percent(values[name]) if name in values else "-" for name in short)]

    passed, explained = facts(table, "passed_gate"), facts(table, "rows_explained")
    trained = table.loc[table["metric"] == "passed_gate", "dataset"].value_counts()
    references = [fact_row("chance", "chance"), fact_row("Shapley of the rule", "rule_shapley")]
    if (table["metric"] == "linear_svm_accuracy").any():
        references.append(fact_row("linear SVM accuracy", "linear_svm_accuracy"))
    counts = [
        ["networks at 100%", *(f"{passed.get(n, 0):.0f} of {trained.get(n, 0)}" for n in short)],
        ["rows explained", *(f"{explained.get(name, 0):,.0f}" for name in short)],
    ]
    ranked = " by absolute value" if settings["ranking"] == "absolute" else ""
    yield plain("Exact match", "bold")
    yield plain(
        f"Percent of test rows in which every relevant attribute outranks all others{ranked}, "
        "± half the 95% interval over networks.\n"
    )
    yield from tables(["explainer", *short.values()], [scores, references, counts], width)


def _cell(rows: pd.DataFrame) -> str:
    values = rows.loc[rows["status"] == "ok", "value"].to_numpy()
    if not len(values):
        return "failed" if (rows["status"] == "failed").any() else "skipped"
    share = f" ({len(values)} of {len(rows)})" if len(values) < len(rows) else ""
    return _with_margin(estimate_mean([values])) + share


def _with_margin(estimate: Estimate) -> str:
    # No share lies further from the mean than 0 or 1 does.
    reach = min(estimate.margin, max(estimate.mean, 1 - estimate.mean))
    margin = "" if np.isnan(estimate.margin) else f" ±{100 * reach:.1f}"
    return percent(estimate.mean) + margin


def _marked(label: str) -> str:
    return f"{label} *" if name_of(label) == MinimalFlips.name else label


def _graded(run: Run, width: int) -> Iterator[RenderableType]:
    table = run.table
    scored = table[(table["status"] == "ok") & (table["explainer"] != "")]
    most = scored.groupby(["explainer", "metric"]).size().max()
    body = []
    for label in run.manifest.settings["explainers"]:
        own = scored[scored["explainer"] == label]
        if own.empty:
            continue
        cells = []
        for metric in _GRADED:
            by_dataset = own[own["metric"] == metric].groupby("dataset")["value"]
            estimate = estimate_mean([values.to_numpy() for _, values in by_dataset])
            cells.append(_with_margin(estimate))
        seconds = own.loc[own["metric"] == "seconds", "value"]
        share = f" ({len(seconds)} of {most})" if len(seconds) < most else ""
        body.append([_marked(label) + share, *cells, f"{seconds.median():.3f}"])
    if body:
        yield plain("Graded scores", "bold")
        yield plain(
            "Percent, averaged over data sets; `whycheck list` defines them. "
            "Seconds are the median for one network.\n"
        )
        yield from tables(["explainer", *_GRADED.values(), "seconds"], [body], width)


def _hardest_patterns(
    failures: pd.DataFrame, short: dict[str, str], width: int
) -> Iterator[RenderableType]:
    pooled = failures[failures["explainer"].map(is_contender).astype(bool)]
    body = []
    for name, rows in pooled.groupby("dataset", sort=False):
        totals = rows.groupby("pattern")[["wrong", "explained"]].sum()
        # Most failures beyond its share, since the highest rate is often a rare pattern's luck.
        expected = totals["explained"] * totals["wrong"].sum() / totals["explained"].sum()
        pattern = (totals["wrong"] - expected).idxmax()
        here, elsewhere = totals.loc[[pattern]].sum(), totals.drop(pattern).sum()
        if here["wrong"] and elsewhere["explained"]:
            rates = [percent(each["wrong"] / each["explained"]) for each in (here, elsewhere)]
            body.append([short[str(name)], str(pattern), *rates])
    if body:
        yield plain("Where explainers fail", "bold")
        yield plain(
            "The input pattern with the most excess failures, and the percent of explanations "
            "that are wrong, over all ranked explainers.\n"
        )
        yield from tables(["data set", "pattern", "there", "elsewhere"], [body], width, left=2)


def _notes(run: Run, short: dict[str, str]) -> Iterator[str]:
    table, settings = run.table, run.manifest.settings
    yield from (f"{alias} is `{name}`." for name, alias in short.items() if alias != name)
    if any(_marked(label) != label for label in settings["explainers"]):
        yield (
            "minimal_flips (*) computes the same concept as the truth, so its score shows nothing "
            "about its merit, and it is not ranked."
        )
    rows, left_out = facts(table, "rows"), facts(table, "rows_left_out")
    for name in rows.index:
        if left_out[name]:
            yield (
                f"{short[name]}: {left_out[name]:,.0f} of {rows[name]:,.0f} rows are left out, "
                "because all of their attributes are relevant or none is."
            )
        if rows[name] - left_out[name] > settings["max_rows"]:
            yield (
                f"{short[name]}: each repeat explains a sample of about {settings['max_rows']:,} "
                "rows. Raise --max-rows for more."
            )
    noted = table[(table["metric"] == "exact_match") & (table["note"] != "")]
    for (status, note), cells in noted.groupby(["status", "note"], sort=False):
        labels = cells["explainer"].unique()
        who = (
            "every explainer" if 1 < len(labels) == len(settings["explainers"]) else listed(labels)
        )
        where = listed(short[name] for name in cells["dataset"].unique())
        folds = counted(len(cells.drop_duplicates(["dataset", "repeat", "fold"])), "fold")
        outcome = {"ok": "", "skipped": f" was skipped in {folds}", "failed": f" failed in {folds}"}
        yield f"{who} on {where}{outcome[str(status)]}: {str(note).rstrip('.')}."


BENCH_VIEW = View(
    summary=lambda run: summarise(run.table),
    verdict=lambda run: state_verdict(run.table),
    blocks=_blocks,
    details={"failures": lambda run: failures_by_pattern(run.parts)},
)
