"""Gives a file's cells to a saved model in the form that the model was fitted on.

A model does not record how its training file was read: `007` may have been a number or a text,
and `None` a level or a gap. So each column is tried in every spelling.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
from whycheck.models.user.levels import Recorded, recorded_levels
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
        are_known = [is_known for levels in self.recorded.values() for _, is_known in levels]
        return are_known.count(False), -are_known.count(True)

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


@dataclass(frozen=True, eq=False)
class _File:
    """The ways to read a file's columns, each under its name for `--cells`."""

    path: Path
    features: pd.DataFrame
    """As `inspect` shows them."""
    options: ReadOptions

    @property
    def is_flagged(self) -> bool:
        """Whether the user has said how to read the file, which pandas would not heed."""
        return bool(self.options.changed(but={"target", "drop", "id"}))

    @cached_property
    def categories(self) -> pd.DataFrame:
        return self.features.select_dtypes("category")

    @cached_property
    def readings(self) -> dict[str, pd.DataFrame]:
        """The whole file in each way that the options allow, the likeliest first."""
        if self.options.cells == "text":
            return {"text": self.categories_as_text}
        readings = {"inspect": self._inspected}
        if booleans := _booleans(self.categories):
            readings["inspect with bool"] = self._inspected.assign(**booleans)
        if self.is_flagged and self.options.cells != "pandas":
            return readings
        theirs = _by_pandas(self.path, self.features)
        if theirs is None and self.options.cells:
            raise InputError(f"`pandas.read_csv` finds other rows or columns in {self.path.name}.")
        if theirs is None:
            return readings
        return {"pandas": theirs, **({} if self.options.cells else readings)}

    @cached_property
    def categories_as_text(self) -> pd.DataFrame:
        return self._inspected.assign(
            **{str(name): self.text(str(name)) for name in self.categories}
        )

    def text(self, name: str) -> "pd.Series[Any]":
        """Return a column as it is written, with its gaps."""
        present = self._inspected[name].notna()
        return self._written[name].map(str).set_axis(present.index).where(present)

    @cached_property
    def _written(self) -> pd.DataFrame:
        return open_source(self.path, self.options).grid().cells

    @cached_property
    def _inspected(self) -> pd.DataFrame:
        """In plain dtypes, but for the orders that the user gave, which a booster may lack."""
        ordered = {name for name, order in self.options.ordered.items() if order}
        return pd.DataFrame(
            {
                name: column if name in ordered else pd.Series(column.tolist())
                for name, column in self.features.items()
            }
        )


def cells_as_fitted(
    model: Any, path: Path, features: pd.DataFrame, options: ReadOptions
) -> pd.DataFrame:
    """Return the file's `features` as the model takes them, or refuse if that cannot be told."""
    file = _File(path, features, options)
    trial = _best_reading(model, file)
    require_known_codes(booster_of(model), trial.frame)
    if options.cells:
        return trial.frame
    steps = unwrap(model)
    has_records = steps.keeps_rows_apart and has_reader(steps.estimator)
    for name in map(str, trial.frame.columns):
        spellings = {cells: frame[name] for cells, frame in file.readings.items()}
        is_misread = not all(is_known for _, is_known in trial.recorded.get(name, ()))
        if is_misread or (name in file.categories and not has_records):
            spellings["text"] = file.text(name)
        trial = _best_spelling(trial, spellings, may_refuse=not file.is_flagged)
    for label, levels in trial.recorded.items():
        if len(levels) > 1 and not any(is_known for _, is_known in levels):
            raise InputError(
                f"`{label}` holds {listed([level for level, _ in levels], 5)}, and the model was "
                "fitted on none of them. Give it the values that it was fitted on; or, to explain "
                "them as unseen levels, add --cells inspect."
            )
    return trial.frame


def _best_reading(model: Any, file: _File) -> _Trial:
    """Return the reading of the whole file with the fewest levels that the model does not know."""
    sample = np.random.default_rng(0).permutation(len(file.features))[:_ROWS_COMPARED]
    # Every level and kind of gap is compared, however rare.
    levels = [np.flatnonzero(~column.duplicated()) for _, column in file.categories.items()]
    gaps = [frame.isna().to_numpy().argmax(axis=0) for frame in file.readings.values()]
    accepted = partial(_accepted, model, file, np.unique(np.concatenate([sample, *levels, *gaps])))
    trials, failures = [], []
    for frame in file.readings.values():
        try:
            trials.append(accepted(frame))
        except InputError as error:
            failures.append(error)
    if not (trials or file.options.cells):
        with suppress(InputError):
            trials.append(accepted(file.categories_as_text))
    if not trials:
        # The last reading has the most in the model's own terms.
        raise failures[-1]
    return min(trials, key=lambda trial: trial.misfit)


def _accepted(model: Any, file: _File, compared: Indices, cells: pd.DataFrame) -> _Trial:
    """Return the cells in the plainest dtypes that the model takes, or raise its first refusal."""
    # Text as `category`, and then whole codes too. A booster says itself which columns those are.
    choices = [(), cells.select_dtypes(exclude=["number", "bool"]), file.categories]
    refusals = []
    for categorical in choices[:1] if booster_library(booster_of(model)) else choices:
        trial = _Trial(model, cells, tuple(categorical), compared)
        try:
            if len(trial.outputs):
                return trial
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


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
    trials.setdefault(trial, "text")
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


def _booleans(categories: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """Return the columns of the words true and false, as pandas would read them."""
    booleans = {}
    for name, column in categories.items():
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
