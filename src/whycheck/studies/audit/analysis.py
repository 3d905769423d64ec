"""Reads an audit's results: scores, costs and attributions, pooled over its tasks."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whycheck._arrays import Floats
from whycheck._errors import listed
from whycheck.explainers.controls import Constant
from whycheck.metrics.behaviour import rank_correlation
from whycheck.metrics.ranking import METRICS, TIE_TOLERANCE
from whycheck.report.scores import score_columns
from whycheck.runs.run import Run
from whycheck.runs.task import Part
from whycheck.stats._pairs import Gap, compare_pairs, measure_gaps
from whycheck.stats._ranks import settled
from whycheck.studies.audit.metrics import MEASURES, OF_A_USER, OF_CLASSES, QUESTIONS
from whycheck.studies.audit.standings import Standing, estimate, find_standing
from whycheck.studies.contenders import add_curves, is_contender, is_control, looks_of, sweeps_of
from whycheck.studies.tidy import parts_with, select
from whycheck.tables.stored import Arrays, stored_rows

_COSTS = ["queries", "model_calls", "seconds", "impossible_share"]
_WORST_ROWS, _SHOWN, _ROUNDING = 5, 3, 1e-4
_REVERSED = -0.25
"""A mean cosine below this shows that an explainer's signs are the wrong way round."""


class Audit:
    """A run's results, arranged once for its tables, its verdict and its report."""

    def __init__(self, run: Run) -> None:
        self.run, self.settings, self.looks = run, run.manifest.settings, looks_of(run)
        self.labels: list[str] = self.settings["explainers"]
        self.data: Arrays = next(iter(run.data().values()), {})
        """The arrays that describe the table and the model. Without them, nothing is judged."""
        self.has_classes = bool(self.data.get("has_classes", True))
        is_probability = self.data.get("score_is_probability", self.has_classes)
        self.is_quantity = self.data.get("unit") == "score" and not is_probability
        """Whether the model gives one number that is no probability, threshold or not."""
        self.asks_questions = Constant.name in self.labels
        """The earliest audits lack that control, and the questions' scores."""
        self.is_version_1 = run.manifest.format_version == 1
        self.outcomes = select(run.table, metric=["rows_explained", "deletion_area", "exact_match"])
        """One row of results for each explainer, and for the truth, in each task."""

    def _scored_tasks(self, truth: str) -> list[list[Part]]:
        """List each task's parts that hold scores. A half-done task would favour some."""
        by_task = defaultdict(list)
        for part in self.run.parts:
            if (row := part.rows[0]).explainer and row.truth == truth:
                by_task[row.dataset, row.fold].append(part)
        finished = [parts for parts in by_task.values() if len(parts) == len(self.labels)]
        return [[part for part in parts if "scores" in part.arrays] for parts in finished]

    def by_row(self, metric: str, truth: str = "flips") -> pd.DataFrame:
        """Return rows x explainers, by batch and row. It is NaN where there is no score."""
        keys: list[tuple[int, int]] = []
        pieces = [np.zeros((0, len(self.labels)))]
        for parts in filter(None, self._scored_tasks(truth)):
            rows = parts[0].arrays["rows"]
            # A row without a batch counts as its own.
            batches = parts[0].arrays.get("batches", len(keys) + np.arange(len(rows)))
            keys += zip(batches.tolist(), rows.tolist(), strict=True)
            pieces.append(np.full((len(rows), len(self.labels)), np.nan))
            for part in parts:
                scores = part.arrays["scores"][[row.metric for row in part.rows].index(metric)]
                pieces[-1][:, self.labels.index(part.rows[0].explainer)] = scores
        index = pd.MultiIndex.from_tuples(keys, names=["batch", "row"])
        return pd.DataFrame(np.vstack(pieces), index, self.labels).dropna(how="all")

    def stacked(self, explainer: str, name: str) -> pd.DataFrame:
        """Join an explainer's array over all tasks, by row of the table. The truth has no label."""
        parts = parts_with(self.run, name, explainer=explainer, truth="flips")
        pieces = [pd.DataFrame(part.arrays[name], part.arrays["rows"]) for part in parts]
        return pd.concat(pieces) if pieces else pd.DataFrame()

    def stored(self, explainer: str, name: str) -> list[Any]:
        """List a single value that the explainer's parts may hold, from each that does."""
        return [p.arrays[name].item() for p in parts_with(self.run, name, explainer=explainer)]

    def span(self, metric: str, truth: str = "flips") -> tuple[float, float]:
        """Return the values that a score can take."""
        # Such a score is below 0 only if an explainer found fewer attributes than a bounded search.
        if metric in self.data.get("ends_at_zero", ()) and not self.by_row(metric).min().min() < 0:
            return 0, np.inf
        return (MEASURES | METRICS if truth == "rule" else MEASURES).get(metric, OF_A_USER).span

    @cached_property
    def digits(self) -> int:
        """The decimals for numbers in the model's units, which may be prices or tiny rates."""
        gap = select(self.run.table, metric="gap_important")["value"].max()
        return int(max(0, 2 - np.floor(np.log10(gap)))) if self.is_quantity and gap > 0 else 3

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Explainers x the model calls and seconds for each row, and the impossible share.

        An audit that was stored before model calls were counted has its `queries` in their place.
        """
        table = pd.DataFrame(
            {"explainer": part.rows[0].explainer, "rows": len(part.arrays["rows"])}
            | {row.metric: row.value for row in part.rows}
            for parts in self._scored_tasks("flips")
            for part in parts
        )
        calls = "queries" if len(table) and "model_calls" not in table else "model_calls"
        grouped = table.reindex(columns=["explainer", "rows", *_COSTS]).groupby(
            "explainer", sort=False
        )
        per_row = grouped[[calls, "seconds"]].sum().div(grouped["rows"].sum(), axis=0)
        return per_row.assign(impossible_share=grouped["impossible_share"].mean())

    @cached_property
    def racers(self) -> list[str]:
        """The explainers that could only ask the model, and that have any score."""
        return [label for label in self.settings.get("racing", ()) if label in self.costs.index]

    @cached_property
    def reference_errors(self) -> dict[str, float]:
        """The relative error of the Shapley values, in each unit in which they are estimates."""
        errors = {label: self.stacked(label, "reference_error").stack() for label in self.labels}
        return {
            self.stored(label, "output")[0]: float(np.nanmean(own))
            for label, own in errors.items()
            if (own > 0).any()
        }

    @cached_property
    def attributions(self) -> dict[str, pd.DataFrame]:
        """Rows x attributes, for each explainer that gave any."""
        names = dict(enumerate(map(str, self.data.get("attributes", ()))))
        given = {label: self.stacked(label, "attributions") for label in self.labels}
        return {label: each.rename(columns=names) for label, each in given.items() if len(each)}

    @cached_property
    def reversed(self) -> list[str]:
        """The explainers whose values point against the Shapley values, on average."""
        means = self.by_row("contributed").mean()
        return sorted(label for label in means.index[means < _REVERSED] if not is_control(label))

    @cached_property
    def flat(self) -> list[str]:
        """The explainers that give every row the same numbers, without being a control."""
        return sorted(
            label
            for label, values in self.attributions.items()
            if len(values) > 1
            and (values.max() - values.min()).max() <= TIE_TOLERANCE * values.abs().max().max()
            and not is_control(label)
        )

    @cached_property
    def standings(self) -> dict[str, Standing]:
        """The explainers' places on each question that applies to the model."""
        if not (self.asks_questions and self.data):
            return {}
        barred, calls = {*self.reversed, *self.flat}, self.costs["model_calls"]
        # The tables of format version 1 must not change, and have the first of equals as leader.
        find = partial(find_standing, barred=barred, calls=calls, has_one_leader=self.is_version_1)
        return {
            name: find(question, self.by_row(name), span=self.span(name))
            for name, question in QUESTIONS.items()
            if self.has_classes or name not in OF_CLASSES
        }

    def recommended(self, question: str) -> str | None:
        """Name the explainer to use for that question, if there is one."""
        if self.run.folder and not self.asks_questions:
            # The verdict is not computed again, but the table that it stored names its choice.
            with suppress(OSError, ValueError, LookupError):
                return str(pd.read_csv(self.run.folder / "worst_rows.csv")["explainer"][0])
        return self.standings[question].recommended if question in self.standings else None


def summarise(audit: Audit) -> pd.DataFrame:
    """Return one row for each explainer and score, with its interval over the audited rows."""
    table, records = audit.run.table, []
    results = table[table["explainer"].ne("") & ~table["metric"].isin(_COSTS)]
    for (truth, metric), cells in results.groupby(["truth", "metric"], sort=False):
        scores, span = audit.by_row(str(metric), str(truth)), audit.span(str(metric), str(truth))
        for explainer, statuses in cells.groupby("explainer", sort=False)["status"]:
            values = scores[explainer].dropna()
            interval = estimate(values).interval(span) if len(values) else (np.nan,) * 3
            counts = [statuses.tolist().count(status) for status in ("skipped", "failed")]
            records.append((truth, explainer, metric, *interval, len(values), *counts))
    columns = ["truth", "explainer", "metric", *score_columns("rows")]
    summary = pd.DataFrame(records, columns=columns)
    if sweeps_of(audit.run):
        calls = audit.costs["model_calls"][audit.racers]
        summary["queries_per_row"] = summary["explainer"].map(calls)
    return add_curves(summary, audit.run)


def compare_explainers(audit: Audit) -> pd.DataFrame:
    """Test every pair of contenders that have a score on all the rows. The better comes first."""
    gaps: dict[tuple[str, ...], Gap] = {}
    contenders = [label for label in audit.labels if is_contender(label)]
    scored = select(audit.run.table, truth="flips", status="ok")["metric"].unique()
    for metric in (*MEASURES, *audit.settings["metrics"]):
        # Explainers may have this one in different units.
        if metric not in scored or metric == "shapley_error":
            continue
        about = MEASURES.get(metric, OF_A_USER)
        scores = audit.by_row(metric)[contenders].dropna(how="all")
        signed = scores.dropna(axis=1) * (-1 if about.higher_is_better is False else 1)
        gaps |= measure_gaps(signed.mean().dropna(), partial(_lead, signed, about.width), metric)
    return compare_pairs(gaps, ["metric"])


def _lead(scores: pd.DataFrame, widest: float, first: str, second: str) -> Gap:
    gaps = pd.Series(settled((scores[first] - scores[second]).to_numpy()), scores.index)
    mean = estimate(gaps)
    # Gaps can agree by chance. At best every row in which the two differ favours the same one.
    least = min(1, 2.0 ** (1 - np.count_nonzero(gaps)))
    return Gap(*mean.interval((-widest, widest)), max(mean.p_value(), least))


def places(audit: Audit) -> pd.DataFrame:
    """Return a row for each question and ranked explainer, from best to worst."""
    records = [
        (name, label, place, *standing.interval(label))
        for name, standing in audit.standings.items()
        for label, place in standing.places.items()
    ]
    return pd.DataFrame(records, columns=["question", "explainer", "place", "score", "low", "high"])


def agreement(audit: Audit) -> pd.DataFrame:
    """Return the mean rank correlation between the attributions of each pair of explainers."""
    records = []
    for (first, ours), (second, theirs) in combinations(audit.attributions.items(), 2):
        if len(rows := ours.index.intersection(theirs.index)):
            scores = rank_correlation(ours.loc[rows].to_numpy(), theirs.loc[rows].to_numpy())
            records.append((first, second, scores.mean()))
    return pd.DataFrame(records, columns=["explainer", "other", "agreement"])


def importance(audit: Audit) -> pd.DataFrame:
    """Return each attribute's mean absolute attribution, by each explainer."""
    records = [
        (label, attribute, size)
        for label, values in audit.attributions.items()
        for attribute, size in values.abs().mean().items()
    ]
    return pd.DataFrame(records, columns=["explainer", "attribute", "importance"])


def worst_rows(
    audit: Audit, question: str = "changes", metric: str = "flip_concordance"
) -> pd.DataFrame:
    """List the rows in which the explainer that is recommended for a question does worst.

    Each has its top attributes and the truth's. The metric may also be the question's own score.
    """
    truth = "shapley" if metric == "contributed" else "flips"
    explainer = audit.recommended(question)
    columns, data = ["row", "predicted", "explainer", metric, "its_top", f"{truth}_top"], audit.data
    if explainer not in audit.attributions or not data:
        return pd.DataFrame(columns=columns)
    exact, targets, records = audit.stacked("", truth), audit.stacked("", "targets"), []
    if len(in_its_unit := audit.stacked(explainer, truth)):
        exact = in_its_unit.combine_first(exact)
    scores = audit.by_row(metric)[explainer].dropna().droplevel("batch")
    faults = scores if metric == "changes" else 1 - scores
    worst = (-faults[faults > _ROUNDING]).sort_values(kind="stable").index[:_WORST_ROWS]
    for row in worst[worst.isin(targets.index)]:
        names = data["attributes"]
        if audit.run.shows_rows:
            levels = stored_rows(data, np.array([row])).iloc[0]
            names = np.array([f"{name}={level}" for name, level in levels.items()])
        ours, theirs = audit.attributions[explainer].loc[row].to_numpy(), exact.loc[row].to_numpy()
        if truth == "flips":
            decisive = names[theirs == theirs.max()]
            tops = [_top(names, ours, min(_SHOWN, len(decisive))), listed(decisive, _SHOWN)]
        else:
            tops = [_top(names, np.abs(each), _SHOWN) for each in (ours, theirs)]
        predicted = str(data["classes"][targets.loc[row].item()])
        records.append((row, predicted, explainer, scores[row], *tops))
    return pd.DataFrame(records, columns=columns)


def _top(names: NDArray[np.str_], values: Floats, count: int) -> str:
    return listed(names[np.argsort(-values, kind="stable")[:count]])
