"""Tests between encodings and between models, corrected for overlapping splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.stats._means import holm
from whycheck.stats._ranks import wilcoxon_p_value
from whycheck.stats._scott_knott import fit_anova, groups_of
from whycheck.stats._splits import corrected_p_value, estimate_over_splits, inflation
from whycheck.studies.encodings.metrics import DECIDES, VOTERS
from whycheck.studies.encodings.scores import ALL, Scores

_TEST = ["first", "second", "difference", "low", "high", "p_value"]
_TESTED = [DECIDES[question] for question in VOTERS]
BOTH_FIDELITIES = "surrogate_fidelity, local_fidelity"


def compare_pairs(scores: Scores) -> pd.DataFrame:
    """Every pair of encodings, the better first, on the measure that decides each question.

    Holm's correction spans all of a question's rows, since the verdict may report any of them.
    """
    records = []
    for question, metric in DECIDES.items():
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
    for metric in ("accuracy", *_TESTED):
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
    for metrics in (*([metric] for metric in _TESTED), _TESTED[1:]):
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
    """Only blocks that hold every treatment."""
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
