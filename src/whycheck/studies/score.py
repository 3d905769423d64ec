"""Scores a file of attributions against a gold file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import InputError
from whycheck.metrics.ranking import Ranking, chance, scorable, score_rows
from whycheck.stats._means import estimate_mean, wilson_interval
from whycheck.tables.attributions import read_attributions
from whycheck.tables.gold import gold_grid, read_gold
from whycheck.tables.table import Groups

Toward = Literal["predicted", "positive"]


@dataclass(frozen=True, eq=False)
class Scored:
    summary: pd.DataFrame
    """Each metric's mean and its interval over rows."""
    rows: int
    rows_left_out: int
    chance: float
    notices: tuple[str, ...]


def score_files(
    gold_path: Path,
    attributions_path: Path,
    *,
    groups: Groups,
    ranking: Ranking,
    toward: Toward,
    first_row: int | None,
) -> Scored:
    grid = gold_grid(gold_path)
    gold = read_gold(grid, groups)
    found = read_attributions(attributions_path, grid, gold.table, first_row)
    kept = scorable(gold.relevant[found.rows])
    if not kept.any():
        raise InputError("in each of these rows all attributes are relevant or none is.")
    values, rows = found.values[kept], found.rows[kept]
    relevant, labels = gold.relevant[rows], gold.labels[rows]
    notices = (*gold.notices, *found.notices)
    if toward == "positive":
        if len(gold.classes) != 2:
            raise InputError(f"--toward positive needs two classes, not {len(gold.classes)}.")
        values = _negated_for_first_class(values, labels)
    elif ranking == "signed" and len(gold.classes) == 2:
        notices += _sign_notices(values, relevant, labels, gold.classes)
    scores = score_rows(values, relevant, ranking)
    records = [(name, by_row.mean(), *_interval(name, by_row)) for name, by_row in scores.items()]
    summary = pd.DataFrame(records, columns=["metric", "mean", "low", "high"])
    return Scored(summary, len(rows), int((~kept).sum()), chance(relevant), notices)


def _negated_for_first_class(values: Floats, labels: Indices) -> Floats:
    return np.where(labels[:, None] == 0, -values, values)


def _sign_notices(
    values: Floats, relevant: Mask, labels: Indices, classes: tuple[str, ...]
) -> tuple[str, ...]:
    """Most tools explain the positive class in every row, which looks like failure on the rest."""
    as_given, negated = (
        score_rows(each, relevant, "signed")["exact_match"].mean()
        for each in (values, _negated_for_first_class(values, labels))
    )
    if negated <= as_given + 0.05:
        return ()
    return (
        f"These attributions seem to point toward class {classes[1]} in every row, not toward "
        f"each row's own class. If so, add --toward positive: exact match is then {negated:.1%}.",
    )


def _interval(metric: str, by_row: Floats) -> tuple[float, float]:
    if metric == "exact_match":
        return wilson_interval(int(by_row.sum()), len(by_row))
    estimate = estimate_mean([by_row])
    return max(estimate.mean - estimate.margin, 0), min(estimate.mean + estimate.margin, 1)
