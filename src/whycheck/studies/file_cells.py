"""Gives a file's cells to a saved model in the form that the model was fitted on.

A model does not record how its training file was read: `007` may have been a number or a text,
and `None` a level or a gap. So each column is tried in every spelling.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, counted, listed
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.frames import model_columns, stacked
from whycheck.parsing.guard import tolerance_of
from whycheck.parsing.known import has_reader
from whycheck.parsing.levels import recorded_levels, with_recorded_categories
from whycheck.parsing.libraries import Recorded
from whycheck.parsing.predictor import Predictor, predictor_of
from whycheck.reading.grid import Grid
from whycheck.reading.options import KINDS, ReadOptions
from whycheck.tables.intervals import shortest_decimal
from whycheck.tables.schema import require_columns

_ROWS_COMPARED = 1_000
_WITHOUT_GAPS = "text without gaps"
"""The spelling for a model that records a level such as `?` or the empty text."""
_NUMBERS_SEEN = 200
_TRUTHS = {"false": False, "true": True}


@dataclass(frozen=True, eq=False)
class Spellings:
    """The ways in which a file's columns may have been read for a model's training.

    A spelling's name begins with the choice of `--cells` that stands for it.
    """

    path: Path
    grid: Grid
    features: pd.DataFrame
    """As `inspect` shows them."""
    options: ReadOptions

    @cached_property
    def readings(self) -> dict[str, pd.DataFrame]:
        """The whole file in each spelling but text, the likeliest first."""
        readings = {"inspect": self._inspected}
        if booleans := self._booleans():
            readings["inspect with bool"] = self._inspected.assign(**booleans)
        # pandas would not heed a flag about the whole file, such as --na.
        if self.options.changed(but={"target", "drop", "cells", *KINDS}):
            return readings
        if (theirs := self._by_pandas()) is None:
            return readings
        flagged = self._inspected.columns.intersection(pd.Index(self.options.columns()))
        theirs = theirs.assign(**{name: self._inspected[name] for name in flagged})
        return {"pandas": theirs, **readings}

    @cached_property
    def may_be_levels(self) -> list[str]:
        """The columns of categories or of whole numbers, which may be codes."""
        return [
            str(name)
            for name, column in self.features.items()
            if column.dtype == "category" or not (column.dropna() % 1).any()
        ]

    def text(self, name: str) -> "pd.Series[Any]":
        """Return a column as it is written, with its gaps."""
        return self._written(name).where(self._inspected[name].notna())

    def of_column(self, name: str, *, with_text: bool) -> dict[str, "pd.Series[Any]"]:
        """Return a column in each spelling, the likeliest first."""
        spellings = {cells: frame[name] for cells, frame in self.readings.items()}
        if (single := _as_single(self._inspected[name])) is not None:
            spellings["float32"] = single
        if with_text:
            spellings |= {"text": self.text(name), _WITHOUT_GAPS: self._written(name)}
        return spellings

    def _written(self, name: str) -> "pd.Series[Any]":
        return self.grid.cells[name].astype(object).map(str).set_axis(self.features.index)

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

    def _booleans(self) -> dict[str, "pd.Series[Any]"]:
        """Return the columns of the words true and false, as pandas would read them."""
        booleans = {}
        for name, column in self.features.select_dtypes("category").items():
            truths = {level: _TRUTHS.get(str(level).casefold()) for level in column.cat.categories}
            if None not in truths.values() and any(isinstance(level, str) for level in truths):
                booleans[str(name)] = pd.Series(column.astype(object).map(truths).tolist())
        return booleans

    def _by_pandas(self) -> pd.DataFrame | None:
        """Return the file as pandas reads it, or None if that finds other rows or columns."""
        if self.grid.typed:
            return self.grid.cells[self.features.columns].set_axis(self.features.index)
        for separator in ",;\t" if self.path.is_file() else ():
            with suppress(Exception):
                frame = pd.read_csv(self.path, sep=separator, low_memory=False)
                frame = frame[self.features.columns]
                return frame if len(frame) == len(self.features) else None
        return None


def _as_single(column: "pd.Series[Any]") -> "pd.Series[Any] | None":
    """Return the column's numbers as float32 held them, if it was written from that dtype."""
    if column.dtype != np.float64:
        return None
    some = column[np.isfinite(column) & (column.abs() < np.finfo(np.float32).max)][:_NUMBERS_SEEN]
    is_shortest = all(shortest_decimal(number) == number for number in some)
    # Up to seven digits, any number may pass for one.
    is_long = any(float(f"{number:.7g}") != number for number in some)
    return column.astype(np.float32).astype(np.float64) if is_shortest and is_long else None


def _is_same(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    """Tell whether two spellings of a column hold the same values, of the same kind."""
    if first.dtype == second.dtype == np.float64:
        # pandas' parser may be off in the last digit.
        return bool(np.allclose(first, second, 1e-14, 0, equal_nan=True))
    is_alike = first.dtype.kind == second.dtype.kind
    return is_alike and first.astype(object).equals(second.astype(object))


@dataclass(frozen=True, eq=False)
class _Trial:
    """One spelling of every column, and what the model makes of it."""

    model: Any
    cells: pd.DataFrame
    compared: Indices
    """The rows on which trials are compared."""
    categorical: tuple[str, ...] = ()
    """The columns that the model gets as `category`, besides those that it records."""
    call: Predictor | None = None

    @cached_property
    def frame(self) -> pd.DataFrame:
        typed = self.cells.astype(dict.fromkeys(self.categorical, "category"))
        return with_recorded_categories(self.model, typed[model_columns(self.model, typed)])

    @cached_property
    def predictor(self) -> Predictor:
        return self.call or predictor_of(self.model, self.frame.iloc[self.compared], False)

    @cached_property
    def outputs(self) -> Floats:
        with asking_the_model():
            return self.predictor(self.frame.iloc[self.compared].reset_index(drop=True))

    @cached_property
    def recorded(self) -> Recorded:
        return recorded_levels(self.model, self.frame, with_hashes=True)

    @property
    def misfit(self) -> tuple[int, int]:
        """The levels that the model does not know; and, to part equals, those that it does."""
        are_known = [is_known for levels in self.recorded.values() for _, is_known in levels]
        return are_known.count(False), -are_known.count(True)

    def with_columns(self, columns: dict[str, "pd.Series[Any]"]) -> Self:
        """Return the trial with other spellings, to be compared with this one."""
        return replace(self, cells=self.cells.assign(**columns), call=self.predictor)

    def rows_apart(self, other: "_Trial") -> int:
        """Count the rows whose outputs differ."""
        gaps = np.abs(self.outputs - other.outputs)
        return int((gaps > tolerance_of(self.outputs)).any(axis=1).sum())

    def ignores(self, name: str) -> bool:
        """Tell whether the column has no effect, as when the model knows none of its levels."""
        column = self.cells[name]
        constant = column.take([column.notna().argmax()] * len(column)).set_axis(column.index)
        with suppress(InputError):
            return not self.rows_apart(self.with_columns({name: constant}))
        return False


def cells_as_fitted(model: Any, file: Spellings) -> pd.DataFrame:
    """Return the file's columns as the model takes them, or refuse if that cannot be told."""
    trial = _best_reading(model, file)
    if file.grid.typed and trial.cells is file.readings.get("pandas"):
        # The file has the dtypes themselves.
        return trial.frame
    doubtful = _may_be_text(trial, file)
    for name in map(str, trial.frame.columns):
        is_misread = not all(is_known for _, is_known in trial.recorded.get(name, ()))
        spellings = file.of_column(name, with_text=is_misread or name in doubtful)
        trial = _best_spelling(trial, name, spellings, file.options.cells)
    _require_known_order(trial)
    for label, levels in () if file.options.cells else trial.recorded.items():
        if len(levels) > 1 and not any(is_known for _, is_known in levels):
            raise InputError(
                f"`{label}` holds {listed([level for level, _ in levels], 5)}, and the model was "
                "fitted on none of them. Give it the values that it was fitted on; or, to explain "
                "them as unseen levels, add --cells inspect."
            )
    return trial.frame


def cells_like(background: pd.DataFrame, file: Spellings) -> pd.DataFrame:
    """Return the file's columns in the spellings and dtypes that the background's have."""
    require_columns(background.columns, file.features.columns)
    columns = {}
    for name, known in background.items():
        is_text = any(isinstance(level, str) for level in known.dropna().unique())
        spellings = file.of_column(str(name), with_text=is_text).values()
        columns[name] = max(spellings, key=lambda column: column.isin(known).sum())
    return stacked(background, pd.DataFrame(columns))[len(background) :].reset_index(drop=True)


def _best_reading(model: Any, file: Spellings) -> _Trial:
    """Return the reading of the whole file with the fewest levels that the model does not know."""
    categories = file.features.select_dtypes("category")
    sample = np.random.default_rng(0).permutation(len(file.features))[:_ROWS_COMPARED]
    # Every level and kind of gap is compared, however rare.
    levels = [np.flatnonzero(~column.duplicated()) for _, column in categories.items()]
    gaps = [frame.isna().to_numpy().argmax(axis=0) for frame in file.readings.values()]
    compared = np.unique(np.concatenate([sample, *levels, *gaps]))
    trials, failures = [], []
    for cells in file.readings.values():
        try:
            trials.append(_accepted(_Trial(model, cells, compared), file))
        except InputError as error:
            failures.append(error)
    for names in (categories.columns, file.may_be_levels):
        if not trials:
            cells = file.readings["inspect"].assign(**{name: file.text(name) for name in names})
            with suppress(InputError):
                trials.append(_accepted(_Trial(model, cells, compared), file))
    if not trials:
        # The last reading has the most in the model's own terms.
        raise failures[-1]
    return trials[0] if file.grid.typed else min(trials, key=lambda trial: trial.misfit)


def _accepted(trial: _Trial, file: Spellings) -> _Trial:
    """Return the trial in the plainest dtypes that the model takes, or raise its first refusal."""
    text = tuple(map(str, trial.cells.select_dtypes(exclude=["number", "bool"])))
    codes = tuple(map(str, file.features.select_dtypes("category")))
    refusals = []
    for categorical in dict.fromkeys([(), text, codes]):
        typed = replace(trial, categorical=categorical)
        try:
            _ = typed.outputs
        except InputError as error:
            refusals.append(error)
        else:
            _require_known_categories(typed, file)
            return typed
    raise refusals[0]


def _require_known_categories(trial: _Trial, file: Spellings) -> None:
    """Refuse a guess at which whole numbers are a `category`. LightGBM would take a wrong one."""
    inspected = file.readings["inspect"].select_dtypes("number")
    whole = [name for name in file.may_be_levels if name in inspected and name in trial.frame]
    is_guess = 0 < len(set(whole) & set(trial.categorical)) < len(whole)
    if is_guess and not (file.options.nominal or file.options.numeric):
        raise InputError(
            "the model takes some whole numbers as a `category`, but does not say which of "
            f"{listed(whole)}. Name those with --nominal, and the others with --numeric."
        )


def _may_be_text(trial: _Trial, file: Spellings) -> list[str]:
    """List the columns without a record that the model may know as text, and not as numbers."""
    if has_reader(trial.model):
        return []
    unrecorded = set(trial.frame) - set(trial.recorded)
    names = [name for name in file.may_be_levels if name in unrecorded]
    # One call clears them all for a model that turns text back into numbers.
    with suppress(InputError):
        if names and not trial.rows_apart(trial.with_columns({n: file.text(n) for n in names})):
            return []
    return names


def _best_spelling(
    trial: _Trial, name: str, spellings: dict[str, "pd.Series[Any]"], choice: str | None
) -> _Trial:
    """Return the trial with the spelling of one column that the model knows best."""
    # Each with the choices of `--cells` that give it.
    rivals: dict[_Trial, list[str]] = {}
    for spelling, column in spellings.items():
        cells, is_blank = spelling.split()[0], spelling == _WITHOUT_GAPS
        twins = (rival for rival in [trial, *rivals] if _is_same(column, rival.cells[name]))
        if twin := next(twins, None):
            rivals.setdefault(twin, []).append(cells)
            continue
        with suppress(InputError):
            rival = trial.with_columns({name: column})
            differs = trial.rows_apart(rival)
            if not differs and rival.misfit == trial.misfit and trial not in rivals:
                # It is as good as the one at hand, and likelier.
                trial, rivals[rival] = rival, [cells]
            elif rival.misfit < trial.misfit or (differs and not is_blank):
                rivals[rival] = [cells]
    rivals.setdefault(trial, ["text"])
    if len(rivals) == 1:
        return trial
    ranks = {rival: (rival.misfit, rival.ignores(name)) for rival in rivals}
    tied = [rival for rival in rivals if ranks[rival] == min(ranks.values())]
    if chosen := [rival for rival in tied if choice in rivals[rival]]:
        return chosen[0]
    best, *others = tied
    for other in others:
        first, second = best.cells[name], other.cells[name]
        # Numbers that are written plainly are taken for text only where the model shows that.
        is_plain = _is_same(first.dropna().map(str), second.dropna())
        if not is_plain and (count := best.rows_apart(other)):
            pairs = zip(map(repr, first.tolist()), map(repr, second.tolist()), strict=True)
            one, another = next(pair for pair in pairs if pair[0] != pair[1])
            raise InputError(
                f"`{name}` can be read in two ways, as with {one} and {another}, which give "
                f"{counted(count, 'row')} different predictions. Say which the model was fitted "
                f"on: --cells {rivals[best][0]} or --cells {rivals[other][0]}."
            )
    return best


def _require_known_order(trial: _Trial) -> None:
    """Refuse a model that goes by the codes of a `category`, whose order a file does not give."""
    for name in trial.categorical:
        if name in trial.frame and trial.cells[name].dtype != "category":
            column = trial.cells[name].astype("category")
            backwards = column.cat.reorder_categories(column.cat.categories[::-1])
            if trial.rows_apart(trial.with_columns({name: backwards})):
                raise InputError(
                    f"the model goes by the order of the levels of `{name}`, which the file does "
                    f"not give. List them all as in training, with `--ordered {name}=A,B,...`."
                )
