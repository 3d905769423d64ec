"""Hands a model its rows as polars or Arrow, where it was written for those and not for pandas."""

import sys
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import pandas as pd

from whycheck._errors import InputError, listed, require_package
from whycheck.reading.sources import as_pandas, frame_library

_ORIGIN = "whycheck.container"
"""The key in `DataFrame.attrs` that holds the `Container` which a frame was converted from."""


@dataclass(frozen=True, eq=False)
class Container:
    """Turns a pandas DataFrame into one of another library, in the dtypes that the user gave."""

    library: str
    dtypes: dict[str, Any]
    with_nan: frozenset[str] = frozenset()
    with_null: frozenset[str] = frozenset()
    """The columns that had gaps of each kind, which pandas cannot tell apart."""

    def __call__(self, frame: pd.DataFrame) -> Any:
        require_package("pyarrow", "a model of polars frames")
        arrow, columns, dtypes = import_module("pyarrow"), {}, {}
        for label, column in frame.items():
            name = str(label)
            keeps_nan = name in self.with_nan and name not in self.with_null
            values = column.to_numpy() if keeps_nan else column
            columns[name] = arrow.array(values, from_pandas=not keeps_nan)
            if name in self.dtypes and not self._would_cut(name, column):
                dtypes[name] = self.dtypes[name]
        table = arrow.table(columns)
        if self.library == "polars":
            return import_module("polars").from_arrow(table).cast(dtypes)
        return table.cast(arrow.schema([(n, dtypes.get(n, c.type)) for n, c in columns.items()]))

    def require_one_kind_of_gap(self, columns: pd.Index) -> None:
        """Refuse columns that the model could not be given as the user gave them."""
        if mixed := [name for name in map(str, columns) if name in self.with_nan & self.with_null]:
            raise InputError(
                f"both NaN and null occur in {listed(mixed)}, which whycheck cannot keep apart "
                "for this model. Make them one with `fill_nan(None)`, or, if the model tells them "
                "apart, give one of them a value of its own."
            )

    def _would_cut(self, name: str, column: "pd.Series[Any]") -> bool:
        """Whether the rows have fractions or NaN where the background has whole numbers."""
        is_whole = str(self.dtypes[name]).lower().startswith(("int", "uint"))
        if not is_whole or column.dtype.kind != "f":
            return False
        return name in self.with_nan or bool((column % 1 > 0).any())

    def __deepcopy__(self, memo: Any) -> Self:
        # pandas copies `attrs` in every operation.
        return self


def converted(table: Any) -> pd.DataFrame:
    """A polars or Arrow table as a DataFrame that remembers what it was."""
    table = table.collect() if hasattr(table, "collect") else table
    library = frame_library(table)
    frame: pd.DataFrame = as_pandas(table)
    if library == "polars":
        dtypes = dict(table.schema)
        nulls = {name: table[name].null_count() for name in dtypes}
    else:
        dtypes = {each.name: each.type for each in table.schema}
        nulls = {each.name: table.column(n).null_count for n, each in enumerate(table.schema)}
    gaps = frame.isna().sum().to_dict()
    frame.attrs[_ORIGIN] = Container(
        library,
        dtypes,
        with_nan=frozenset(name for name in dtypes if gaps.get(name, 0) > nulls[name]),
        with_null=frozenset(name for name in dtypes if nulls[name]),
    )
    return frame


def container_of(frame: pd.DataFrame) -> Container | None:
    """What the frame was converted from, if anything."""
    found: Container | None = frame.attrs.get(_ORIGIN)
    return found


def with_container_for(rows: pd.DataFrame | None, background: pd.DataFrame) -> pd.DataFrame:
    """The background, with a container that also knows the rows' kinds of gap."""
    if rows is None or (theirs := container_of(rows)) is None:
        return background
    own = container_of(background)
    if own and theirs.with_nan <= own.with_nan and theirs.with_null <= own.with_null:
        return background
    own, background = own or theirs, background.copy(deep=False)
    background.attrs[_ORIGIN] = replace(
        own, with_nan=own.with_nan | theirs.with_nan, with_null=own.with_null | theirs.with_null
    )
    return background


def loaded_container() -> Container | None:
    """A plain polars frame, if the user's code has imported polars."""
    return Container("polars", {}) if "polars" in sys.modules else None
