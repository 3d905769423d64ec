"""Gives a file's cells to a saved model in the form that the model was fitted on.

A model does not record how its training file was read: `007` may have been a number or a text,
and `None` a level or a gap. So each column is tried in every spelling.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, counted, listed
from whycheck.models.readers import has_reader
from whycheck.models.unwrapping import unwrap
from whycheck.models.user.booster_columns import (
    as_fitted,
    booster_of,
    catboost_levels,
    require_known_codes,
)
from whycheck.models.user.boosters import booster_library
from whycheck.models.user.build import asking_the_model
from whycheck.models.user.frames import model_columns
from whycheck.models.user.levels import Recorded, recorded_levels, unknown_levels
from whycheck.models.user.predictor import Predictor, predictor_of
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import open_source

_ROWS_COMPARED = 1_000
_TRUTHS = {"false": False, "true": True}


@dataclass(frozen=True, eq=False)
class _Trial:
    """One spelling of every column, and what the model makes of it."""

    model: Any
    cells: pd.DataFrame
    categorical: tuple[Hashable, ...]
    """The columns that the model gets as `category`, besides those that it records."""
    compared: Indices
    """The rows on which trials are compared."""
    call: Predictor | None = None

    @cached_property
    def frame(self) -> pd.DataFrame:
        typed = self.cells.astype(dict.fromkeys(self.categorical, "category"))
        return as_fitted(booster_of(self.model), typed[model_columns(self.model, typed)])

    @cached_property
    def predictor(self) -> Predictor:
        return self.call or predictor_of(self.model, self.frame.iloc[self.compared], False)

    @cached_property
    def outputs(self) -> Floats:
        with asking_the_model():
            return self.predictor(self.frame.iloc[self.compared].reset_index(drop=True))

    @cached_property
    def recorded(self) -> Recorded:
        if booster_library(booster := booster_of(self.model)) == "catboost":
            return catboost_levels(booster, self.frame)
        return recorded_levels(self.model, self.frame)

    @property
    def misfit(self) -> tuple[int, int]:
        """The levels that the model does not know; and, to part equals, those that it does."""
        unknown = len(unknown_levels(self.recorded))
        return unknown, unknown - sum(map(len, self.recorded.values()))

    def with_column(self, column: "pd.Series[Any]") -> Self:
        cells = self.cells.assign(**{str(column.name): column})
        return replace(self, cells=cells, call=self.predictor)

    def rows_apart(self, other: "_Trial") -> int:
        """Count the rows whose outputs differ."""
        return int((~np.isclose(self.outputs, other.outputs, 1e-6, 1e-9)).any(axis=1).sum())

    def ignores(self, name: str) -> bool:
        """Tell whether the column has no effect, as when the model knows none of its levels."""
        column = self.cells[name]
        constant = column.take([column.notna().argmax()] * len(column)).set_axis(column.index)
        with suppress(InputError):
            return not self.rows_apart(self.with_column(constant))
        return False


def cells_as_fitted(
    model: Any, path: Path, features: pd.DataFrame, options: ReadOptions
) -> pd.DataFrame:
    """Return the file's `features` as the model takes them, or refuse if that cannot be told."""
    readings = _readings(path, features, options)
    trial = min(_accepted(model, readings, features), key=lambda trial: trial.misfit)
    require_known_codes(booster_of(model), trial.frame)
    if options.cells:
        return trial.frame
    steps = unwrap(model)
    has_records = steps.keeps_rows_apart and has_reader(steps.estimator)
    for name in map(str, trial.frame.columns):
        is_doubtful = not has_records and features[name].dtype == "category"
        is_misread = not all(is_known for _, is_known in trial.recorded.get(name, ()))
        spellings = {cells: frame[name] for cells, frame in readings}
        if not (is_doubtful or is_misread or _is_same(spellings["text"], trial.cells[name])):
            del spellings["text"]
        trial = _best_spelling(trial, spellings, may_refuse=not _is_flagged(options))
    for label, levels in trial.recorded.items():
        if len(levels) > 1 and not any(is_known for _, is_known in levels):
            raise InputError(
                f"`{label}` holds {listed([level for level, _ in levels], 5)}, and the model was "
                "fitted on none of them. Give it the values that it was fitted on; or, to explain "
                "them as unseen levels, add --cells inspect."
            )
    return trial.frame


def _best_spelling(
    trial: _Trial, spellings: dict[str, "pd.Series[Any]"], *, may_refuse: bool
) -> _Trial:
    """Return the trial with the spelling of one column that the model knows best."""
    name = str(spellings["inspect"].name)
    trials: dict[_Trial, str] = {}
    for cells, column in spellings.items():
        if _is_same(column, trial.cells[name]):
            trials.setdefault(trial, cells)
            continue
        with suppress(InputError):
            rival = trial.with_column(column)
            if trial.rows_apart(rival) or rival.misfit < trial.misfit:
                trials[rival] = cells
    if len(trials) < 2:
        return trial
    ranks = {rival: (rival.misfit, rival.ignores(name)) for rival in [trial, *trials]}
    best, *others = sorted(ranks, key=ranks.__getitem__)
    for other in others:
        first, second = best.cells[name], other.cells[name]
        # Numbers that are written plainly are taken for text only where the model shows that.
        is_plain = trials[other] == "text" and _is_same(first.dropna().map(str), second.dropna())
        is_tied = ranks[other] == ranks[best] and not is_plain
        if may_refuse and is_tied and (count := best.rows_apart(other)):
            pairs = zip(map(repr, first.tolist()), map(repr, second.tolist()), strict=True)
            one, another = next(pair for pair in pairs if pair[0] != pair[1])
            raise InputError(
                f"`{name}` can be read in two ways, as with {one} and {another}, which give "
                f"{counted(count, 'row')} different predictions. Say which the model was fitted "
                f"on: --cells {trials[best].split()[0]} or --cells {trials[other].split()[0]}."
            )
    return best


def _readings(
    path: Path, features: pd.DataFrame, options: ReadOptions
) -> list[tuple[str, pd.DataFrame]]:
    """List the ways to read the file, the likeliest first, each with its name for `--cells`."""
    ours = pd.DataFrame({name: pd.Series(column.tolist()) for name, column in features.items()})
    for name, order in options.ordered.items():
        # Only the user can supply an order that a booster lacks.
        if order and name in ours:
            ours[name] = features[name]
    written = open_source(path, options).grid().as_text().cells[features.columns]
    text = written.set_axis(ours.index).where(ours.notna())
    theirs = _by_pandas(path, features) if options.cells or not _is_flagged(options) else None
    readings = [
        *([] if theirs is None else [("pandas", theirs)]),
        ("inspect", ours),
        ("inspect with bool", ours.assign(**_booleans(features))),
        ("text", text),
    ]
    if options.cells == "text":
        return [("text", ours.assign(**text[features.select_dtypes("category").columns]))]
    if options.cells == "pandas" and theirs is None:
        raise InputError(
            f"`pandas.read_csv` does not find the same rows and columns in {path.name}."
        )
    return [each for each in readings if each[0].startswith(options.cells or "")]


def _is_flagged(options: ReadOptions) -> bool:
    """Tell whether the user has said how to read the file, which pandas would not heed."""
    return bool(options.changed(but={"target", "drop", "id"}))


def _accepted(
    model: Any, readings: list[tuple[str, pd.DataFrame]], features: pd.DataFrame
) -> list[_Trial]:
    """List the readings that the model takes whole, each in its plainest dtypes."""
    categories = features.select_dtypes("category")
    sample = np.random.default_rng(0).permutation(len(features))[:_ROWS_COMPARED]
    # Every level is compared, however rare.
    firsts = [np.flatnonzero(~column.duplicated()) for _, column in categories.items()]
    gaps = [frame.isna().to_numpy().argmax(axis=0) for _, frame in readings]
    compared = np.unique(np.concatenate([sample, *firsts, *gaps]))
    trials: list[_Trial] = []
    failures = []
    for cells, frame in readings:
        if cells == "text" and len(readings) > 1:
            if trials:
                break
            frame = readings[-2][1].assign(**frame[categories.columns])
        for categorical in _categorical_choices(model, frame, categories):
            trial = _Trial(model, frame, categorical, compared)
            try:
                trial.outputs  # noqa: B018
            except InputError as error:
                failures.append((cells.startswith("inspect"), error))
            else:
                trials.append(trial)
                break
    if not trials:
        # Our own reading has the most in the model's terms.
        raise max(failures, key=lambda failure: failure[0])[1]
    return trials


def _categorical_choices(
    model: Any, frame: pd.DataFrame, categories: pd.DataFrame
) -> Iterator[tuple[Hashable, ...]]:
    """Yield the columns to make `category`: none; then those of text; then whole codes too."""
    yield ()
    # A booster says which columns are categories.
    if not booster_library(booster_of(model)):
        yield tuple(frame.select_dtypes(exclude=["number", "bool"]).columns)
        yield tuple(categories.columns)


def _booleans(features: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """Return the columns of the words true and false, as pandas would read them."""
    booleans = {}
    for name, column in features.select_dtypes("category").items():
        truths = {level: _TRUTHS.get(str(level).casefold()) for level in column.cat.categories}
        if None not in truths.values() and any(isinstance(level, str) for level in truths):
            booleans[str(name)] = pd.Series(column.astype(object).map(truths).tolist(), name=name)
    return booleans


def _by_pandas(path: Path, features: pd.DataFrame) -> pd.DataFrame | None:
    """Return the file as pandas reads it, or None unless that finds the same rows and columns."""
    for separator in ",;\t" if path.is_file() else ():
        with suppress(Exception):
            frame = pd.read_csv(path, sep=separator, low_memory=False)[features.columns]
            return frame if len(frame) == len(features) else None
    return None


def _is_same(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    if first.dtype.kind == second.dtype.kind == "f":
        # pandas' parser may be off in the last digit.
        return bool(np.allclose(first, second, 1e-14, 0, equal_nan=True))
    is_alike = first.dtype.kind == second.dtype.kind
    return is_alike and first.astype(object).equals(second.astype(object))
