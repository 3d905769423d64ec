"""What the tests of reading share."""

import numpy as np
import pandas as pd

from whycheck.reading.options import ReadOptions
from whycheck.reading.table import read


def read_with(source, **options):
    return read(source, ReadOptions.of(options))


def read_saved(folder, content, name="table.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_with(folder / name, **options)


def read_column(folder, cells, times=4, **options):
    """Reads these cells, repeated, as the column `a` of a file."""
    rows = [f"{cell};{'pq'[n % 3 > 0]}" for n, cell in enumerate(cells.split("|") * times)]
    return read_saved(folder, "\n".join(["a;b", *rows]), header=True, **options)


def kinds(reading):
    return {column.name: column.kind for column in reading.columns}


def levels(reading, name):
    return reading.frame[name].cat.categories.tolist()


def said(reading):
    return "\n".join(reading.notices)


def patients(rows=40):
    """A table of every kind, typed as it should be read."""
    rng = np.random.default_rng(0)

    def drawn(levels, ordered=False):
        codes = rng.permutation(np.arange(rows) % len(levels))
        return pd.Categorical.from_codes(codes, levels, ordered)

    frame = pd.DataFrame(
        {
            "city": drawn(["Köln", "São Paulo", "Zürich"]),
            "size": drawn(["low", "medium", "high"], ordered=True),
            "age": drawn(["5-9", "10-14", "15-19"], ordered=True),
            "smoker": drawn(["no", "yes"]),
            "weight": rng.normal(70, 9, rows).round(1),
            "income": rng.integers(1_000, 90_000, rows),
            "grade": drawn([1, 2, 3], ordered=True),
            "class": drawn(["ill", "well"]),
        }
    )
    frame.loc[3, ["weight", "city"]] = np.nan
    return frame
