"""Reads what every study stores: picks rows and parts, and words the notes on them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from whycheck._errors import counted
from whycheck.runs.run import Run
from whycheck.runs.task import Part


def select(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """Return the rows that hold these values. For a list, any of its values will do."""
    is_kept = np.ones(len(table), dtype=bool)
    for column, value in wanted.items():
        is_kept &= table[column].isin(value if isinstance(value, list) else [value]).to_numpy()
    return table[is_kept]


def parts_with(run: Run, array: str, **wanted: object) -> list[Part]:
    """Return the parts that hold this array, and whose results have the wanted values."""
    parts = (part for part in run.parts if array in part.arrays)
    return [part for part in parts if wanted.items() <= vars(part.rows[0]).items()]


def describe_notes(
    results: pd.DataFrame,
    name_subject: Callable[[pd.DataFrame], str],
    unit: str,
    unit_columns: list[str],
    apart: Sequence[str] = (),
) -> Iterator[str]:
    """Write a sentence for each note: whom it is about, and how often it stopped them.

    Args:
        results: The rows whose notes are to be told.
        name_subject: Names what the rows that share a note are about.
        unit: What is counted where cells were skipped or failed, such as `fold`.
        unit_columns: The columns that tell one such unit from another.
        apart: Columns whose values never share a sentence.
    """
    for (*_, status, note), noted in results.groupby([*apart, "status", "note"], sort=False):
        units = counted(len(noted.drop_duplicates(unit_columns)), unit)
        outcome = {"ok": "", "skipped": f" was skipped in {units}", "failed": f" failed in {units}"}
        yield f"{name_subject(noted)}{outcome[str(status)]}: {str(note).rstrip('.')}."
