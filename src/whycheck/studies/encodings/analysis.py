"""Reads the study's results: means over splits, tests between encodings, and their rankings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.runs.run import Run
from whycheck.runs.task import Part
from whycheck.stats._means import corrected_p_value, estimate_over_splits, holm, inflation
from whycheck.stats._ranks import (
    borda_points,
    places,
    unbeaten,
    wilcoxon_p_value,
    win_shares,
    winner_changes,
)
from whycheck.stats._scott_knott import fit_anova, groups_of
from whycheck.studies.encodings.metrics import BORDA, DECIDES, ERRORS, METRICS, VOTERS, direction
from whycheck.studies.encodings.sample import TEST_SHARE
from whycheck.studies.encodings.surrogate import leaves, read_schema

ALL = "(all)"
_CELL = ["dataset", "model", "metric"]
_SUMMARY_CELL = ["dataset", "model", "encoding", "players", "explainer", "metric"]
_FIT = ["dataset", "model", "encoding", "repeat"]
_TEST = ["first", "second", "difference", "low", "high", "p_value"]
BOTH_FIDELITIES = "surrogate_fidelity, local_fidelity"


class Scope(NamedTuple):
    """One model on one table, or all of them together."""

    dataset: str
    model: str
    tables: list[pd.DataFrame]
    """Splits x encodings for each table, averaged over models."""

    @property
    def means(self) -> "pd.Series[float]":
        return pd.DataFrame([table.mean() for table in self.tables]).mean()


class Scores:
    """The stored scores, arranged so that only like is compared with like.

    A split counts once all its cells have an outcome, so a partial run is still paired. An encoding
    that lacks a score on some split is left out of the comparison, since dropping only that split
    could flatter it.
    """

    def __init__(self, run: Run) -> None:
        self.settings, table = run.manifest.settings, run.table
        self.datasets: list[str] = self.settings["datasets"]
        self.models: list[str] = self.settings["models"]
        self.encodings: list[str] = self.settings["encodings"]
        self.decides = DECIDES | {
            "accuracy": self.settings.get("accuracy_metric", DECIDES["accuracy"])
        }
        """The measure on which each question's verdict rests."""
        self.tested = [self.decides[question] for question in VOTERS]
        facts = table[table["model"] == ""]
        self.facts = facts.pivot(index="dataset", columns="metric", values="value")
        self.overlap = TEST_SHARE / (1 - TEST_SHARE)
        """Test rows / training rows. Rounding makes it larger on a small table."""
        if len(facts):
            test, rows = self.facts["test_rows"], self.facts["rows"]
            self.overlap = float((test / (rows - test)).max())
        cells = table[table["metric"].isin(METRICS) & (table["encoding"] != "")]
        outcomes = (cells["metric"] == "accuracy").groupby([cells["dataset"], cells["repeat"]])
        finished = cells[outcomes.transform("sum") == len(self.models) * len(self.encodings)]
        wide = finished.pivot(index=[*_CELL, "repeat"], columns="encoding", values="value")
        self._cells = {key: rows.droplevel([*_CELL]) for key, rows in wide.groupby(_CELL)}
        self.splits = finished.groupby("dataset")["repeat"].nunique()
        """The number that count, for each table that has any."""

    def cell(
        self, dataset: str, model: str, metric: str, among: list[str] | None = None
    ) -> pd.DataFrame:
        """Splits x the encodings that have a score on every one."""
        if metric != BORDA:
            found = self._cells.get((dataset, model, metric), pd.DataFrame())
            return found[[e for e in among or self.encodings if e in found]].dropna(axis=1)
        errors = [self.cell(dataset, model, each, among) for each in ERRORS]
        ranked = [each for each in errors[0] if all(each in frame for frame in errors)]
        if not ranked:
            return pd.DataFrame()
        points = borda_points(-np.stack([frame[ranked].to_numpy() for frame in errors], axis=1))
        return pd.DataFrame(points, errors[0].index, ranked)

    def cells(
        self, metric: str, among: list[str] | None = None
    ) -> Iterator[tuple[str, str, pd.DataFrame]]:
        for dataset, model in product(self.datasets, self.models):
            if not (frame := self.cell(dataset, model, metric, among)).empty:
                yield dataset, model, frame

    def everywhere(self, metric: str) -> list[str]:
        """The encodings that can be compared across all tables and models."""
        frames = [frame for *_, frame in self.cells(metric)]
        return [each for each in self.encodings if frames and all(each in f for f in frames)]

    def scopes(self, metric: str) -> list[Scope]:
        """What is compared: all tables and models together, if several, and then each alone."""
        alone = [Scope(dataset, model, [frame]) for dataset, model, frame in self.cells(metric)]
        if len(alone) < 2 or not (shared := self.everywhere(metric)):
            return alone
        by_table: dict[str, list[pd.DataFrame]] = {}
        for dataset, _, frame in self.cells(metric, shared):
            by_table.setdefault(dataset, []).append(frame)
        tables = [pd.concat(frames).groupby(level=0).mean() for frames in by_table.values()]
        return [Scope(ALL, ALL, tables), *alone]


def summarise(run: Run) -> pd.DataFrame:
    """One row for each table, model, encoding and score, with the corrected interval."""
    table, overlap, records = run.table, Scores(run).overlap, []
    for cell, rows in table[table["metric"].isin(METRICS)].groupby(_SUMMARY_CELL, sort=False):
        outcomes = [int((rows["status"] == each).sum()) for each in ("ok", "skipped", "failed")]
        mean, interval = np.nan, np.full(2, np.nan)
        if outcomes[0]:
            estimate = estimate_over_splits([rows["value"].dropna().to_numpy()], overlap)
            mean = estimate.mean
            interval = (mean + estimate.margin * np.array([-1, 1])).clip(
                *METRICS[str(cell[-1])].span
            )
        records.append((*cell, mean, *interval, *outcomes))
    columns = [*_SUMMARY_CELL, "mean", "low", "high", "splits", "skipped", "failed"]
    return pd.DataFrame(records, columns=columns)


def chosen_settings(run: Run) -> pd.DataFrame:
    records = [
        (*fit, *setting)
        for fit, part in _fits(run, "setting_names")
        for setting in zip(
            part.arrays["setting_names"].tolist(), part.arrays["setting_values"], strict=True
        )
    ]
    return pd.DataFrame(records, columns=[*_FIT, "setting", "value"])


def surrogate_rules(run: Run) -> pd.DataFrame:
    """Every leaf of every tree, each tree's largest first."""
    data = run.data()
    schemas = {name: read_schema(arrays) for name, arrays in data.items()}
    records = [
        (*fit, leaf.rule, str(data[name]["classes"][leaf.predicts]), leaf.training_rows)
        for fit, part in _fits(run, "tree_left")
        if (name := part.rows[0].dataset) in data
        for leaf in sorted(leaves(schemas[name], part.arrays), key=lambda each: -each.training_rows)
    ]
    return pd.DataFrame(records, columns=[*_FIT, "rule", "predicts", "training_rows"])


def _fits(run: Run, holding: str) -> Iterator[tuple[list[object], Part]]:
    for part in run.parts:
        if holding in part.arrays:
            yield [getattr(part.rows[0], column) for column in _FIT], part


def compare_pairs(scores: Scores) -> pd.DataFrame:
    """Every pair of encodings, the better first, on the measure that decides each question.

    Holm's correction spans all of a question's rows, since the verdict may report any of them.
    """
    records = []
    for question, metric in scores.decides.items():
        for scope in scores.scopes(metric):
            order = scope.means.sort_values(ascending=False, kind="stable").index
            for first, second in combinations(order, 2):
                gaps = [(table[first] - table[second]).to_numpy() for table in scope.tables]
                where = question, metric, scope.dataset, scope.model
                records.append((*where, first, second, *_tested(gaps, scores.overlap)))
    found = pd.DataFrame(records, columns=["question", "metric", "dataset", "model", *_TEST])
    return _with_holm(found, "question")


def compare_models(scores: Scores) -> pd.DataFrame:
    """Every pair of models. Wilcoxon's test takes each encoding on each split as a pair."""
    records = []
    for metric in ("accuracy", *scores.tested):
        for first, second in combinations(scores.models, 2):
            gaps = {
                name: (scores.cell(name, first, metric) - scores.cell(name, second, metric))
                .dropna(axis=1)
                .to_numpy()
                for name in scores.datasets
            }
            for name, names in _table_sets([name for name in gaps if gaps[name].size]):
                tested = _tested([gaps[each].mean(axis=1) for each in names], scores.overlap)
                pairs = np.concatenate([gaps[each].ravel() for each in names])
                records.append((metric, name, first, second, *tested, wilcoxon_p_value(pairs)))
    found = pd.DataFrame(records, columns=["metric", "dataset", *_TEST, "wilcoxon_p_value"])
    return _with_holm(found, "metric")


def group_encodings(scores: Scores) -> pd.DataFrame:
    """Scott-Knott groups, numbered from the best; a block is one model on one split of a table.

    The last rows group global and local fidelity together, as in the paper's Figure 2.
    """
    records = []
    for metrics in (*([metric] for metric in scores.tested), scores.tested[1:]):
        found = _observations(scores, metrics)
        for name, names in _table_sets(found["dataset"].unique().tolist()):
            own = found[found["dataset"].isin(names)]
            treatments = own.groupby(["metric", "encoding"], sort=False)
            blocks = own.groupby(["dataset", "model", "split"]).ngroup()
            if treatments.ngroups < 2 or blocks.nunique() < 2:
                continue
            anova = fit_anova(own["value"], treatments.ngroup(), blocks)
            widened = anova.mse * inflation(scores.splits[names].max(), scores.overlap)
            means = treatments["value"].mean()
            records += [
                (", ".join(metrics), name, *means.index[each], means.iloc[each], number)
                for number, group in enumerate(groups_of(replace(anova, mse=widened)), start=1)
                for each in group
            ]
    columns = ["grouped", "dataset", "metric", "encoding", "mean", "group"]
    return pd.DataFrame(records, columns=columns)


def _observations(scores: Scores, metrics: Sequence[str]) -> pd.DataFrame:
    """The scores of each block that holds every treatment."""
    records = [
        (metric, dataset, model, split, encoding, value)
        for metric in metrics
        if (shared := scores.everywhere(metric))
        for dataset, model, frame in scores.cells(metric, shared)
        for encoding, values in frame.items()
        for split, value in values.items()
    ]
    found = pd.DataFrame(
        records, columns=["metric", "dataset", "model", "split", "encoding", "value"]
    )
    return found[found.groupby(["dataset", "model"])["metric"].transform("nunique") == len(metrics)]


def _table_sets(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    yield from ((name, [name]) for name in names)
    if len(names) > 1:
        yield ALL, names


def _tested(gaps: list[Floats], overlap: float) -> tuple[float, ...]:
    gap = estimate_over_splits(gaps, overlap)
    return gap.mean, gap.mean - gap.margin, gap.mean + gap.margin, corrected_p_value(gaps, overlap)


def _with_holm(tests: pd.DataFrame, family: str) -> pd.DataFrame:
    def adjusted(p_values: "pd.Series[Any]") -> Floats:
        return np.where(p_values.isna(), np.nan, holm(p_values.fillna(1).to_numpy()))

    return tests.assign(holm_p_value=tests.groupby(family)["p_value"].transform(adjusted))


def rank_models(scores: Scores) -> pd.DataFrame:
    """Under each encoding, the models' Borda count over a question's mean scores."""
    records = []
    for question, dataset, encoding in product(VOTERS, scores.datasets, scores.encodings):
        votes = pd.DataFrame(
            {
                model: [
                    direction(metric)
                    * scores.cell(dataset, model, metric).mean().get(encoding, np.nan)
                    for metric in VOTERS[question]
                ]
                for model in scores.models
            }
        ).dropna(axis=1)
        if votes.shape[1] > 1:
            points = borda_points(votes.to_numpy())
            ranked = zip(votes, points, places(points), strict=True)
            records += [(question, dataset, encoding, *each) for each in ranked]
    columns = ["question", "dataset", "encoding", "model", BORDA, "place"]
    return pd.DataFrame(records, columns=columns)


def count_places(scores: Scores) -> pd.DataFrame:
    """How often each encoding's mean takes each place, over measures, models and tables."""
    records = []
    for question, metrics in VOTERS.items():
        counts = Counter(
            pair
            for metric in metrics
            if (shared := scores.everywhere(metric))
            for *_, frame in scores.cells(metric, shared)
            for pair in zip(frame, places(direction(metric) * frame.mean().to_numpy()), strict=True)
        )
        ranked = [each for each in scores.encodings if any(each == name for name, _ in counts)]
        records += [
            (question, encoding, place, counts[encoding, place])
            for encoding, place in product(ranked, range(1, len(ranked) + 1))
        ]
    return pd.DataFrame(records, columns=["question", "encoding", "place", "count"])


def trade_off(scores: Scores) -> pd.DataFrame:
    """The three mean errors; Borda points, counted in each split and averaged; and the front."""
    records = []
    for scope in scores.scopes(BORDA):
        points = scope.means
        within = [
            (dataset, model)
            for dataset, model, _ in scores.cells(BORDA)
            if scope.model == ALL or (dataset, model) == (scope.dataset, scope.model)
        ]
        errors = np.array(
            [
                pd.DataFrame(
                    [scores.cell(*each, metric, list(points.index)).mean() for each in within],
                    index=[dataset for dataset, _ in within],
                )
                .groupby(level=0)
                .mean()
                .mean()
                for metric in ERRORS
            ]
        )
        ranks = places(np.asarray(points, dtype=np.float64))
        by_encoding = zip(points.index, *errors, points, ranks, unbeaten(-errors), strict=True)
        records += [(scope.dataset, scope.model, *each) for each in by_encoding]
    columns = ["dataset", "model", "encoding", *ERRORS, BORDA, "place", "unbeaten"]
    return pd.DataFrame(records, columns=columns)


def winners(scores: Scores) -> pd.DataFrame:
    """Each encoding's share of the splits won, and the chance that two splits disagree."""
    records = []
    for question, metric in scores.decides.items():
        for dataset, model, frame in scores.cells(metric):
            shares, changes = win_shares(frame.to_numpy()), winner_changes(frame.to_numpy())
            records += [
                (question, dataset, model, encoding, share, changes)
                for encoding, share in zip(frame, shares.mean(axis=0), strict=True)
            ]
    columns = ["question", "dataset", "model", "encoding", "splits_won", "winner_changes"]
    return pd.DataFrame(records, columns=columns)
