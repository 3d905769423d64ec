"""Scores a file of attributions against a gold file."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.console import RenderableType

from whycheck._errors import InputError, counted, suggestion
from whycheck._settings import Ranking
from whycheck.metrics.ranking import apparent_class, chance, scorable, score_rows, toward_own_class
from whycheck.reading.gold import load_gold, read_attributions
from whycheck.reading.numbers import parse_number
from whycheck.reading.options import ReadOptions
from whycheck.report.terminal import WIDTH, plain, tables
from whycheck.stats._means import share_interval
from whycheck.tables.table import Groups


class Scored(NamedTuple):
    summary: pd.DataFrame
    """Each metric's mean and its interval over rows."""
    remarks: list[str]
    notices: tuple[str, ...]


def score_files(
    gold_path: Path,
    attributions_path: Path,
    *,
    groups: Groups,
    ranking: Ranking,
    toward: str | None,
    first_row: int | None,
) -> Scored:
    grid, gold = load_gold(gold_path, ReadOptions(), groups, may_be_text=True)
    given = read_attributions(attributions_path, grid, gold.table, first_row)
    kept = scorable(gold.relevant[given.rows])
    if not kept.any():
        raise InputError("in each of these rows all attributes are relevant or none is.")
    values, rows = given.values[kept], given.rows[kept]
    relevant, labels = gold.relevant[rows], gold.labels[rows]
    if toward is None and ranking == "signed" and len(gold.classes) == 2:
        supported = apparent_class(values, relevant, labels)
        if supported is not None:
            name = gold.classes[supported]
            raise InputError(
                f"these attributions seem to support class {name} in every row. If they do, add "
                f"--toward {name}. If they support each row's own class, add --toward predicted."
            )
    if toward is not None and (toward != "predicted" or toward in gold.classes):
        values = toward_own_class(values, labels, _class_named(toward, gold.classes))
    records = [
        (name, by_row.mean(), *share_interval(by_row.mean(), len(by_row)))
        for name, by_row in score_rows(values, relevant, ranking).items()
    ]
    summary = pd.DataFrame(records, columns=["metric", "mean", "low", "high"])
    scored, left_out = counted(len(rows), "row"), counted(int((~kept).sum()), "row")
    remarks = [f"Scored {scored}. Chance of an exact match: {chance(relevant):.2%}."]
    if not kept.all():
        remarks.append(f"Left out {left_out} in which all attributes are relevant or none is.")
    return Scored(summary, remarks, (*gold.notices, *given.notices))


def _class_named(name: str, classes: tuple[str, ...]) -> int:
    if len(classes) != 2:
        raise InputError(f"--toward needs two classes, but the gold file has {len(classes)}.")
    for position, label in enumerate(classes):
        if label.casefold() == name.casefold() or parse_number(label) == parse_number(name):
            return position
    raise InputError(f"--toward names `{name}`, which is not a class. {suggestion(name, classes)}")


def score_blocks(scored: Scored) -> Iterator[RenderableType]:
    body = [
        [metric, f"{100 * mean:.2f}", f"{100 * low:.2f} to {100 * high:.2f}"]
        for metric, mean, low, high in scored.summary.itertuples(index=False)
    ]
    yield from tables(["metric", "percent", "95% interval"], [body], WIDTH)
    yield from map(plain, scored.remarks)
    yield plain(
        "The intervals are over rows, for one model that is assumed to classify them correctly. "
        "Another model can score very differently."
    )
