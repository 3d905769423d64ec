"""Reads the study's results: means over splits, tests between encodings, and their rankings."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, is_quantity
from whycheck.report.drawing import assign_looks
from whycheck.report.scores import summarise_scores
from whycheck.runs.run import Run
from whycheck.stats import _means, _pairs, _ranks
from whycheck.stats._pairs import ALL
from whycheck.stats._ranks import borda_points, places
from whycheck.stats._scott_knott import fit_anova, groups_of
from whycheck.studies.encodings.metrics import BORDA, CLASSES, ERRORS, METRICS, QUANTITY, VOTERS
from whycheck.studies.encodings.sample import TEST_SHARE
from whycheck.studies.encodings.surrogate import leaves, read_schema
from whycheck.studies.tidy import parts_with, select
from whycheck.tables.stored import Arrays

_CELL = ["dataset", "model", "metric"]
_SUMMARY_CELL = ["dataset", "model", "encoding", "players", "explainer", "metric"]
_FIT = ["dataset", "model", "encoding", "repeat"]
_UNRANKED = (np.nan, np.nan, False)
BOTH_FIDELITIES = "surrogate_fidelity, local_fidelity"


class Scope(NamedTuple):
    """One model on one table, or all of them together."""

    dataset: str
    model: str
    tables: list[pd.DataFrame]
    """Splits x encodings for each table, averaged over models."""

    def rows_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return select(table, dataset=self.dataset, model=self.model)

    def gaps(self, first: str, second: str) -> list[Floats]:
        """Return for each table how far the first encoding is ahead in each split."""
        return [(table[first] - table[second]).to_numpy() for table in self.tables]

    def widest_gap(self, scores: "Scores", metric: str) -> float:
        """Return the most by which two encodings can differ."""
        if metric == BORDA:
            return len(ERRORS) * (len(self.means) - 1)
        return scores.kind.metrics[metric].width

    @property
    def means(self) -> "pd.Series[float]":
        return pd.DataFrame([table.mean() for table in self.tables]).mean()


class Scores:
    """The stored scores, arranged so that only like is compared with like.

    A split counts once all its cells have an outcome, so a partial run is still paired. An encoding
    that lacks a score on some split is left out of the comparison, since dropping only that split
    could flatter it. So is one whose model may only be guessing, since that is easy to explain.
    """

    def __init__(self, run: Run, *, by_name: bool = False) -> None:
        """With `by_name`, nothing depends on the order in which the run lists what it compares."""
        self.settings, self.data = run.manifest.settings, run.data()
        self.run, table = run, run.table
        arrange = sorted if by_name else list
        self.datasets: list[str] = arrange(self.settings["datasets"])
        self.models: list[str] = arrange(self.settings["models"])
        self.encodings: list[str] = arrange(self.settings["encodings"])
        self.accuracy: str = self.settings.get("accuracy_metric", "balanced_accuracy")
        self.kind = QUANTITY if self.accuracy == "r2" else CLASSES
        self.tested = [self.accuracy, "surrogate_fidelity", "local_fidelity"]
        self.decides = dict(zip([*VOTERS, "tradeoff"], [*self.tested, BORDA], strict=True))
        """The one measure on which each question's verdict rests."""
        self.looks = assign_looks(self.encodings)
        facts = table[table["model"] == ""]
        self.facts = facts.pivot(index="dataset", columns="metric", values="value")
        self.overlap = TEST_SHARE / (1 - TEST_SHARE)
        """Test rows / training rows. Rounding makes it larger on a small table."""
        if len(facts):
            test, rows = self.facts["test_rows"], self.facts["rows"]
            self.overlap = float((test / (rows - test)).max())
        cells = table[table["metric"].isin(METRICS) & (table["encoding"] != "")]
        outcomes = (cells["metric"] == self.kind.plain).groupby([cells["dataset"], cells["repeat"]])
        finished = cells[outcomes.transform("sum") == len(self.models) * len(self.encodings)]
        wide = finished.pivot(index=[*_CELL, "repeat"], columns="encoding", values="value")
        self._cells = {key: rows.droplevel([*_CELL]) for key, rows in wide.groupby(_CELL)}
        self.splits = finished.groupby("dataset")["repeat"].nunique()
        """The number that count, for each table that has any."""
        self.guessing = self._find_guessing()
        """By table and model, the encodings under which it is not shown to beat the baseline."""
        sampled = table.loc[table["metric"] == "rows_sampled", ["dataset", "model"]]
        self.sampled = set(sampled.itertuples(index=False, name=None))
        """Each table and model that learnt from only a sample of the training rows."""

    def _find_guessing(self) -> dict[tuple[str, str], list[str]]:
        metric, data, guessing = self.accuracy, self.data, {}
        baseline = select(self.run.table, model=self.kind.baseline, metric=metric)
        bars = baseline.groupby("dataset")["value"].mean().to_dict()
        for dataset, model in product(self.datasets, self.models):
            # No constant has an R² above 0, but a lucky one may pass the training mean's.
            frame, bar = self.cell(dataset, model, metric), max(bars.get(dataset, 0), 0)
            if len(frame) and dataset in data:
                labels = data[dataset]["labels"]
                sizes = np.array([len(labels)]) if is_quantity(labels) else np.bincount(labels)
                class_rows = TEST_SHARE * sizes.astype(np.float64)
                bar += _means.lucky_lead(metric, class_rows, len(frame), self.overlap)
            leads = _ranks.settled(frame.mean().to_numpy(np.float64) - bar)
            guessing[dataset, model] = list(frame.columns[leads <= 0])
        return guessing

    def place(self, dataset: str, model: str) -> str:
        return f"{model} on {dataset}" if len(self.datasets) > 1 else model

    def fits(self, array: str) -> list[tuple[Any, Arrays]]:
        """Return the arrays of each fit that stored this one, after its values of `_FIT`."""
        return [(attrgetter(*_FIT)(p.rows[0]), p.arrays) for p in parts_with(self.run, array)]

    def cell(self, dataset: str, model: str, metric: str) -> pd.DataFrame:
        """Return splits x the encodings that have a score on every one."""
        stored = self._cells.get((dataset, model, metric), pd.DataFrame())
        return stored[[name for name in self.encodings if name in stored]].dropna(axis=1)

    def ranked(
        self, dataset: str, model: str, metric: str, among: list[str] | None = None
    ) -> pd.DataFrame:
        """Return splits x the encodings that may compete. Only in accuracy may one that guesses."""
        if metric != BORDA:
            frame = self.cell(dataset, model, metric)
            barred = [] if metric in self.kind.accuracy else self.guessing[dataset, model]
            return frame[[name for name in among or frame if name in frame and name not in barred]]
        errors = [self.ranked(dataset, model, name, among) for name in ERRORS]
        shared = [name for name in errors[0] if all(name in frame for frame in errors)]
        if not shared:
            return pd.DataFrame()
        points = borda_points(-np.stack([frame[shared].to_numpy() for frame in errors], axis=1))
        return pd.DataFrame(points, errors[0].index, shared)

    def votes(self, dataset: str, model: str, metric: str) -> "pd.Series[float]":
        """Return each encoding's mean, signed so that higher is better. A guesser comes last."""
        sign = 1 if METRICS[metric].higher_is_better else -1
        means = sign * self.cell(dataset, model, metric).mean().astype(np.float64)
        return means.mask(means.index.isin(self.guessing[dataset, model]), -np.inf)

    def peers(self, dataset: str, model: str) -> list[str]:
        """Name the models that learnt from the same rows as this one, with itself."""
        is_sampled = (dataset, model) in self.sampled
        return [name for name in self.models if ((dataset, name) in self.sampled) == is_sampled]

    def cells(
        self, metric: str, among: list[str] | None = None
    ) -> Iterator[tuple[str, str, pd.DataFrame]]:
        for dataset, model in product(self.datasets, self.models):
            if not (frame := self.ranked(dataset, model, metric, among)).empty:
                yield dataset, model, frame

    def everywhere(self, metric: str) -> list[str]:
        """Name the encodings that can be compared across all tables and models."""
        frames = [frame for *_, frame in self.cells(metric)]
        return [name for name in self.encodings if frames and all(name in f for f in frames)]

    def scopes(self, metric: str) -> list[Scope]:
        """List what is compared: all tables and models together, if several, then each alone."""
        alone = [Scope(dataset, model, [frame]) for dataset, model, frame in self.cells(metric)]
        if len(alone) < 2 or not (shared := self.everywhere(metric)):
            return alone
        by_table: dict[str, list[pd.DataFrame]] = {}
        for dataset, _, frame in self.cells(metric, shared):
            by_table.setdefault(dataset, []).append(frame)
        tables = [pd.concat(frames).groupby(level=0).mean() for frames in by_table.values()]
        return [Scope(ALL, ALL, tables), *alone]


def summarise(scores: Scores) -> pd.DataFrame:
    """Return a row for each table, model, encoding and score, with the corrected interval."""

    def estimate(results: pd.DataFrame) -> _means.Interval:
        mean = _means.estimate_over_splits([results["value"].dropna().to_numpy()], scores.overlap)
        return mean.interval(scores.kind.metrics[results["metric"].iloc[0]].span)

    results = select(scores.run.table, metric=list(METRICS))
    return summarise_scores(results, _SUMMARY_CELL, estimate, "splits")


def chosen_settings(scores: Scores) -> pd.DataFrame:
    records = [
        (*fit, str(name), value)
        for fit, arrays in scores.fits("setting_names")
        for name, value in zip(arrays["setting_names"], arrays["setting_values"], strict=True)
    ]
    return pd.DataFrame(records, columns=[*_FIT, "setting", "value"])


def surrogate_rules(scores: Scores) -> pd.DataFrame:
    """List every leaf of every tree, each tree's largest first."""
    schemas = {dataset: read_schema(arrays) for dataset, arrays in scores.data.items()}
    records = [
        (dataset, *fit, rule, name_prediction(scores.data[dataset], predicts), rows)
        for (dataset, *fit), tree in scores.fits("tree_left")
        if dataset in schemas
        for rule, predicts, rows in leaves(schemas[dataset], tree)
    ]
    return pd.DataFrame(records, columns=[*_FIT, "rule", "predicts", "training_rows"])


def name_prediction(data: Arrays, predicted: Any) -> str | float:
    """Name the class at that position. A quantity stays the number that it is."""
    return str(data["classes"][predicted]) if len(data["classes"]) else predicted


def compare_pairs(scores: Scores) -> pd.DataFrame:
    """Test every pair of encodings, the better first, on the measure that decides each question.

    Holm's correction spans all of a question's rows, since the verdict may report any of them.
    """
    gaps: dict[tuple[str, ...], _pairs.Gap] = {}
    for question, metric in scores.decides.items():
        for scope in scores.scopes(metric):
            lead = partial(_lead, scope, scores.overlap, scope.widest_gap(scores, metric))
            gaps |= _pairs.measure_gaps(scope.means, lead, question, metric, *scope[:2])
    return _pairs.compare_pairs(gaps, ["question"], ["metric", "dataset", "model"])


def _lead(scope: Scope, overlap: float, widest: float, first: str, second: str) -> _pairs.Gap:
    return _test(overlap, widest, scope.gaps(first, second))


def compare_models(scores: Scores) -> pd.DataFrame:
    """Test each pair of models that learnt from the same rows.

    Wilcoxon's test takes each encoding on each split as a pair.
    """
    tests, wilcoxon, metrics = {}, [], dict.fromkeys((scores.kind.plain, *scores.tested))
    for metric, (first, second) in product(metrics, combinations(scores.models, 2)):
        ranked = partial(scores.ranked, metric=metric)
        test = partial(_test, scores.overlap, METRICS[metric].width)
        gaps = {
            name: (ranked(name, first) - ranked(name, second)).dropna(axis=1).to_numpy()
            for name in scores.datasets
            if second in scores.peers(name, first)
        }
        for name, names in _table_sets([name for name in gaps if gaps[name].size]):
            tests[metric, name, first, second] = test([gaps[each].mean(axis=1) for each in names])
            wilcoxon.append(_ranks.wilcoxon_p_value(np.hstack([gaps[n].ravel() for n in names])))
    table = _pairs.compare_pairs(tests, ["metric"], ["dataset"])
    table.insert(table.shape[1] - 1, "wilcoxon_p_value", wilcoxon)
    return table


def group_encodings(scores: Scores) -> pd.DataFrame:
    """Form Scott-Knott groups, numbered from the best. A block is one model on one split.

    The last rows group global and local fidelity together, as in the paper's Figure 2.
    """
    every = pd.DataFrame(
        [
            (metric, dataset, model, split, encoding, value)
            for metric in scores.tested
            if (shared := scores.everywhere(metric))
            for dataset, model, frame in scores.cells(metric, shared)
            for encoding, values in frame.items()
            for split, value in values.items()
        ],
        columns=["metric", "dataset", "model", "split", "encoding", "value"],
    )
    records = []
    for metrics in (*([metric] for metric in scores.tested), scores.tested[1:]):
        observed = select(every, metric=metrics)
        # A block must hold every treatment.
        held = observed.groupby(["dataset", "model"])["metric"].transform("nunique")
        observed = observed[held == len(metrics)]
        for name, names in _table_sets(observed["dataset"].unique().tolist()):
            rows = select(observed, dataset=names)
            treatments = rows.groupby(["metric", "encoding"], sort=False)
            blocks = rows.groupby(["dataset", "model", "split"]).ngroup()
            if treatments.ngroups < 2 or blocks.nunique() < 2:
                continue
            anova = fit_anova(rows["value"], treatments.ngroup(), blocks)
            widened = anova.mse * _means.inflation(scores.splits[names].max(), scores.overlap)
            means = treatments["value"].mean()
            records += [
                (", ".join(metrics), name, *means.index[treatment], means.iloc[treatment], number)
                for number, group in enumerate(groups_of(replace(anova, mse=widened)), start=1)
                for treatment in group
            ]
    columns = ["grouped", "dataset", "metric", "encoding", "mean", "group"]
    return pd.DataFrame(records, columns=columns)


def _table_sets(names: list[str]) -> list[tuple[str, list[str]]]:
    """Name each table alone, and then all together if there are several."""
    return [(name, [name]) for name in names] + ([(ALL, names)] if len(names) > 1 else [])


def _test(overlap: float, widest: float, gaps: list[Floats]) -> _pairs.Gap:
    interval = _means.estimate_over_splits(gaps, overlap).interval((-widest, widest))
    return _pairs.Gap(*interval, _means.corrected_p_value(gaps, overlap))


def rank_models(scores: Scores) -> pd.DataFrame:
    """Under each encoding, give the models' Borda count over a question's mean scores."""
    records = []
    for question, dataset, encoding in product(VOTERS, scores.datasets, scores.encodings):
        for peers in dict.fromkeys(tuple(scores.peers(dataset, name)) for name in scores.models):
            ballots = {
                model: [
                    scores.votes(dataset, model, metric).get(encoding, np.nan)
                    for metric in scores.kind.voters[question]
                ]
                for model in peers
            }
            votes = pd.DataFrame(ballots).dropna(axis=1)
            if votes.shape[1] > 1 and np.isfinite(votes.to_numpy()).any():
                points = borda_points(votes.to_numpy())
                ranked = zip(votes, points, places(points), strict=True)
                records += [(question, dataset, encoding, *row) for row in ranked]
    columns = ["question", "dataset", "encoding", "model", BORDA, "place"]
    return pd.DataFrame(records, columns=columns)


def count_places(scores: Scores) -> pd.DataFrame:
    """Count how often each encoding's mean takes each place, over measures, models and tables."""
    records = []
    for question, metrics in scores.kind.voters.items():
        counts: Counter[tuple[str, int]] = Counter()
        for metric in metrics:
            cells = (scores.votes(*key, metric) for key in product(scores.datasets, scores.models))
            contests = pd.DataFrame([votes for votes in cells if len(votes)]).dropna(axis=1)
            for votes in contests.to_numpy():
                if np.isfinite(votes).any():
                    counts.update(zip(contests.columns, places(votes), strict=True))
        ranked = [name for name in scores.encodings if any(name == key[0] for key in counts)]
        records += [
            (question, encoding, place, counts[encoding, place])
            for encoding, place in product(ranked, range(1, len(ranked) + 1))
        ]
    return pd.DataFrame(records, columns=["question", "encoding", "place", "count"])


def trade_off(scores: Scores) -> pd.DataFrame:
    """Give the three mean errors; Borda points, counted in each split and averaged; and the front.

    An encoding that is not ranked has its errors, but no points or place.
    """
    points = {(scope.dataset, scope.model): scope.means for scope in scores.scopes(BORDA)}
    errors = {
        key: pd.DataFrame({name: scores.cell(*key, name).mean() for name in ERRORS})
        .reindex(scores.encodings)
        .dropna()
        for key in product(scores.datasets, scores.models)
    }
    if (ALL, ALL) in points:
        pooled = pd.concat({key: errors[key] for key in errors if key in points})
        by_table = pooled.groupby(level=[0, 2]).mean()
        errors = {(ALL, ALL): by_table.groupby(level=1).mean().loc[points[ALL, ALL].index]} | errors
    records = []
    for key, means in errors.items():
        standings = {}
        if key in points:
            names, earned = points[key].index, np.asarray(points[key], dtype=np.float64)
            front = _ranks.unbeaten(-means.loc[names].to_numpy().T)
            standings = {
                name: rest for name, *rest in zip(names, earned, places(earned), front, strict=True)
            }
        for encoding, *values in means.itertuples():
            records.append((*key, encoding, *values, *standings.get(encoding, _UNRANKED)))
    columns = ["dataset", "model", "encoding", *ERRORS, BORDA, "place", "unbeaten"]
    return pd.DataFrame(records, columns=columns)


def winners(scores: Scores) -> pd.DataFrame:
    """Give each encoding's share of the splits won, and the chance that two splits disagree."""
    records = []
    for question, metric in scores.decides.items():
        for dataset, model, frame in scores.cells(metric):
            if set(frame) <= set(scores.guessing[dataset, model]):
                continue
            shares = _ranks.win_shares(frame.to_numpy()).mean(axis=0)
            changes = _ranks.winner_changes(frame.to_numpy())
            records += [
                (question, dataset, model, encoding, share, changes)
                for encoding, share in zip(frame, shares, strict=True)
            ]
    columns = ["question", "dataset", "model", "encoding", "splits_won", "winner_changes"]
    return pd.DataFrame(records, columns=columns)
