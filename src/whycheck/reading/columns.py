"""Decides the kind of each column, from its text or its dtype, and converts its values."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck.reading.ambiguities import (
    TIME_OR_MONTH,
    Ambiguity,
    find_labels_among_numbers,
    find_lost_ranges,
    find_missing_words,
    find_mixed_units,
    find_numbers_among_text,
    find_thousands,
)
from whycheck.reading.grid import GIVEN, Decision, Grid, reason_for
from whycheck.reading.levels import (
    MAY_MEAN_MISSING,
    Scale,
    as_integers,
    declared_scale,
    false_then_true,
    folded,
    given_scale,
    guessed_scale,
    merge_spellings,
    missing_markers,
)
from whycheck.reading.numbers import (
    Number,
    are_codes,
    column_mark,
    has_amounts,
    is_number,
    marks_shown,
    parse,
    shared_word,
    units,
)
from whycheck.reading.options import Kind, ReadOptions

_CODE = re.compile(r"0[0-9]+|[0-9]{19,}")
_FEWEST_ROWS = 20
"""In a smaller table, values may all differ by chance."""
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|row|#|no\.?)|.*[a-z](ID|Id)")


@dataclass(frozen=True, eq=False)
class Column:
    """A column as it was read, with the reason for its kind."""

    name: str
    kind: Kind
    values: pd.Series
    reason: str
    markers: tuple[str, ...] = ()
    """The texts that were read as missing."""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class ColumnOptions:
    """What the user has said about one column, and the guesses that this leaves open."""

    name: str
    kind: Kind | None
    order: tuple[str, ...]
    is_target: bool
    keep_case: bool | None
    is_needed: bool
    """Whether it must be kept even if it looks like an id."""
    keeps_numbers: bool
    """Whether it must be kept if it holds numbers, as a gold file's features must."""
    may_be_text: bool = False
    """Whether it is read as text where it would be refused, for a caller that can settle it."""

    def why_labels_are_ids(self, distinct: int, rows: int) -> str | None:
        """Why a column with this many distinct texts identifies its rows, or None."""
        if rows >= _FEWEST_ROWS and distinct >= 0.9 * rows:
            share = "every" if distinct == rows else "nearly every"
            return self._why_id(distinct, rows, f"{share} row has its own value")
        return self._why_id(distinct, rows)

    def why_numbers_are_ids(self, values: Collection[Any], rows: int) -> str | None:
        """Why these distinct numbers identify their rows, or None. Quantities may differ too."""
        if self.keeps_numbers or any(value % 1 for value in values):
            return None
        if rows >= _FEWEST_ROWS and len(values) == rows == max(values) - min(values) + 1:
            return self._why_id(rows, rows, "it numbers the rows")
        return self._why_id(len(values), rows)

    def _why_id(self, distinct: int, rows: int, why: str | None = None) -> str | None:
        if not why and distinct > 2 and 2 * distinct > rows and _ID_NAME.fullmatch(self.name):
            why = "its name, and values that seldom repeat"
        return None if self.kind or self.is_needed else why

    def are_classes_or_flags(self, values: Collection[Any], rows: int) -> bool:
        """Whether numbers stand for false and true, or for the classes of a target."""
        return bool(false_then_true(values)) or (self.is_target and are_codes(values, rows))


def read_columns(
    grid: Grid, by_column: Mapping[str, ColumnOptions], given: ReadOptions
) -> tuple[list[Column], list[Decision]]:
    """Read these columns of a grid. The decisions are about decimal marks and missing cells."""
    na, decimal = given.na, given.decimal
    texts = {
        name: _Cells(grid, options, na)
        for name, options in by_column.items()
        if not _is_typed(grid.cells[name], options)
    }
    numbers: list[str] = []
    for name, cells in texts.items():
        if by_column[name].kind in (None, "numeric") and cells.all_numbers:
            numbers += cells.counts
    # A time or a month is the example of a decimal point only if there is no better one.
    marks = marks_shown(sorted(numbers, key=lambda text: bool(TIME_OR_MONTH.fullmatch(text))))
    columns = [
        _read_or_keep_text(texts[name], options, marks)
        if name in texts
        else _read_typed(grid, name, options, na)
        for name, options in by_column.items()
    ]
    decisions = []
    if marks or decimal:
        words = [{".": "point", ",": "comma"}[mark] for mark in grid.decimal or marks]
        reason = reason_for(decimal, f"numbers such as {' and '.join(marks.values())}")
        decisions.append(Decision("decimal mark", " or ".join(words), reason, "--decimal"))
    if texts or na is not None:
        usual = "empty, ?, nan, NA, NULL and the like"
        choice = usual if na is None else listed(["empty", *filter(None, na)])
        decisions.append(Decision("missing", choice, reason_for(na, "the default"), "--na"))
    return columns, decisions


class _Cells:
    """A column as its distinct texts, so that each is looked at once."""

    def __init__(self, grid: Grid, options: ColumnOptions, na: Sequence[str] | None) -> None:
        name = options.name
        self.grid, self.name = grid, name
        levels = grid.declared[name].levels if name in grid.declared else ()
        self.codes, self.texts = _distinct_texts(grid.cells[name], set(levels))
        sizes = np.bincount(self.codes, minlength=len(self.texts))
        counts: dict[str, int] = {}
        for text, size in zip(self.texts, sizes.tolist(), strict=True):
            if size:
                counts[text] = counts.get(text, 0) + size
        self.keeps_words = bool(na is not None or levels or grid.marks_missing or options.keep_case)
        """Whether a word such as NA is known to be a level, if it stands among text."""
        as_written = self.keeps_words or not MAY_MEAN_MISSING.isdisjoint(options.order)
        self.markers = tuple(missing_markers(counts, na, levels, keeps_words=as_written))
        """The texts that stand for a missing value here."""
        self.counts = {text: size for text, size in counts.items() if text not in self.markers}
        """The rows of every other text, in the order of first sight."""
        self.size = sum(self.counts.values())

    @cached_property
    def all_numbers(self) -> bool:
        return has_amounts(self.counts) and all(map(is_number, self.counts))

    def numbers(self, elsewhere: Collection[str], word: str) -> dict[str, Number]:
        """Each text's number, without `word`. `elsewhere` has the table's decimal marks."""
        texts = [*self.counts]
        bare = [text.replace(word, "").strip() for text in texts] if word else texts
        mark = self.grid.decimal or column_mark(
            bare, elsewhere, lambda text, problem: self.refuse(texts[bare.index(text)], problem)
        )
        numbers = {}
        for text, digits in zip(texts, bare, strict=True):
            if (number := parse(digits, mark)) is None:
                remedy = "Correct it, or list it in --na if it stands for a missing value."
                if is_number(text):
                    remedy = f"The decimal mark is taken to be `{mark}`; --decimal changes it."
                raise self.refuse(text, f"is not a finite number. {remedy}")
            numbers[text] = number
        return numbers

    def as_levels(self, level_of: Mapping[str, Any], scale: Scale, notices: list[str]) -> Column:
        position = {level: code for code, level in enumerate(scale.levels)}
        codes = [position[level_of[text]] if text in self.counts else -1 for text in self.texts]
        dtype = pd.CategoricalDtype(scale.levels, ordered=scale.kind == "ordered")
        values = pd.Series(pd.Categorical.from_codes(np.array(codes)[self.codes], dtype=dtype))
        return Column(self.name, scale.kind, values, scale.reason, self.markers, tuple(notices))

    def as_numeric(self, numbers: Mapping[str, Number], reason: str) -> Column:
        exact = not self.markers and all(
            isinstance(x, int) or (x.is_integer() and abs(x) < 2**53) for x in numbers.values()
        )
        by_code = [numbers.get(text, 0 if exact else np.nan) for text in self.texts]
        values = np.array(by_code, dtype=np.int64 if exact else np.float64)[self.codes]
        return Column(self.name, "numeric", pd.Series(values), reason, self.markers)

    def as_id(self, reason: str) -> Column:
        return Column(self.name, "id", self.grid.cells[self.name], reason, self.markers)

    def place(self, text: str) -> str:
        codes = [code for code, each in enumerate(self.texts) if each == text]
        return self.grid.place(int(np.isin(self.codes, codes).argmax()))

    def refuse(self, text: str, problem: str) -> InputError:
        return InputError(
            f"{self.place(text)}, column `{self.name}`: `{shortened(text)}` {problem}"
        )

    def refuse_any(self, ambiguities: Iterable[Ambiguity]) -> None:
        for ambiguity in ambiguities:
            raise self.refuse(*ambiguity)


def _distinct_texts(column: pd.Series, levels: set[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's code, and each code's text. What pandas holds as missing is an empty text."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # Lists cannot be hashed, and True would be taken for 1.
        column = column.map(str, na_action="ignore")
    codes, values = pd.factorize(column)
    texts = [text if text in levels else text.strip() for text in map(str, values)]
    return np.where(codes < 0, len(values), codes), [*texts, ""]


def _read_or_keep_text(cells: _Cells, options: ColumnOptions, marks: Mapping[str, str]) -> Column:
    try:
        return _read_text(cells, options, marks)
    except InputError:
        if not options.may_be_text:
            raise
        return _read_text(cells, replace(options, kind="nominal", keep_case=True), marks)


def _read_text(cells: _Cells, options: ColumnOptions, marks: Mapping[str, str]) -> Column:
    """Read a column of text. `marks` has an example of each decimal mark that the table shows."""
    declared = cells.grid.declared.get(cells.name)
    kind, reason = options.kind, GIVEN
    if not kind and declared and not (options.is_target and declared.kind == "id"):
        kind, reason = declared.kind, f"declared by {declared.by}"
    if kind == "id":
        return cells.as_id(reason)
    if kind == "numeric":
        return _from_numbers(cells, options, marks, reason)
    if not kind and cells.all_numbers and len(units(cells.counts)) <= 1:
        if not (any(map(_CODE.fullmatch, cells.counts)) and all(map(str.isdigit, cells.counts))):
            return _from_numbers(cells, options, marks, None)
        reason = "codes with leading zeros or many digits"
    elif not kind:
        reason = "text" if cells.counts else "no values"
    kept = options.keeps_numbers and cells.all_numbers
    why_id = None if kept else options.why_labels_are_ids(len(cells.counts), cells.size)
    # Quantities seldom repeat either, and must not be lost as ids.
    if not kind and not (why_id and _ID_NAME.fullmatch(cells.name)):
        cells.refuse_any(find_numbers_among_text(cells.counts))
    if why_id:
        return cells.as_id(why_id)
    if not (options.kind or cells.keeps_words):
        cells.refuse_any(find_missing_words(cells.counts))
    return _categories(cells, options, reason)


def _from_numbers(
    cells: _Cells, options: ColumnOptions, marks: Mapping[str, str], declared: str | None
) -> Column:
    """Read a column of numbers. `declared` says who calls it numeric, if anyone does."""
    word = shared_word(cells.counts) if options.kind else ""
    numbers = cells.numbers(marks, word)
    values, rows = set(numbers.values()), cells.size
    coded = options.are_classes_or_flags(values, rows) if declared else are_codes(values, rows)
    if why := options.why_numbers_are_ids(values, rows):
        return cells.as_id(why)
    cells.refuse_any(find_mixed_units(numbers))
    if not (cells.grid.decimal or cells.grid.has_floats or (declared and not options.kind)):
        cells.refuse_any(find_thousands(numbers, marks))
    if not declared:
        cells.refuse_any(find_labels_among_numbers(numbers, rows, has_gaps=bool(cells.markers)))
    if coded and not options.kind:
        codes = {text: int(number) for text, number in numbers.items()}
        return _categories(cells, options, "a few whole numbers", codes)
    if declared:
        return cells.as_numeric(numbers, declared)
    whole = all(isinstance(value, int) for value in values)
    reason = counted(len(values), "distinct whole number") if whole else "numbers"
    unit = "".join(units(cells.counts))
    return cells.as_numeric(numbers, f"{reason}, read without `{unit}`" if unit else reason)


def _categories(
    cells: _Cells, options: ColumnOptions, reason: str, codes: dict[str, int] | None = None
) -> Column:
    declared, notices = cells.grid.declared.get(cells.name), list[str]()
    level_of: dict[str, Any]
    if declared and declared.levels:
        texts = [text for text in declared.levels if text not in cells.markers]
        level_of = _declared_levels(cells, texts, options.keep_case)
        if others := [text for text in level_of if text not in texts]:
            notices.append(
                f"`{cells.name}` has {listed(others, 5)}, read as declared levels that differ "
                "in letter case or spaces."
            )
        scale = declared_scale([level_of[text] for text in texts], declared.by)
    else:
        if codes:
            level_of = codes
        else:
            level_of, notices = merge_spellings(cells.name, cells.counts, options.keep_case)
            level_of = dict(zip(level_of, _codes_or_texts([*level_of.values()]), strict=True))
        scale = guessed_scale(list(set(level_of.values())), reason)
    if options.kind:
        occurring = {level_of[text] for text in cells.counts}
        used = [level for level in scale.levels if level in occurring]
        scale = given_scale(cells.name, scale.levels, options.kind, options.order, used)
    elif not declared:
        cells.refuse_any(find_lost_ranges(scale))
    return cells.as_levels(level_of, scale, notices)


def _codes_or_texts(texts: list[str]) -> list[Any]:
    """The texts as integers if all are whole, even if saved as `1.0`, and none become one."""
    whole = as_integers([text.removesuffix(".0") for text in texts])
    are_whole = all(isinstance(level, int) for level in whole)
    return whole if are_whole and len(set(whole)) == len(set(texts)) else texts


def _declared_levels(cells: _Cells, texts: list[str], keep_case: bool | None) -> dict[str, Any]:
    level_of = dict(zip(texts, as_integers(texts), strict=True))
    by_folded = {folded(text): level for text, level in level_of.items()}
    for text in cells.counts:
        if text not in level_of:
            if keep_case or folded(text) not in by_folded or len(by_folded) < len(texts):
                raise cells.refuse(text, f"is not a declared level. {suggestion(text, texts)}")
            level_of[text] = by_folded[folded(text)]
    return level_of


def _is_typed(column: pd.Series, options: ColumnOptions) -> bool:
    """Whether a column's dtype says what it is. Text, dates and mixed objects do not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return options.kind != "numeric"
    return column.dtype.kind in "biuf"


def _read_typed(grid: Grid, name: str, options: ColumnOptions, na: Sequence[str] | None) -> Column:
    column, reason = grid.cells[name], f"its dtype is {grid.cells[name].dtype}"
    if options.kind == "id":
        return Column(name, "id", column, GIVEN)
    if isinstance(column.dtype, pd.CategoricalDtype):
        why = options.why_labels_are_ids(column.nunique(), column.count())
        if why and name not in grid.declared and not column.cat.ordered:
            return Column(name, "id", column, why)
        markers = [level for level in column.cat.categories if str(level) in (na or ())]
        column = column.cat.remove_categories(markers) if markers else column
        read = _from_categories(column, options, _declared(grid, name, column))
        return replace(read, markers=tuple(map(str, markers)))
    if column.dtype.kind == "b" and options.kind != "numeric":
        if options.kind in (None, "boolean") and not column.hasnans:
            return Column(name, "boolean", column.astype(bool), reason)
        values = column.astype(object).astype(pd.CategoricalDtype([False, True]))
        return _from_categories(values, options, Scale("boolean", [False, True], reason))
    markers = [text for text in na or () if (column == parse(text, ".")).any()]
    if markers:
        column = column.mask(column.isin([parse(text, ".") for text in markers]))
    return replace(_from_typed_numbers(grid, column, options, reason), markers=tuple(markers))


def _declared(grid: Grid, name: str, column: pd.Series) -> Scale:
    levels, earlier = column.cat.categories.tolist(), grid.declared.get(name)
    if earlier:
        return Scale(earlier.kind, levels, f"declared by {earlier.by}")
    if column.cat.ordered:
        return Scale("ordered", levels, "its dtype is an ordered category")
    pair = false_then_true(levels)
    return Scale("boolean" if pair else "nominal", pair or levels, "its dtype is category")


def _from_categories(column: pd.Series, options: ColumnOptions, scale: Scale) -> Column:
    name = str(column.name)
    if options.kind and (options.kind != scale.kind or options.order):
        occurring = set(column.dropna().unique())
        used = [level for level in scale.levels if level in occurring]
        scale = given_scale(name, scale.levels, options.kind, options.order, used)
    values = column.cat.set_categories(scale.levels, ordered=scale.kind == "ordered")
    return Column(name, scale.kind, values, scale.reason)


def _from_typed_numbers(
    grid: Grid, column: pd.Series, options: ColumnOptions, reason: str
) -> Column:
    name = options.name
    if column.dtype.kind in "biu" and not column.hasnans and int(column.max()) < 2**63:
        numbers = pd.Series(column.to_numpy(dtype=np.int64), name=name)
    else:
        floats = column.to_numpy(dtype=np.float64, na_value=np.nan)
        if str(column.dtype).lower() == "float32":
            # Widened directly, 0.1 would become 0.10000000149, and a rule's 0.1 would miss it.
            floats = floats.astype(np.float32).astype(str).astype(np.float64)
        numbers = pd.Series(floats, name=name)
    if (infinite := np.isinf(numbers.to_numpy())).any():
        raise InputError(
            f"{grid.place(int(infinite.argmax()))}, column `{name}` is infinite. "
            "Replace it with a number or NaN."
        )
    if options.kind == "numeric":
        return Column(name, "numeric", numbers, GIVEN)
    values, rows = numbers.dropna().unique().tolist(), numbers.count()
    settled = name in grid.declared
    if options.kind or (not settled and options.are_classes_or_flags(values, rows)):
        levels = [*map(int, values)] if not any(value % 1 for value in values) else values
        scale = guessed_scale(levels, "a few whole numbers")
        codes = pd.Index(scale.levels, dtype=numbers.dtype).get_indexer(pd.Index(numbers))
        dtype = pd.CategoricalDtype(scale.levels)
        coded = pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), name=name)
        return _from_categories(coded, options, scale)
    if not settled and (why := options.why_numbers_are_ids(values, rows)):
        return Column(name, "id", numbers, why)
    return Column(name, "numeric", numbers, reason)
