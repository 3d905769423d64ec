"""Decides the kind of each column, from its text or its dtype, and converts its values."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck.reading import levels, numbers
from whycheck.reading.grid import GIVEN, Decision, Declared, Grid, reason_for
from whycheck.reading.levels import Scale, false_then_true, folded, guessed_scale
from whycheck.reading.numbers import CellFault, are_codes, is_number, parse, units
from whycheck.reading.options import Kind, ReadOptions

_CODE = re.compile(r"0[0-9]+|[0-9]{19,}")
_FEW_NUMBERS = "a few whole numbers"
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
        """Say why a column with this many distinct texts identifies its rows, if it does."""
        why = f"{'every' if distinct == rows else 'nearly every'} row has its own value"
        return self._why_id(distinct, rows, why if distinct >= 0.9 * rows else None)

    def why_numbers_are_ids(self, values: Collection[Any], rows: int) -> str | None:
        """Say why these distinct numbers identify their rows. Quantities may all differ too."""
        if self.keeps_numbers or not values or any(value % 1 for value in values):
            return None
        counts_up = len(values) == rows == max(values) - min(values) + 1
        return self._why_id(len(values), rows, "it numbers the rows" if counts_up else None)

    def _why_id(self, distinct: int, rows: int, by_values: str | None) -> str | None:
        if self.kind or self.is_needed:
            return None
        if by_values and rows >= _FEWEST_ROWS:
            return by_values
        by_name = distinct > 2 and 2 * distinct > rows and _ID_NAME.fullmatch(self.name)
        return "its name, and values that seldom repeat" if by_name else None

    def are_classes_or_flags(self, values: Collection[Any], rows: int) -> bool:
        """Whether numbers stand for false and true, or for the classes of a target."""
        return bool(false_then_true(values)) or (self.is_target and are_codes(values, rows))


def read_columns(
    grid: Grid, wanted: Sequence[ColumnOptions], given: ReadOptions
) -> tuple[list[Column], list[Decision]]:
    """Read these columns of a grid. The decisions are about decimal marks and missing cells."""
    na, decimal = given.na, given.decimal
    texts = {
        options.name: _TextColumn(grid, options, na)
        for options in wanted
        if not _is_typed(grid.cells[options.name], options)
    }
    examples: list[str] = []
    for column in texts.values():
        if column.options.kind in (None, "numeric") and column.all_numbers:
            examples += column.counts
    # A time or a month is the example of a decimal point only if there is no better one.
    examples.sort(key=lambda text: bool(numbers.TIME_OR_MONTH.fullmatch(text)))
    marks = numbers.marks_shown(examples)
    columns = [
        texts[options.name].read(marks) if options.name in texts else _read_typed(grid, options, na)
        for options in wanted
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


class _TextColumn:
    """A column as its distinct texts, so that each is looked at once."""

    def __init__(self, grid: Grid, options: ColumnOptions, na: Sequence[str] | None) -> None:
        self.grid, self.options, self.name = grid, options, options.name
        self.declared, column = grid.declared.get(self.name), grid.cells[self.name]
        known = self.declared.levels if self.declared else ()
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            # Lists cannot be hashed, and True would be taken for 1.
            column = column.map(str, na_action="ignore")
        codes, values = pd.factorize(column)
        as_written = set(known)
        # What pandas holds as missing is an empty text.
        self.texts = [t if t in as_written else t.strip() for t in map(str, [*values.tolist(), ""])]
        self.codes = np.where(codes < 0, len(values), codes)
        counts: dict[str, int] = {}
        for text, size in zip(self.texts, np.bincount(self.codes).tolist(), strict=False):
            counts[text] = counts.get(text, 0) + size
        self.keeps_words = bool(na is not None or known or grid.marks_missing or options.keep_case)
        """Whether a word such as NA is known to be a level, if it stands among text."""
        keeps_words = self.keeps_words or not levels.MAY_MEAN_MISSING.isdisjoint(options.order)
        self.markers = tuple(levels.missing_markers(counts, na, known, keeps_words=keeps_words))
        self.counts = {text: size for text, size in counts.items() if text not in self.markers}
        """The rows of every text that is not missing, in the order of first sight."""
        self.size = sum(self.counts.values())

    @cached_property
    def all_numbers(self) -> bool:
        return numbers.has_amounts(self.counts) and all(map(is_number, self.counts))

    @cached_property
    def _units(self) -> set[str]:
        return units(self.counts)

    def read(self, marks: Mapping[str, str]) -> Column:
        """Read the column. `marks` has an example of each decimal mark that the table shows."""
        try:
            if self.options.may_be_text:
                with suppress(CellFault, InputError):
                    return self._by_kind(marks)
                self.options = replace(self.options, kind="nominal", keep_case=True)
            return self._by_kind(marks)
        except CellFault as fault:
            text, problem = fault.args
            place = self.grid.place(int((self.codes == self.texts.index(text)).argmax()))
            cell = f"{place}, column `{self.name}`: `{shortened(text)}`"
            raise InputError(f"{cell} {problem}") from None

    def _by_kind(self, marks: Mapping[str, str]) -> Column:
        options, declared, counts = self.options, self.declared, self.counts
        kind, reason = options.kind, GIVEN
        if not kind and declared and not (options.is_target and declared.kind == "id"):
            kind, reason = declared.kind, f"declared by {declared.by}"
        if kind == "id":
            return self._as_id(reason)
        if kind == "numeric":
            return self._as_numbers(marks, reason)
        if not kind and self.all_numbers and len(self._units) <= 1:
            if not (any(map(_CODE.fullmatch, counts)) and all(map(str.isdigit, counts))):
                return self._as_numbers(marks, None)
            reason = "codes with leading zeros or many digits"
        elif not kind:
            reason = "text" if counts else "no values"
        kept = options.keeps_numbers and self.all_numbers
        why_id = None if kept else options.why_labels_are_ids(len(counts), self.size)
        # Quantities seldom repeat either, and must not be lost as ids.
        if not kind and not (why_id and _ID_NAME.fullmatch(self.name)):
            has_order = bool(levels.natural_order(list(counts)))
            numbers.refuse_numbers_among_text(counts, has_order=has_order)
        if why_id:
            return self._as_id(why_id)
        unsettled = [text for text in counts if text in levels.MAY_MEAN_MISSING]
        if unsettled and not (options.kind or self.keeps_words):
            raise CellFault(
                unsettled[0],
                "may mean missing, or be a level. List all that means missing in --na, "
                "or keep it as a level with --nominal.",
            )
        return self._as_levels(reason)

    def _as_id(self, reason: str) -> Column:
        return Column(self.name, "id", self.grid.cells[self.name], reason, self.markers)

    def _as_numbers(self, marks: Mapping[str, str], reason: str | None) -> Column:
        """Read a column of numbers. `reason` says who calls it numeric, if anyone does."""
        options, rows = self.options, self.size
        # Where the user calls them numeric, they may share a word.
        word = numbers.shared_word(self.counts) if options.kind else ""
        number_of = numbers.parse_column([*self.counts], word, self.grid.decimal, marks)
        values = set(number_of.values())
        if why := options.why_numbers_are_ids(values, rows):
            return self._as_id(why)
        if len(self._units) > 1:
            numbers.refuse_mixed_units(number_of)
        if not (self.grid.decimal or self.grid.has_floats or (reason and not options.kind)):
            numbers.refuse_thousands(number_of, marks)
        if not (reason or any(self._units)):
            numbers.refuse_labels(number_of, rows, has_gaps=bool(self.markers))
        coded = options.are_classes_or_flags(values, rows) if reason else are_codes(values, rows)
        if coded and not options.kind:
            return self._as_levels(_FEW_NUMBERS, {text: int(n) for text, n in number_of.items()})
        if not reason:
            whole = all(isinstance(value, int) for value in values)
            reason = counted(len(values), "distinct whole number") if whole else "numbers"
            unit = "".join(self._units)
            reason += f", read without `{unit}`" if unit else ""
        exact = not self.markers and all(
            isinstance(n, int) or (n.is_integer() and abs(n) < 2**53) for n in number_of.values()
        )
        by_code = [number_of.get(text, 0 if exact else np.nan) for text in self.texts]
        by_row = np.array(by_code, dtype=np.int64 if exact else np.float64)[self.codes]
        return Column(self.name, "numeric", pd.Series(by_row), reason, self.markers)

    def _as_levels(self, reason: str, level_of: dict[str, Any] | None = None) -> Column:
        options, declared, notices = self.options, self.declared, list[str]()
        if declared and declared.levels:
            texts = [text for text in declared.levels if text not in self.markers]
            level_of = self._match_declared(texts)
            if others := [text for text in level_of if text not in texts]:
                notices.append(
                    f"`{self.name}` has {listed(others, 5)}, read as declared levels that differ "
                    "in letter case or spaces."
                )
            scale = levels.declared_scale([level_of[text] for text in texts], declared.by)
        else:
            if not level_of:
                level_of, notices = levels.merge_spellings(
                    self.name, self.counts, options.keep_case
                )
                level_of = dict(zip(level_of, _codes_or_texts([*level_of.values()]), strict=True))
            scale = guessed_scale(list(set(level_of.values())), reason)
        if options.kind:
            occurring = {level_of[text] for text in self.counts}
            scale = levels.given_scale(
                self.name, scale.levels, options.kind, options.order, occurring
            )
        elif not declared and scale.kind == "nominal":
            for text in levels.dates_among_ranges(scale.levels):
                raise CellFault(
                    text,
                    "is a date among ranges, which a spreadsheet has probably changed. Give the "
                    "levels' order with --ordered COL=LOW,..., or do without one with --nominal.",
                )
        position = {level: code for code, level in enumerate(scale.levels)}
        codes = [position[level_of[text]] if text in self.counts else -1 for text in self.texts]
        dtype = pd.CategoricalDtype(scale.levels, ordered=scale.kind == "ordered")
        values = pd.Series(pd.Categorical.from_codes(np.array(codes)[self.codes], dtype=dtype))
        return Column(self.name, scale.kind, values, scale.reason, self.markers, tuple(notices))

    def _match_declared(self, texts: list[str]) -> dict[str, Any]:
        level_of = dict(zip(texts, levels.as_integers(texts), strict=True))
        by_folded = {folded(text): level for text, level in level_of.items()}
        is_strict = self.options.keep_case or len(by_folded) < len(texts)
        for text in self.counts:
            if text not in level_of:
                if is_strict or folded(text) not in by_folded:
                    raise CellFault(text, f"is not a declared level. {suggestion(text, texts)}")
                level_of[text] = by_folded[folded(text)]
        return level_of


def _codes_or_texts(texts: list[str]) -> list[Any]:
    """Make integers of the texts if all are whole, even if saved as `1.0`, and none become one."""
    whole = levels.as_integers([text.removesuffix(".0") for text in texts])
    are_whole = all(isinstance(level, int) for level in whole)
    return whole if are_whole and len(set(whole)) == len(set(texts)) else texts


def _is_typed(column: pd.Series, options: ColumnOptions) -> bool:
    """Whether a column's dtype says what it is. Text, dates and mixed objects do not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return options.kind != "numeric"
    return column.dtype.kind in "biuf"


def _read_typed(grid: Grid, options: ColumnOptions, na: Sequence[str] | None) -> Column:
    """Read a column of categories, flags or numbers, whose dtype counts as a declaration."""
    name, column = options.name, grid.cells[options.name]
    reason, declared = f"its dtype is {column.dtype}", grid.declared.get(name)
    if options.kind == "id":
        return Column(name, "id", column, GIVEN)
    if isinstance(column.dtype, pd.CategoricalDtype):
        why = options.why_labels_are_ids(column.nunique(), column.count())
        if why and not (declared or column.cat.ordered):
            return Column(name, "id", column, why)
        markers = [level for level in column.cat.categories if str(level) in (na or ())]
        column = column.cat.remove_categories(markers) if markers else column
        read = _on_scale(column, options, _scale_of_categories(column, declared))
        return replace(read, markers=tuple(map(str, markers)))
    if column.dtype.kind == "b" and options.kind != "numeric":
        if options.kind in (None, "boolean") and not column.hasnans:
            return Column(name, "boolean", column.astype(bool), reason)
        return _on_scale(column.astype(object), options, Scale("boolean", [False, True], reason))
    markers = [text for text in na or () if (column == parse(text, ".")).any()]
    if markers:
        column = column.mask(column.isin([parse(text, ".") for text in markers]))
    return replace(_from_typed_numbers(grid, column, options, reason), markers=tuple(markers))


def _scale_of_categories(column: pd.Series, declared: Declared | None) -> Scale:
    categories = column.cat.categories.tolist()
    if declared:
        return Scale(declared.kind, categories, f"declared by {declared.by}")
    if column.cat.ordered:
        return Scale("ordered", categories, "its dtype is an ordered category")
    pair = false_then_true(categories)
    return Scale("boolean" if pair else "nominal", pair or categories, "its dtype is category")


def _on_scale(column: pd.Series, options: ColumnOptions, scale: Scale) -> Column:
    """Give the values the levels of this scale, or of the one that the user asked for."""
    if options.kind and (options.kind != scale.kind or options.order):
        occurring = set(column.dropna().unique())
        scale = levels.given_scale(
            options.name, scale.levels, options.kind, options.order, occurring
        )
    values = column.astype("category").cat.set_categories(scale.levels, scale.kind == "ordered")
    return Column(options.name, scale.kind, values, scale.reason)


def _from_typed_numbers(
    grid: Grid, column: pd.Series, options: ColumnOptions, reason: str
) -> Column:
    name = options.name
    if column.dtype.kind in "biu" and not column.hasnans and int(column.max()) < 2**63:
        by_row = pd.Series(column.to_numpy(np.int64))
    elif str(column.dtype).lower() == "float32":
        # Widened directly, 0.1 would become 0.10000000149, and a rule's 0.1 would miss it.
        by_row = pd.Series(column.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float))
    else:
        by_row = pd.Series(column.to_numpy(np.float64, na_value=np.nan))
    if len(infinite := np.flatnonzero(np.isinf(by_row))):
        raise InputError(
            f"{grid.place(infinite[0])}, column `{name}` is infinite. "
            "Replace it with a number or NaN."
        )
    if options.kind == "numeric":
        return Column(name, "numeric", by_row, GIVEN)
    values, rows = by_row.dropna().unique().tolist(), by_row.count()
    settled = name in grid.declared
    if options.kind or (not settled and options.are_classes_or_flags(values, rows)):
        categories = [*map(int, values)] if not any(value % 1 for value in values) else values
        return _on_scale(by_row, options, guessed_scale(categories, _FEW_NUMBERS))
    if not settled and (why := options.why_numbers_are_ids(values, rows)):
        return Column(name, "id", by_row, why)
    return Column(name, "numeric", by_row, reason)
