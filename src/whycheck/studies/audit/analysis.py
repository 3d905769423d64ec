"""Reads an audit's results: scores, costs and attributions, pooled over its tasks."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whycheck._arrays import Floats, Indices
from whycheck._errors import listed
from whycheck.explainers.controls import Constant
from whycheck.metrics.behaviour import rank_correlation
from whycheck.report.document import Number
from whycheck.report.scores import score_columns
from whycheck.runs.run import Run
from whycheck.runs.task import Part
from whycheck.stats._means import estimate_over_batches
from whycheck.studies.audit.metrics import MEASURES, OF_A_USER, PLANTED
from whycheck.studies.audit.tasks import TRUTH_PART
from whycheck.studies.sweeps import add_curves, sweeps_of
from whycheck.studies.tidy import select
from whycheck.tables.stored import Arrays, stored_rows

_COSTS = ["queries", "model_calls", "seconds", "impossible_share"]
_WORST_ROWS, _SHOWN, _ROUNDING = 5, 3, 1e-4


def described(run: Run) -> Arrays:
    """Return the arrays that describe the table and the model. A partial run may have none."""
    return next(iter(run.data().values()), {})


def asks_questions(run: Run) -> bool:
    """Tell whether the run holds the questions' scores, which came with the control `constant`."""
    return Constant.name in run.manifest.settings["explainers"]


def _scored_tasks(run: Run, truth: str) -> list[list[Part]]:
    """List each task's parts that hold scores. A half-done task would favour some explainers."""
    by_task: dict[tuple[str, int | None], list[Part]] = {}
    for part in run.parts:
        row = part.rows[0]
        if row.explainer and row.truth == truth:
            by_task.setdefault((row.dataset, row.fold), []).append(part)
    everyone = len(run.manifest.settings["explainers"])
    finished = [parts for parts in by_task.values() if len(parts) == everyone]
    return [[part for part in parts if "scores" in part.arrays] for parts in finished]


def by_row(run: Run, metric: str, truth: str = "flips") -> pd.DataFrame:
    """Return rows x explainers, by data set and row. It is NaN where there is no score."""
    labels = run.manifest.settings["explainers"]
    keys, pieces = [], [np.zeros((0, len(labels)))]
    for parts in filter(None, _scored_tasks(run, truth)):
        rows = parts[0].arrays["rows"].tolist()
        keys += [(parts[0].rows[0].dataset, row) for row in rows]
        pieces.append(np.full((len(rows), len(labels)), np.nan))
        for part in parts:
            position = [row.metric for row in part.rows].index(metric)
            pieces[-1][:, labels.index(part.rows[0].explainer)] = part.arrays["scores"][position]
    index = pd.MultiIndex.from_tuples(keys, names=[None, None])
    return pd.DataFrame(np.vstack(pieces), index, labels).dropna(how="all")


def stacked(run: Run, explainer: str, name: str) -> pd.DataFrame:
    """Join an explainer's array over all tasks, by row of the table. The truth's label is empty."""
    pieces = [
        pd.DataFrame(part.arrays[name], index=part.arrays["rows"])
        for part in run.parts
        if (part.rows[0].explainer, part.rows[0].truth) == (explainer, "flips")
        and (explainer or part.name == TRUTH_PART)
        and name in part.arrays
    ]
    return pd.concat(pieces) if pieces else pd.DataFrame()


def batches_of(run: Run, scores: pd.DataFrame) -> Indices:
    """Return the batch of each row from `by_row`. A row without one counts as its own."""
    known = {
        (part.rows[0].dataset, row): batch
        for part in run.parts
        if "batches" in part.arrays
        for row, batch in zip(part.arrays["rows"].tolist(), part.arrays["batches"], strict=True)
    }
    return np.array([known.get(key, -1 - n) for n, key in enumerate(scores.index)], dtype=np.int64)


def costs(run: Run) -> pd.DataFrame:
    """Return explainers x the model calls and seconds for each row, and the impossible share.

    An audit that was stored before model calls were counted has its `queries` in their place.
    """
    records = [
        {"explainer": part.rows[0].explainer, "rows": len(part.arrays["rows"])}
        | {row.metric: row.value for row in part.rows}
        for parts in _scored_tasks(run, "flips")
        for part in parts
    ]
    table = pd.DataFrame(records)
    calls = "queries" if records and "model_calls" not in table else "model_calls"
    grouped = table.reindex(columns=["explainer", "rows", *_COSTS]).groupby("explainer", sort=False)
    per_row = grouped[[calls, "seconds"]].sum().div(grouped["rows"].sum(), axis=0)
    return per_row.assign(impossible_share=grouped["impossible_share"].mean())


def span_of(run: Run, metric: str, lowest: float) -> tuple[float, float]:
    """Return the values that a score can take, given the lowest that it has taken."""
    # An explainer may find fewer attributes than a bounded search did.
    if metric in described(run).get("ends_at_zero", ()) and not lowest < 0:
        return 0, np.inf
    return (MEASURES | PLANTED).get(metric, OF_A_USER).span


def summarise(run: Run) -> pd.DataFrame:
    """Return one row for each explainer and score, with its interval over the audited rows."""
    results = run.table[(run.table["explainer"] != "") & ~run.table["metric"].isin(_COSTS)]
    records = []
    for (truth, metric), cells in results.groupby(["truth", "metric"], sort=False):
        scores = by_row(run, str(metric), str(truth))
        batches = batches_of(run, scores)
        is_share = truth == "rule" and metric not in MEASURES
        span = (0, 1) if is_share else span_of(run, str(metric), scores.min().min())
        for explainer, statuses in cells.groupby("explainer", sort=False)["status"]:
            values, interval = scores[explainer].to_numpy(np.float64), (np.nan, np.nan, np.nan)
            scored = ~np.isnan(values)
            if scored.any():
                interval = estimate_over_batches(values[scored], batches[scored]).interval(span)
            counts = [statuses.tolist().count(status) for status in ("skipped", "failed")]
            records.append((truth, explainer, metric, *interval, scored.sum(), *counts))
    summary = pd.DataFrame(
        records, columns=["truth", "explainer", "metric", *score_columns("rows")]
    )
    if sweeps_of(run):
        summary["queries_per_row"] = summary["explainer"].map(
            costs(run)["model_calls"][racers(run)]
        )
    return add_curves(summary, run)


def racers(run: Run) -> list[str]:
    """Name the explainers that could only ask the model, and that have any score."""
    scored = costs(run).index
    return [label for label in run.manifest.settings.get("racing", ()) if label in scored]


def stored(run: Run, label: str, name: str) -> list[Any]:
    """List a single value that the explainer's parts may hold, from each that does."""
    parts = (part for part in run.parts if part.rows[0].explainer == label)
    return [part.arrays[name].item() for part in parts if name in part.arrays]


def reference_errors(run: Run) -> dict[str, float]:
    """Return the relative error of the Shapley values in each unit in which they are estimates."""
    errors = {}
    for label in run.manifest.settings["explainers"]:
        if (own := stacked(run, label, "reference_error").to_numpy(np.float64)).size and (
            own > 0
        ).any():
            errors[stored(run, label, "output")[0]] = float(np.nanmean(own))
    return errors


def attributions(run: Run) -> dict[str, pd.DataFrame]:
    """Return rows x attributes, for each explainer that gave any."""
    names, by_label = described(run).get("attributes"), {}
    for label in run.manifest.settings["explainers"]:
        values = stacked(run, label, "attributions")
        if len(values):
            by_label[label] = values if names is None else values.set_axis(names.tolist(), axis=1)
    return by_label


def agreement(run: Run) -> pd.DataFrame:
    """Return the mean rank correlation between the attributions of each pair of explainers."""
    records = []
    for (first, ours), (second, theirs) in combinations(attributions(run).items(), 2):
        if len(rows := ours.index.intersection(theirs.index)):
            scores = rank_correlation(ours.loc[rows].to_numpy(), theirs.loc[rows].to_numpy())
            records.append((first, second, scores.mean()))
    return pd.DataFrame(records, columns=["explainer", "other", "agreement"])


def importance(run: Run) -> pd.DataFrame:
    """Return each attribute's mean absolute attribution, by each explainer."""
    records = [
        (label, attribute, size)
        for label, values in attributions(run).items()
        for attribute, size in values.abs().mean().items()
    ]
    return pd.DataFrame(records, columns=["explainer", "attribute", "importance"])


def has_classes(run: Run) -> bool:
    return bool(described(run).get("has_classes", True))


def output_digits(run: Run) -> int:
    """Count the decimals for numbers in the model's units, which may be prices or tiny rates."""
    if not is_quantity(run):
        return 3
    gaps = select(run.table, metric="gap_important")["value"]
    return int(max(0, 2 - np.floor(np.log10(gaps.max())))) if gaps.max() > 0 else 3


def write_score(mean: float, margin: float, digits: int, span: tuple[float, float]) -> Number:
    # Rows that all agree give a t margin of 0, though others need not agree.
    margin = max(margin, 10.0**-digits) if margin > 1e-9 else np.nan
    return Number(mean, f"z,.{digits}f", margin, span=span)


def is_quantity(run: Run) -> bool:
    """Tell whether the model gives one number that is no probability, threshold or not."""
    data = described(run)
    return data.get("unit") == "score" and not data.get("score_is_probability", has_classes(run))


def worst_rows(run: Run, explainer: str | None, metric: str = "flip_concordance") -> pd.DataFrame:
    """List the rows in which an explainer does worst, with its top attributes and the truth's.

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
