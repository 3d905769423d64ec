"""A table as the plain arrays that a run folder holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whycheck._arrays import Indices
from whycheck.tables.table import Table

Arrays = Mapping[str, NDArray[Any]]


def table_arrays(table: Table) -> dict[str, NDArray[Any]]:
    """Store a whole table: as `values` if it holds only numbers, or else as codes and levels."""
    if all(attribute.holds_numbers for attribute in table.attributes):
        return _names(table) | {"values": table.to_frame().astype(np.float64).to_numpy()}
    levels = {
        f"levels_{n}": np.array(each.level_names()) for n, each in enumerate(table.attributes)
    }
    return _names(table) | {"codes": table.codes, **levels}


def excerpt_arrays(table: Table, rows: Indices) -> dict[str, NDArray[Any]]:
    """Store these rows of a table, and only the levels that they have."""
    rows = np.unique(rows)
    arrays, codes = _names(table) | {"rows": rows}, table.codes[rows]
    for n, names in enumerate(table.to_names(codes).T):
        arrays[f"levels_{n}"], codes[:, n] = np.unique(names.astype(str), return_inverse=True)
    return arrays | {"codes": codes}


def _names(table: Table) -> dict[str, NDArray[Any]]:
    return {
        "attributes": np.array(table.names),
        "columns": np.array(table.columns),
        "owners": table.owners,
    }


def stored_rows(arrays: Arrays, rows: Indices) -> pd.DataFrame:
    """Give these rows x attributes as text. `rows` are positions in the whole table."""
    names = arrays["attributes"].tolist()
    if "codes" in arrays:
        codes = arrays["codes"][np.searchsorted(arrays["rows"], rows) if "rows" in arrays else rows]
        return pd.DataFrame(
            {name: arrays[f"levels_{n}"][codes[:, n]] for n, name in enumerate(names)}
        )
    columns = arrays["columns"]
    groups = {name: columns[arrays["owners"] == n].tolist() for n, name in enumerate(names)}
    table = Table.from_frame(pd.DataFrame(arrays["values"], columns=columns), groups)
    return pd.DataFrame(table.to_names(table.codes[rows]), columns=names)
