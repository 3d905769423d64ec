"""Reads an audit's results: scores, costs and attributions, pooled over its tasks."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whycheck._arrays import Floats, Indices
from whycheck._errors import listed
from whycheck.explainers.controls import Constant
from whycheck.metrics.behaviour import rank_correlation
from whycheck.report.scores import score_columns
from whycheck.runs.run import Run
from whycheck.runs.task import Part
from whycheck.stats._means import estimate_over_batches
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.tasks import TRUTH_PART
from whycheck.studies.tidy import select
from whycheck.tables.stored import Arrays, stored_rows

COSTS = ("model_calls", "seconds")
_WORST_ROWS, _SHOWN, _ROUNDING = 5, 3, 1e-4


def described(run: Run) -> Arrays:
    return next(iter(run.data().values()), {})


def asks_questions(run: Run) -> bool:
    """Tell whether the run holds the questions' scores, which came with the control `constant`."""
    return Constant.name in run.manifest.settings["explainers"]


def _tasks(run: Run, truth: str) -> Iterator[list[Part]]:
    """The explainers' parts, for each task that has them all: a half-done one would favour some."""
    by_task: dict[tuple[str, int | None], list[Part]] = {}
    for part in run.parts:
        row = part.rows[0]
        if row.explainer and row.truth == truth:
            by_task.setdefault((row.dataset, row.fold), []).append(part)
    everyone = len(run.manifest.settings["explainers"])
    return (parts for parts in by_task.values() if len(parts) == everyone)


def by_row(run: Run, metric: str, truth: str = "flips") -> pd.DataFrame:
    """Rows x explainers, NaN where there is no score. The index is the data set and the row."""
    labels = run.manifest.settings["explainers"]
    datasets, rows, pieces = [], [], [np.zeros((0, len(labels)))]
    for parts in _tasks(run, truth):
        if scored := [each for each in parts if "scores" in each.arrays]:
            own = scored[0].arrays["rows"].tolist()
            datasets += [scored[0].rows[0].dataset] * len(own)
            rows += own
            pieces.append(np.full((len(own), len(labels)), np.nan))
        for part in scored:
            position = [row.metric for row in part.rows].index(metric)
            pieces[-1][:, labels.index(part.rows[0].explainer)] = part.arrays["scores"][position]
    index = pd.MultiIndex.from_arrays([datasets, rows])
    return pd.DataFrame(np.vstack(pieces), index, labels).dropna(how="all")


def stacked(run: Run, explainer: str, name: str) -> pd.DataFrame:
    """One of an explainer's arrays over all tasks, by row of the table. For "", the truth's."""
    pieces = [
        pd.DataFrame(part.arrays[name], index=part.arrays["rows"])
        for part in run.parts
        if (part.rows[0].explainer, part.rows[0].truth) == (explainer, "flips")
        and (explainer or part.name == TRUTH_PART)
        and name in part.arrays
    ]
    return pd.concat(pieces) if pieces else pd.DataFrame()


def batches_of(run: Run, scores: pd.DataFrame) -> Indices:
    """The batch of each row in a table from `by_row`. A row without one counts as its own."""
    known = {
        (part.rows[0].dataset, row): batch
        for part in run.parts
        if "batches" in part.arrays
        for row, batch in zip(part.arrays["rows"].tolist(), part.arrays["batches"], strict=True)
    }
    return np.array([known.get(key, -1 - n) for n, key in enumerate(scores.index)], dtype=np.int64)


def costs(run: Run) -> pd.DataFrame:
    """Explainers x the model calls and seconds for each explained row, and the impossible share."""
    records = [
        {"explainer": part.rows[0].explainer, "rows": len(part.arrays["rows"])}
        | {row.metric: row.value for row in part.rows}
        for parts in _tasks(run, "flips")
        for part in parts
        if "scores" in part.arrays
    ]
    table = pd.DataFrame(records).reindex(columns=["explainer", "rows", *COSTS, "impossible_share"])
    grouped = table.groupby("explainer", sort=False)
    per_row = grouped[list(COSTS)].sum().div(grouped["rows"].sum(), axis=0)
    return per_row.assign(impossible_share=grouped["impossible_share"].mean())


def summarise(run: Run) -> pd.DataFrame:
    """Return one row for each explainer and score, with its interval over the audited rows."""
    results = run.table[run.table["explainer"] != ""]
    results = results[~results["metric"].isin([*COSTS, "queries", "impossible_share"])]
    records = []
    for (truth, metric), cells in results.groupby(["truth", "metric"], sort=False):
        scores = by_row(run, str(metric), str(truth))
        batches, usual_span = (
            batches_of(run, scores),
            (0, 1) if truth == "rule" else (-np.inf, np.inf),
        )
        span = MEASURES[metric].span if metric in MEASURES else usual_span
        for explainer, statuses in cells.groupby("explainer", sort=False)["status"]:
            values, interval = scores[explainer].to_numpy(np.float64), (np.nan, np.nan, np.nan)
            has_score = ~np.isnan(values)
            if has_score.any():
                interval = estimate_over_batches(values[has_score], batches[has_score]).interval(
                    span
                )
            counts = [statuses.tolist().count(status) for status in ("skipped", "failed")]
            records.append((truth, explainer, metric, *interval, has_score.sum(), *counts))
    return pd.DataFrame(records, columns=["truth", "explainer", "metric", *score_columns("rows")])


def attributions(run: Run) -> dict[str, pd.DataFrame]:
    """Rows x attributes, for each explainer that gave any."""
    names, by_label = described(run).get("attributes"), {}
    for label in run.manifest.settings["explainers"]:
        values = stacked(run, label, "attributions")
        if len(values):
            by_label[label] = values if names is None else values.set_axis(names.tolist(), axis=1)
    return by_label


def agreement(run: Run) -> pd.DataFrame:
    """The mean rank correlation between the attributions of each pair of explainers."""
    records = []
    for (first, ours), (second, theirs) in combinations(attributions(run).items(), 2):
        if len(rows := ours.index.intersection(theirs.index)):
            scores = rank_correlation(ours.loc[rows].to_numpy(), theirs.loc[rows].to_numpy())
            records.append((first, second, scores.mean()))
    return pd.DataFrame(records, columns=["explainer", "other", "agreement"])


def importance(run: Run) -> pd.DataFrame:
    """Each attribute's mean absolute attribution, by each explainer."""
    records = [
        (label, attribute, size)
        for label, values in attributions(run).items()
        for attribute, size in values.abs().mean().items()
    ]
    return pd.DataFrame(records, columns=["explainer", "attribute", "importance"])


def has_classes(run: Run) -> bool:
    return bool(described(run).get("has_classes", True))


def output_digits(run: Run) -> int:
    """The decimals for numbers in the model's own units, which may be prices or tiny rates."""
    if not is_quantity(run):
        return 3
    gaps = select(run.table, metric="gap_important")["value"]
    return int(max(0, 2 - np.floor(np.log10(gaps.max())))) if gaps.max() > 0 else 3


def is_quantity(run: Run) -> bool:
    """Whether the model gives one number that is no probability, with or without a threshold."""
    data = described(run)
    return data.get("unit") == "score" and not data.get("score_is_probability", has_classes(run))


def worst_rows(run: Run, explainer: str | None, metric: str = "flip_concordance") -> pd.DataFrame:
    """The rows in which an explainer does worst, with its top attributes and the truth's.

    The metric is `flip_concordance`, `contributed` or `changes`.
    """
    truth = "shapley" if metric == "contributed" else "flips"
    columns = ["row", "predicted", "explainer", metric, "its_top", f"{truth}_top"]
    data, exact, records = described(run), stacked(run, "", truth), []
    if explainer is None or explainer not in attributions(run) or not data:
        return pd.DataFrame(columns=columns)
    if len(in_its_unit := stacked(run, explainer, truth)):
        exact = in_its_unit.combine_first(exact)
    scores = by_row(run, metric)[explainer].dropna()
    faults = scores if metric == "changes" else 1 - scores
    worst = scores[(-faults[faults > _ROUNDING]).sort_values(kind="stable").index[:_WORST_ROWS]]
    values, targets = attributions(run)[explainer], stacked(run, "", "targets")
    for position, score in zip(worst.index.get_level_values(-1), worst, strict=True):
        if position not in exact.index:
            continue
        tests = data["attributes"]
        if run.shows_rows:
            levels = stored_rows(data, np.array([position])).iloc[0]
            tests = np.array([f"{name}={level}" for name, level in levels.items()])
        ours, theirs = values.loc[position].to_numpy(), exact.loc[position].to_numpy()
        if truth == "flips":
            decisive = tests[theirs == theirs.max()]
            tops = [_top(tests, ours, min(_SHOWN, len(decisive))), listed(decisive, _SHOWN)]
        else:
            tops = [_top(tests, np.abs(each), _SHOWN) for each in (ours, theirs)]
        predicted = str(data["classes"][targets.loc[position].item()])
        records.append((position, predicted, explainer, score, *tops))
    return pd.DataFrame(records, columns=columns)


def _top(names: NDArray[np.str_], values: Floats, count: int) -> str:
    return listed(names[np.argsort(-values, kind="stable")[:count]])
