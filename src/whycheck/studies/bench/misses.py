"""Where explainers miss and why: by cause, by input pattern, and one example at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import listed, shortened
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.shapley import Shapley
from whycheck.explainers.shapley_sampling import KernelShap
from whycheck.report.document import Cell, Chart, Number, Section, Sheet
from whycheck.report.plots import stacked_losses
from whycheck.report.scores import percent_score
from whycheck.stats._means import Interval, network_interval
from whycheck.stats._ranks import leaders
from whycheck.studies.bench import analysis
from whycheck.studies.bench.analysis import FOLD, SETUP, Benchmark
from whycheck.studies.contenders import Column, explainer_sheet, is_contender, of_contenders
from whycheck.studies.tidy import parts_with, select
from whycheck.tables.stored import stored_rows

_CASE = ["dataset", *SETUP]
_MERGED = "model and background"
_CAUSES = {
    "definition": "Lost by the rule's own Shapley values: they and relevance are different ideas.",
    "model": "Lost on top by the model's Shapley values against all training rows: its quirks.",
    "background": "Lost on top by exact values against KernelSHAP's few centres or rows.",
    _MERGED: "Lost on top by the model's exact values against KernelSHAP's few centres or rows. "
    "Add the explainer `shapley` to the run to tell the two apart.",
    "sampling": "Lost on top by KernelSHAP, which estimates those values from some coalitions.",
}

_MOST_CASES, _MOST_PATTERNS, _MOST_SHOWN, _LEAST_OTHERS = 3, 8, 7, 2
_LONGEST_PATTERN, _MANY_PATTERNS = 20, 32


def losses_section(bench: Benchmark) -> Section:
    of_rule = analysis.facts(bench.table, "rule_shapley")
    # Each step adds one shortcut to the last. That holds at their default settings only.
    steps, causes = [ExactShapley.name, KernelShap.name], ["definition", _MERGED, "sampling"]
    if Shapley.name in bench.labels:
        steps, causes = [Shapley.name, *steps], [name for name in _CAUSES if name != _MERGED]
    chosen = select(bench.matches, explainer=steps, dataset=list(of_rule.index))
    losses: dict[str, list[Interval]] = {}
    perfect = []
    for (dataset, setup), rows in chosen.groupby(["dataset", "setup"], sort=False):
        by_fold = rows.pivot(index=[*FOLD, "rows"], columns="explainer", values="value")
        by_fold = by_fold.reindex(columns=steps).dropna()
        scores = by_fold.to_numpy().T
        name = f"{bench.names[str(dataset)]} {setup!s}".strip()
        ceiling = np.array([of_rule[str(dataset)]])
        if scores.size and min(ceiling.item(), scores.min()) == 1:
            perfect.append(name)
        elif scores.size:
            gaps = [before - after for before, after in pairwise([np.ones(1), ceiling, *scores])]
            _, explained = analysis.stratify(by_fold[KernelShap.name])
            losses[name] = [network_interval([gap], explained, least=-1) for gap in gaps]
            losses[name].append(network_interval([1 - scores[-1]], explained))
    title, points = "Why KernelSHAP misses", []
    if perfect:
        names = listed((f"`{name}`" for name in perfect), 8)
        points.append(f"Nothing is lost at any step on {names}.")
    if not losses:
        return Section(title, points=points)
    means = pd.DataFrame(
        [[100 * each.mean for each in row[:-1]] for row in losses.values()], list(losses), causes
    )
    sheet = Sheet(
        "Points lost",
        "± is the longer side of the 95% interval. Where rows are sampled, the model's part also "
        "holds the luck of that sample; under column players, the harm of perturbing columns.",
        ["data set", *causes, "in all"],
        [[[name, *map(_lost, row[:-1]), percent_score(row[-1])] for name, row in losses.items()]],
        terms={name: _CAUSES[name] for name in causes},
    )
    return Section(
        title,
        "The points of exact match between KernelSHAP and 100% have four causes. A negative part "
        "is a gain: one error happens to undo another.",
        [Chart("Points lost, by cause", partial(stacked_losses, means, "points of exact match"))],
        [sheet],
        points,
    )


def _lost(loss: Interval) -> Number:
    return replace(percent_score(loss, span=(-1, 1)), value=100 * loss.mean, spec="z.1f")


def hardest_patterns(bench: Benchmark) -> Iterator[Sheet]:
    failures = of_contenders(bench.failures)
    body: list[list[Cell]] = []
    for name, rows in failures.groupby("dataset", sort=False):
        totals = rows.groupby("pattern")[["wrong", "explained"]].sum()
        # Most failures beyond its share, since the highest rate is often a rare pattern's luck.
        expected = totals["explained"] * totals["wrong"].sum() / totals["explained"].sum()
        worst = leaders(totals["wrong"] - expected)
        here, elsewhere = totals.loc[worst].sum(), totals.drop(worst).sum()
        if here["wrong"] and elsewhere["explained"]:
            rates = [Number.percent(n["wrong"] / n["explained"]) for n in (here, elsewhere)]
            others = f" and {len(worst) - 1:,} as bad" if len(worst) > 1 else ""
            body.append([bench.names[str(name)], worst[0] + others, *rates])
    if body:
        yield Sheet(
            "Where explainers fail",
            "The input pattern with the most excess failures, and the percent of explanations "
            "that are wrong, over all ranked explainers.",
            ["data set", "pattern", "there", "elsewhere"],
            [body],
            text_columns=2,
        )


def hardest_sections(bench: Benchmark) -> Iterator[Section]:
    """Show the patterns and an example row of the hardest data sets, under their hardest setups."""
    ranked = of_contenders(select(bench.matches, status="ok"))
    means = ranked.groupby(["setup", *_CASE], sort=False)["value"].mean().sort_values(kind="stable")
    cases = means.reset_index().drop_duplicates("dataset").to_dict("records")
    # Of hundreds of patterns, the worst few only show that everything fails there.
    many = {
        name for name, data in bench.data.items() if len(data["pattern_names"]) > _MANY_PATTERNS
    }
    few_first = sorted(cases, key=lambda case: case["dataset"] in many)
    by_pattern = [sheet for case in few_first[:_MOST_CASES] for sheet in _patterns(bench, case)]
    yield Section(
        "Where explainers fail",
        "A pattern is a combination of the attributes that the label depends on.",
        sheets=[*hardest_patterns(bench), *by_pattern],
    )
    yield Section(
        "Example rows",
        "For each of the hardest data sets, the row of the first fold on which the explainers are "
        "most evenly split between right and wrong. Each explainer's attributions are divided by "
        "its largest: blue speaks for the row's class, and orange against. An explanation is right "
        "if all relevant attributes (✓) come before all others"
        + (", by absolute value." if bench.is_absolute else ".")
        + " It is judged before rounding.",
        sheets=[sheet for case in cases[:_MOST_CASES] for sheet in _example(bench, case)],
    )


def _patterns(bench: Benchmark, case: Mapping[Any, Any]) -> Iterator[Sheet]:
    failures = select(bench.failures, **{name: case[name] for name in _CASE})
    ranked = of_contenders(failures)
    wrong = ranked.groupby("pattern", sort=False)["wrong"].sum()
    if len(wrong) < 2 or not wrong.any():
        return
    shown = wrong.sort_values(ascending=False, kind="stable").index[:_MOST_PATTERNS]
    rates = ranked.pivot_table("failure_rate", "explainer", "pattern", sort=False)[shown]
    counts = failures.groupby("pattern")["explained"].max()[shown]
    part = f": {len(shown)} of {len(wrong):,} patterns" if len(shown) < len(wrong) else ""
    is_long = max(map(len, shown)) > _LONGEST_PATTERN
    letters = dict(zip(ascii_uppercase, shown, strict=False)) if is_long else {}
    headers = zip(letters or shown, shown, strict=True)
    sheet = explainer_sheet(
        f"Misses on {bench.place(case['dataset'], case['setup'])}{part}",
        "The percent of explanations that miss the exact match, on the patterns with the most "
        "misses. Darker is worse.",
        rates.index,
        [Column.of(header, rates[pattern], "%") for header, pattern in headers],
        full_shade=-100,
    )
    explained: list[Cell] = ["rows explained", *(Number(count, ",.0f") for count in counts)]
    yield replace(sheet, sections=[sheet.rows, [explained]], abbreviations=letters)


def _example(bench: Benchmark, case: Mapping[Any, Any]) -> Iterator[Sheet]:
    data = bench.data.get(case["dataset"])
    parts = parts_with(bench.run, "attributions", **{name: case[name] for name in _CASE})
    stored = {part.rows[0].explainer: part.arrays for part in parts}
    votes = [arrays["correct"] for label, arrays in stored.items() if is_contender(label)]
    if data is None or not votes:
        return
    # Just under a half, so that of two rows that are equally split, the harder one is taken.
    place = int(np.abs(np.mean(votes, axis=0) - 0.499).argmin())
    row = int(next(iter(stored.values()))["rows"][place])
    values = np.nan_to_num([arrays["attributions"][place] for arrays in stored.values()])
    largest = np.abs(values).max(axis=1, keepdims=True)
    values, relevant = values / np.where(largest > 0, largest, 1), data["relevant"][row]
    ranked = values[[is_contender(label) for label in stored]]
    columns = _telling(np.abs(ranked) if bench.is_absolute else ranked, relevant)
    levels = stored_rows(data, np.array([row])).iloc[0]
    shown = []
    for n in columns:
        header = "✓ " * bool(relevant[n]) + shortened(levels.index[n])
        header += f" = {shortened(str(levels.iloc[n]))}" * bench.run.shows_rows
        shown.append(Column.of(header, pd.Series(values[:, n], list(stored)), "z.2f"))
    outcomes = {label: "right" if stored[label]["correct"][place] else "wrong" for label in stored}
    caption = f"Its class is `{data['classes'][data['labels'][row]]}`."
    if len(columns) < len(relevant):
        caption += (
            f" Shown are {len(columns)} of {len(relevant)} attributes: the relevant ones and their "
            "strongest rivals. A miss may be due to another."
        )
    title = f"Row {row} of {bench.place(case['dataset'], case['setup'])}"
    yield explainer_sheet(
        title, caption, stored, [*shown, Column("outcome", outcomes)], full_shade=1
    )


def _telling(values: Floats, relevant: Mask) -> Indices:
    """Pick the relevant attributes, and then the others that come nearest to outranking one."""
    lead = values - values[:, relevant].min(axis=1, keepdims=True)
    others = np.flatnonzero(~relevant)
    others = others[np.argsort(-lead[:, others].max(axis=0), kind="stable")]
    room = max(_LEAST_OTHERS, _MOST_SHOWN - relevant.sum())
    return np.concatenate([np.flatnonzero(relevant), others[:room]])
