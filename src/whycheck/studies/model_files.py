"""Gives a file's rows to a model that was fitted elsewhere, on who knows what reading of them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from whycheck._errors import InputError, counted
from whycheck.explainers.subject import Subject, make_subject
from whycheck.models.own.frames import numeric_columns
from whycheck.models.own.pipelines import unknown_levels

_PANDAS, _OURS = "as `pandas.read_csv` reads them", "as `whycheck inspect` shows them"
_ROWS_COMPARED = 5_000


def subject_from_file(
    model: Any, path: Path, features: pd.DataFrame, flagged: bool, details: dict[str, Any]
) -> tuple[Subject, list[str]]:
    """Of two readings, the one with fewer levels that the model does not know.

    `features` is our own. With reading flags, the user has said how to read, and it stands alone.
    """
    readings = {_OURS: features}
    if not flagged and (theirs := _by_pandas(path, features)) is not None:
        readings = {_PANDAS: theirs, **readings}
    subjects, failures = {}, []
    for name, frame in readings.items():
        numeric = [
            each for each in numeric_columns(features, None) if frame[each].dtype.kind in "iuf"
        ]
        for typed in _likely_dtypes(frame, features):
            try:
                subjects[name] = make_subject(
                    model, typed, **{**details, "numeric": details["numeric"] or numeric}
                )
                break
            except InputError as error:
                failures.append(error)
    if not subjects:
        raise failures[0]

    def unknown(name: str) -> int:
        return len(unknown_levels(model, subjects[name].native.frame(subjects[name].training)))

    chosen, *others = sorted(subjects, key=unknown)
    notices = []
    for other in (each for each in others if unknown(each) == unknown(chosen)):
        first, second = (
            subjects[n].predict(subjects[n].training[:_ROWS_COMPARED])[0] for n in (chosen, other)
        )
        if differing := int((abs(first - second) > 1e-6).any(axis=1).sum()):
            notices.append(
                f"The model is given the rows {chosen}. Given them {other}, it predicts "
                f"otherwise in {counted(differing, 'row')}. Any reading flag, such as --na, "
                "chooses the latter."
            )
    return subjects[chosen], notices


def _by_pandas(path: Path, features: pd.DataFrame) -> pd.DataFrame | None:
    """None unless it finds the same rows and columns."""
    for separator in ",;\t" if path.is_file() else ():
        with suppress(Exception):
            frame = pd.read_csv(path, sep=separator, low_memory=False)[features.columns]
            return frame if len(frame) == len(features) else None
    return None


def _likely_dtypes(frame: pd.DataFrame, typed: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Plain dtypes first; then `category` for text; then for whole-number codes too."""
    plain = pd.DataFrame({name: pd.Series(column.tolist()) for name, column in frame.items()})
    yield plain
    text = plain.select_dtypes(exclude=["number", "bool"]).columns
    for names in (text, typed.select_dtypes("category").columns):
        yield plain.astype(dict.fromkeys(names, "category"))
