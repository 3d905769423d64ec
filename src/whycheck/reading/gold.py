"""Gold files, whose rows have known explanations, and the attribution files scored against them.

### Gold files

A gold file names the *relevant* features of each row, which decide its class. Tritscher et al.
publish their data in this format. `generate` writes it, and `bench --data` and `score` read it.

```text
f1,f2,f3,y,explanation
1,0,1,0,['f2']
0,0,1,0,"['f1', 'f2']"
```

- `y` is the row's class, as a number or a text. There must be two classes or more.
- `explanation` lists the relevant features, or is `[]`. The forms `f1, f2` and `f1; f2`, and R's
  `c("f1", "f2")`, are read too.
- Any other column is a feature, and is read as in any table. But a pair of numbers such as 0/1
  stays numbers, and no column of numbers is guessed to be an id.

A file does not record the options that its table was read with, so give `--ordered`, `--nominal`,
`--na` or `--keep-case` again where its levels depend on them. `bench` refuses a file in which two
equal rows have different classes, since no model could get both right. Its network gets flags and
one-hot columns as -1 and 1, and numbers scaled to lie between 0 and 1.

`--group NAME=COL,COL` makes several columns one attribute. Explainers change them together, their
signed attributions are added up, and the group is relevant if any of them is.

### Attribution files

An attribution file has a column for each feature, matched by name, and a row for each row of the
gold file, in the same order.

```text
f1,f2,f3
0.02,0.61,-0.01
0.30,0.33,0.00
```

- A group may have a single column under its own name.
- Any other column, such as a base value, is named in a notice and not scored.
- To score only some rows, add a column `row` with their positions in the gold file. If those could
  count from 0 or from 1, `score` asks for `--first-row`.
- Without a header, the columns are taken in the order of the gold file's features.
- Every scored cell must hold a plain number, with one decimal mark throughout the file.

Both kinds of file may be in any format that whycheck reads. Lines above the header, blank rows, a
repeated header and a saved index are skipped.
"""

import ast
import re
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck.reading.columns import Column
from whycheck.reading.grid import GIVEN, Grid, read_numbers
from whycheck.reading.numbers import parse_number
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import Origin, Source, open_source
from whycheck.reading.stored_values import ROW
from whycheck.reading.table import read_grid
from whycheck.tables.table import (
    MAX_COLUMNS,
    Groups,
    LabelledTable,
    Table,
    as_flags,
    attribute_columns,
    sum_by_attribute,
)

LABEL, EXPLANATION = "y", "explanation"
_QUOTED = r"'(?:[^'\\]|\\.)*'" + "|" + r'"(?:[^"\\]|\\.)*"'
_MISSING = {"", "?", "nan", "<na>"}


@dataclass(frozen=True, eq=False)
class Gold(LabelledTable):
    """Rows whose relevant attributes are known too."""

    relevant: Mask


@dataclass(frozen=True, eq=False)
class AttributionFile:
    values: Floats
    """Rows x attributes."""
    rows: Indices
    """The position of each row in the gold table."""
    notices: tuple[str, ...]


def gold_frame(features: pd.DataFrame, labels: Indices, relevant: Mask) -> pd.DataFrame:
    """Rows with their labels and explanations, as the files of Tritscher et al. hold them."""
    names = np.array(features.columns, dtype=object)
    explanations = [str(list(names[row])) for row in relevant]
    return features.join(pd.DataFrame({LABEL: labels, EXPLANATION: explanations}))


def load_gold(
    origin: Origin | Source, options: ReadOptions, groups: Groups, *, may_be_text: bool = False
) -> tuple[Grid, Gold]:
    """Read a gold file, whose header is recognised by `y` or `explanation`.

    Each feature is read like a column of any table. The grid says where each row stands. A caller
    that needs only the features' names sets `may_be_text`, so that no cell is refused.
    """
    if (options.target or LABEL).casefold() != LABEL:
        raise InputError(f"the labels of a gold file are its column `{LABEL}`. Leave --target out.")
    grid = open_source(origin, options).grid(
        lambda cells: sum(map(bool, cells)) > 1 and any(map(_is_reserved, cells))
    )
    if not grid.has_header:
        raise InputError(
            f"{grid.source} has no header with the columns `{LABEL}` and `{EXPLANATION}`. "
            f"Expected a header such as f1,f2,f3,{LABEL},{EXPLANATION}."
        )
    label, explanation = _reserved_column(grid, LABEL), _reserved_column(grid, EXPLANATION)
    texts = replace(grid, cells=grid.cells[[label, explanation]]).as_text()
    named = _read_explanations(texts, explanation, _feature_columns(grid), groups)
    needed = named.columns[named.any()]
    of_features = options.replace(drop=(*options.drop, label, explanation), target=None)
    kept = [*needed, *chain(*groups.values())]
    reading = read_grid(grid.source, grid, of_features, kept, may_be_text=may_be_text)
    columns = [each for each in reading.columns if each.kind != "id"]
    features = pd.DataFrame({each.name: _feature(each) for each in columns})
    if not 2 <= features.shape[1] <= MAX_COLUMNS:
        raise InputError(
            f"{grid.source} has {counted(features.shape[1], 'feature column')}. "
            f"It needs from 2 to {MAX_COLUMNS:,}."
        )
    if left_out := [name for name in needed if name not in features]:
        raise InputError(f"the explanations name `{left_out[0]}`, so it cannot be left out.")
    words = {each.name: each.values for each in columns if _words(each)}
    # A table that cannot be all numbers anyway keeps the spelling of its false and true.
    has_text = any(features[name].dtype == "category" for name in words)
    table = Table.from_frame(pd.DataFrame({**features, **words}) if has_text else features, groups)
    labels, classes = _read_labels(texts, label)
    relevant = sum_by_attribute(named[table.columns].to_numpy(np.float64), table.owners) > 0
    notices = [*reading.notices, *_constant_attributes(table, relevant)]
    notices += _ungrouped_one_hot(features, groups)
    if gaps := [name for name in features.select_dtypes(float) if features[name].hasnans]:
        notices.append(f"{grid.source} has missing cells among the numbers of {listed(gaps)}.")
    if len(spellings := texts.cells[label].unique()) > len(classes):
        notices.append(f"The labels {listed(spellings)} are read as the classes {listed(classes)}.")
    return grid, Gold(table, labels, classes, relevant, notices=tuple(notices))


def _feature(column: Column) -> pd.Series:
    """A column's values. Numbers, and pairs such as 0/1 or false/true, become floats."""
    if column.values.dtype != "category":
        return column.values.astype(np.float64)
    levels = column.values.cat.categories
    if column.reason == GIVEN or len(levels) > 2 or _words(column) - {"true", "false"}:
        return column.values
    return column.values.map({level: parse_number(str(level)) for level in levels}).astype(float)


def _words(column: Column) -> set[str]:
    levels = column.values.cat.categories if column.values.dtype == "category" else ()
    return {level.casefold() for level in levels if isinstance(level, str)}


def _feature_columns(grid: Grid) -> list[str]:
    return [name for name in grid.cells.columns if not _is_reserved(name)]


def _is_reserved(name: str) -> bool:
    return name.casefold() in (LABEL, EXPLANATION)


def _reserved_column(grid: Grid, wanted: str) -> str:
    found = [name for name in grid.cells.columns if name.casefold() == wanted]
    if not found:
        raise InputError(
            f"{grid.source} has no `{wanted}` column. Expected a header such as "
            f"f1,f2,f3,{LABEL},{EXPLANATION}, but found: {listed(grid.cells.columns, 40)}."
        )
    if len(found) > 1:
        raise InputError(f"{grid.source} has the columns {listed(found)}. Rename all but one.")
    return found[0]


def _read_labels(grid: Grid, column: str) -> tuple[Indices, tuple[str, ...]]:
    texts = grid.cells[column].to_numpy()
    missing = np.array([text.casefold() in _MISSING for text in texts])
    numbers = np.array([parse_number(text) for text in texts])
    is_number = np.isfinite(numbers)
    # A stray word among numbers, such as NA, is a fault and not a class.
    unusable = missing | (~is_number if is_number.mean() > 0.5 else False)
    if unusable.any():
        row = int(unusable.argmax())
        found = f"`{shortened(texts[row])}`" if texts[row] else "empty"
        raise InputError(f"{grid.place(row)}: the label `{column}` is {found}. Give it a class.")
    if is_number.all():
        values, labels = np.unique(numbers, return_inverse=True)
        return labels, tuple(f"{value:.15g}" for value in values)
    folded = [text.casefold() for text in texts]
    _, first, labels = np.unique(folded, return_index=True, return_inverse=True)
    return labels, tuple(texts[first])


def _read_explanations(
    grid: Grid, column: str, features: list[str], groups: Groups
) -> pd.DataFrame:
    """Which columns each row names, as rows x columns. A group stands for its first column."""
    known = {name: position for position, name in enumerate(features)}
    known |= {
        name: known[held[0]]
        for name, held in attribute_columns(features, groups).items()
        if name not in known
    }
    folded = {name.casefold(): position for name, position in known.items()}
    if len(folded) < len(known):
        folded = {}
    kinds, texts = pd.factorize(grid.cells[column].to_numpy())
    named = np.zeros((len(texts), len(features)), dtype=bool)
    for kind, text in enumerate(texts):
        try:
            for name in _names_in(text, known):
                position = known.get(name, folded.get(name.casefold()))
                if position is None:
                    raise ValueError(
                        f"names `{shortened(name)}`, which is not a feature column. "
                        + suggestion(name, features)
                    )
                named[kind, position] = True
        except ValueError as error:
            place = grid.place(int(np.argmax(kinds == kind)))
            raise InputError(f"{place}: the explanation {error}") from None
    return pd.DataFrame(named[kinds], columns=features)


def _names_in(text: str, known: Container[str]) -> list[str]:
    """The names in `['f1', 'f2']`, in R's `c("f1", "f2")`, and in the lists that people type."""
    advice = "Write a list such as ['f1', 'f2'], or [] for none."
    if text in known:
        return [text]
    if not text:
        raise ValueError(f"is empty. {advice}")
    body = re.sub(rf"np\.str_\(({_QUOTED})\)", r"\1", text)
    body = re.sub(r"^c(?=\()", "", "[]" if body == "character(0)" else body)
    if (body[0] in "[({") != (body[-1] in "])}"):
        raise ValueError(f"`{shortened(text)}` lacks a bracket. {advice}")
    body = body[1:-1] if body[0] in "[({" else body
    names: list[str] = []
    for quoted, bare in re.findall(rf"({_QUOTED})|([^\s,;][^,;]*)", body):
        try:
            name = ast.literal_eval(quoted) if quoted else bare.strip(" \u2018\u2019\u201c\u201d")
        except (SyntaxError, ValueError):
            raise ValueError(f"`{shortened(text)}` cannot be read. {advice}") from None
        names += [name.strip()] if quoted or name in known else name.split()
    return names


def _constant_attributes(table: Table, relevant: Mask) -> list[str]:
    return [
        f"`{name}` is constant, yet marked relevant in {counted(int(rows), 'row')}. "
        "No model can learn to depend on it, so those rows count against every explainer."
        for name, size, rows in zip(table.names, table.sizes, relevant.sum(axis=0), strict=True)
        if size == 1 and rows
    ]


def _ungrouped_one_hot(features: pd.DataFrame, groups: Groups) -> list[str]:
    """Name each run of adjacent, ungrouped flags that has exactly one 1 in every row."""
    numbers = features.select_dtypes(float).reindex(columns=features.columns)
    values, names = as_flags(numbers.to_numpy(np.float64)), list(features.columns)
    alone = {name for name, held in attribute_columns(names, groups).items() if held == [name]}
    usable = (values == 1).any(axis=0) & features.columns.isin(alone)
    notices, start = [], 0
    while start < len(names):
        stop, total = start, np.zeros(len(values))
        while stop < len(names) and usable[stop] and (total + values[:, stop]).max() <= 1:
            total += values[:, stop]
            stop += 1
        if stop - start > 1 and total.all():
            notices.append(
                f"{listed(names[start:stop])} look like one one-hot attribute, but are scored "
                f"apart. To score them as one, add --group NAME={','.join(names[start:stop])}"
            )
            start = stop
        else:
            start += 1
    return notices


def read_attributions(
    path: Path, gold: Grid, table: Table, first_row: int | None
) -> AttributionFile:
    """Read attributions that were made elsewhere, and line them up with the gold rows."""
    known = {_key(name) for name in (*table.columns, *table.names)}
    source = open_source(path, ReadOptions())
    grid = source.grid(lambda cells: sum(_key(cell) in known for cell in cells) > 1).as_text()
    values, notices = (_by_name if grid.has_header else _by_position)(grid, gold, table)
    numbering = [name for name in grid.cells if str(name).casefold() == ROW and ROW not in known]
    if numbering:
        rows = _numbered_rows(grid, str(numbering[0]), len(table.codes), first_row)
    else:
        rows = _rows_in_order(grid, gold)
    return AttributionFile(values, rows, tuple(notices))


def _key(name: str) -> str:
    """A name as it is matched: in any letter case, and with or without a leading `# `."""
    return name.casefold().removeprefix("# ")


def _by_position(grid: Grid, gold: Grid, table: Table) -> tuple[Floats, list[str]]:
    """The attributions of a file with no header, taken in the gold file's order."""
    columns, first = _feature_columns(gold), list(grid.cells.iloc[0])
    if len(first) != len(columns) or not np.isfinite([parse_number(cell) for cell in first]).all():
        raise InputError(
            f"{grid.source} needs a header with the features of {gold.source} "
            f"({listed(columns)}), but starts with: {listed(first)}."
        )
    if first == [str(number) for number in range(len(columns))]:
        raise InputError(
            f"{grid.source} has numbers for column names. Name its columns {listed(columns)}."
        )
    by_column = pd.DataFrame(read_numbers(grid, list(grid.cells.columns)), columns=columns)
    notice = f"{grid.source} has no header, so its columns are taken as {listed(columns)}."
    return sum_by_attribute(by_column[table.columns].to_numpy(), table.owners), [notice]


def _by_name(grid: Grid, gold: Grid, table: Table) -> tuple[Floats, list[str]]:
    """The attributions by header: the sum of each attribute's columns, or its own column."""
    header = list(grid.cells.columns)

    def find(name: str) -> str | None:
        if name in header:
            return name
        alike = [other for other in header if _key(other) == _key(name)]
        return alike[0] if len(alike) == 1 and alike[0] not in table.columns else None

    used, owners = [], []
    for position, attribute in enumerate(table.attributes):
        found = [find(column) for column in attribute.columns]
        if None in found and find(attribute.name):
            found = [find(attribute.name)]
        if None in found:
            absent = attribute.columns[found.index(None)]
            spare = [name for name in header if name not in (*table.columns, *table.names)]
            hint = suggestion(absent, spare, f"It has: {listed(header)}.")
            raise InputError(
                f"{grid.source} has no column for `{absent}`, a feature of {gold.source}. {hint}"
            )
        used += [name for name in found if name]
        owners += [position] * len(found)
    ignored = [name for name in header if name not in used and name.casefold() != ROW]
    notice = f"Columns of {grid.source} that are not scored: {listed(ignored)}."
    values = sum_by_attribute(read_numbers(grid, used), np.array(owners))
    return values, [notice] if ignored else []


def _numbered_rows(grid: Grid, column: str, count: int, first_row: int | None) -> Indices:
    numbers = read_numbers(grid, [column]).ravel()
    if first_row is None:
        if 0 not in numbers and numbers.max() < count:
            raise InputError(
                f"the `{column}` column of {grid.source} may count from 0 or from 1. "
                "Say which with --first-row 0 or --first-row 1."
            )
        first_row = int(0 not in numbers)
    rows = numbers - first_row
    outside = (rows < 0) | (rows >= count) | (rows % 1 != 0)
    if outside.any():
        at = int(outside.argmax())
        raise InputError(
            f"{grid.place(at)}: there is no gold row {numbers[at]:g}. "
            f"The rows run from {first_row} to {count - 1 + first_row}."
        )
    if (repeated := pd.Index(rows).duplicated()).any():
        at = int(repeated.argmax())
        raise InputError(f"{grid.place(at)}: row {numbers[at]:g} is given twice. Keep one.")
    return np.asarray(rows, dtype=np.int64)


def _rows_in_order(grid: Grid, gold: Grid) -> Indices:
    count = len(gold.cells)
    if len(grid.cells) != count:
        raise InputError(
            f"{grid.source} has {counted(len(grid.cells), 'row')}, but {gold.source} has "
            f"{count:,}. To score some of the rows, add a `{ROW}` column with their numbers."
        )
    remedy = f"Name it `{ROW}` to match rows by it, or remove it to match them by position."
    in_order = [[str(start + n) for n in range(count)] for start in (0, 1)]
    if grid.saved_index not in (None, gold.saved_index, *in_order):
        raise InputError(
            f"{grid.source} has an unnamed first column that is not in counting order. " + remedy
        )
    for name in grid.cells.columns.difference(_feature_columns(gold)) if grid.has_header else ():
        numbers = list(grid.cells[name])
        if any(set(numbers) == set(order) and numbers != order for order in in_order):
            raise InputError(
                f"column `{name}` of {grid.source} looks like row numbers in another order. "
                + remedy
            )
    return np.arange(count)
