"""The stored scores, arranged so that only like is compared with like."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck.runs.run import Run
from whycheck.stats._ranks import borda_points
from whycheck.studies.encodings.cleaning import TEST_SHARE
from whycheck.studies.encodings.metrics import BORDA, ERRORS, METRICS

ALL = "(all)"
_CELL = ["dataset", "model", "metric"]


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
    """A split counts once all its cells have an outcome, so a partial run is still paired.

    An encoding that lacks a score on some split is left out of the comparison, since dropping
    only that split could flatter it.
    """

    def __init__(self, run: Run) -> None:
        self.settings, table = run.manifest.settings, run.table
        self.datasets: list[str] = self.settings["datasets"]
        self.models: list[str] = self.settings["models"]
        self.encodings: list[str] = self.settings["encodings"]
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
        """First all tables and models together, where there are several; then each on its own."""
        alone = [Scope(dataset, model, [frame]) for dataset, model, frame in self.cells(metric)]
        if len(alone) < 2 or not (shared := self.everywhere(metric)):
            return alone
        by_table: dict[str, list[pd.DataFrame]] = {}
        for dataset, _, frame in self.cells(metric, shared):
            by_table.setdefault(dataset, []).append(frame)
        tables = [pd.concat(frames).groupby(level=0).mean() for frames in by_table.values()]
        return [Scope(ALL, ALL, tables), *alone]
