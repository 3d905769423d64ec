"""A rule's value on the rows of a frame, and the columns that are relevant to it.

A missing value is a level of its own: it equals only another missing value, and is neither
less nor greater than anything.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Mask
from whycheck._errors import InputError, listed, suggestion
from whycheck.reading.levels import false_then_true
from whycheck.reading.numbers import parse_number
from whycheck.rules.parser import Column, Leaf, Literal, Node, RuleFault, leaves, parse
from whycheck.tables.intervals import shortest_decimal

_OPERATIONS = {"and": np.logical_and, "xor": np.logical_xor, "or": np.logical_or}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = {**_ORDERINGS, "==": operator.eq, "!=": operator.ne}


class Rule:
    """A Boolean rule over the columns of a table. It is parsed, and never run as code.

    Args:
        text: The rule, such as `(f1 xor f2) and age >= 65`. A test is a true/false column; a
            comparison by `==`, `!=`, `<`, `<=`, `>` or `>=` with a number, quoted text or date,
            `true`, `false` or another column; `in [...]`; or `is missing`. From highest to lowest
            precedence, the operators are `not` (`~ ! ¬`), `and` (`& && ∧`), `xor` (`^ ⊕ ⊗`) and
            `or` (`| || ∨`). Put a name with spaces or signs in backticks. Text has an order only
            in an ordered `category`, and a date without a time zone is in its column's.

    Example:
        >>> wc.Rule("irradiat == 'yes' and age >= '50-59'").columns
        ('irradiat', 'age')
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"a rule is text, such as 'f1 and f2', not {type(text).__name__}.")
        self._text = text.strip()
        self._tree = parse(self._text)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rule names, in order of appearance."""
        return tuple(mentions(self))

    def evaluate(self, frame: pd.DataFrame) -> "pd.Series[bool]":
        """Give the rule's value on each row.

        Args:
            frame: A pandas DataFrame with the columns that the rule names.

        Returns:
            A Boolean Series with the frame's index.

        Example:
            >>> import pandas as pd
            >>> frame = pd.DataFrame({"a": [0, 0, 1], "b": [0, 1, 1]})
            >>> wc.Rule("a and b").evaluate(frame).tolist()
            [False, False, True]
        """
        return pd.Series(self._evaluate(frame)[id(self._tree)], index=frame.index, dtype=bool)

    def relevance(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Mark the cells that decide each row's value, by Definition 1 of Tritscher et al. (2020).

        Where a column is named twice, the answer depends on how the rule is written.

        Args:
            frame: A pandas DataFrame with the columns that the rule names.

        Returns:
            A Boolean DataFrame of the frame's shape.

        Example:
            >>> import pandas as pd
            >>> frame = pd.DataFrame({"a": [0, 0, 1], "b": [0, 1, 1]})
            >>> wc.Rule("a and b").relevance(frame).to_numpy().tolist()
            [[True, True], [True, False], [True, True]]
        """
        values, relevant = self._evaluate(frame), np.zeros(frame.shape, dtype=bool)
        pending = [(self._tree, np.ones(len(frame), dtype=bool))]
        while pending:
            node, reached = pending.pop()
            if isinstance(node, Leaf):
                for column in node.columns:
                    relevant[:, list(frame.columns).index(column.name)] |= reached
            elif node.operator in ("not", "xor"):
                pending += [(child, reached) for child in node.children]
            else:
                value = values[id(node)]
                pending += [(c, reached & (values[id(c)] == value)) for c in node.children]
        return pd.DataFrame(relevant, index=frame.index, columns=frame.columns)

    def _evaluate(self, frame: pd.DataFrame) -> dict[int, Mask]:
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"a rule needs a pandas DataFrame, not {type(frame).__name__}.")
        require_columns(self, list(frame.columns), "a column of the table")
        if len(twins := frame.columns[frame.columns.duplicated()].intersection(list(self.columns))):
            raise InputError(f"the table has more than one column named `{twins[0]}`.")
        values: dict[int, Mask] = {}
        with naming_the_place(self):
            _evaluate(self._tree, frame, values)
        return values

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Rule({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self._tree == other._tree

    def __hash__(self) -> int:
        return hash(self._tree)


@contextmanager
def naming_the_place(rule: Rule) -> Iterator[None]:
    """Turn a fault of one of the rule's tests into an error that shows where it stands."""
    try:
        yield
    except RuleFault as fault:
        raise fault.shown_in(str(rule)) from None


def tests_of(rule: Rule) -> list[Leaf]:
    return list(leaves(rule._tree))


def mentions(rule: Rule) -> Counter[str]:
    """How often the rule names each column."""
    return Counter(column.name for leaf in tests_of(rule) for column in leaf.columns)


def require_columns(rule: Rule, available: Collection[str], kind: str, advice: str = "") -> None:
    for leaf in tests_of(rule):
        for column in leaf.columns:
            if column.name not in available:
                remedy = advice or suggestion(column.name, available)
                problem = f"the rule names `{column.name}`, which is not {kind}. {remedy}"
                raise RuleFault(problem, column.span).shown_in(str(rule))


def require_varying_tests(rule: Rule, frame: pd.DataFrame, advice: str) -> None:
    """Definition 1 would mark the column of a test that never changes, though it cannot matter."""
    values = rule._evaluate(frame)
    for leaf in tests_of(rule):
        if values[id(leaf)].all() == values[id(leaf)].any():
            problem = f"the test of `{leaf.column.name}` is the same in every row. {advice}"
            raise RuleFault(problem, leaf.column.span).shown_in(str(rule))


def _evaluate(node: Node, frame: pd.DataFrame, values: dict[int, Mask]) -> Mask:
    """Return a node's value on each row. It is noted in `values` by id, as are those below it."""
    if isinstance(node, Leaf):
        value = evaluate_leaf(node, frame)
    else:
        below = [_evaluate(child, frame, values) for child in node.children]
        value = ~below[0] if node.operator == "not" else _OPERATIONS[node.operator].reduce(below)
    values[id(node)] = value
    return value


def evaluate_leaf(leaf: Leaf, frame: pd.DataFrame) -> Mask:
    column = _Values(leaf.column, frame)
    if leaf.test == "missing":
        return column.missing
    if leaf.test == "flag":
        return column.as_flags()
    other = leaf.operands[0]
    if leaf.test in _ORDERINGS:
        right = _Values(other, frame) if isinstance(other, Column) else other
        return column.ordered(_ORDERINGS[leaf.test], right)
    if isinstance(other, Column):
        equal = column.equals_column(_Values(other, frame))
    else:
        literals = [literal for literal in leaf.operands if isinstance(literal, Literal)]
        equal = np.isin(column.codes, [code for each in literals for code in column.matching(each)])
    return ~equal if leaf.test == "!=" else equal


def comparable_values(leaf: Leaf, *frames: pd.DataFrame) -> list[Floats]:
    """Return numbers that compare as a test's two columns do, each taken from its own frame."""
    sides = [_Values(column, frame) for column, frame in zip(leaf.columns, frames, strict=True)]
    if leaf.test in _ORDERINGS:
        # By rank, since as floats two large whole numbers may be one.
        left, right = sides[0].ordered_with(sides[1])
        found = np.split(np.unique(np.append(left, right), return_inverse=True)[1], [len(left)])
    else:
        # Equal values get one key. Beside any number, a text counts as the number that it spells.
        by_number = any(isinstance(level, Real) for side in sides for level in side.levels)
        keys: dict[object, int] = {}

        def key_of(level: object) -> int:
            number = as_number(level) if by_number else None
            return keys.setdefault(str(level) if number is None else number, len(keys))

        found = [side.by_row([*map(key_of, side.levels)], 0, int) for side in sides]
    return [
        np.where(side.missing, np.nan, own.astype(float))
        for side, own in zip(sides, found, strict=True)
    ]


def as_number(value: object) -> Any:
    """The number that a value is or spells, or None. Integers stay exact."""
    if isinstance(value, Real):
        return value
    text = str(value).strip()
    if text.isascii() and text.isdigit() and len(text) < 30:
        return int(text)
    number = np.nan if "," in text else parse_number(text)
    return None if np.isnan(number) else number


def _same(left: object, right: object) -> bool:
    """Text is compared with text as written, and with a number by the number it spells."""
    if isinstance(left, Real) or isinstance(right, Real):
        return bool(as_number(left) == as_number(right))
    return str(left) == str(right)


class _Values:
    """A column as its distinct values, so that each is looked at once."""

    def __init__(self, column: Column, frame: pd.DataFrame) -> None:
        self.name, self.span = column.name, column.span
        series = frame[column.name]
        self.declared = isinstance(series.dtype, pd.CategoricalDtype)
        self.has_order = self.declared and bool(series.cat.ordered)
        self.holds_numbers = pd.api.types.is_numeric_dtype(series.dtype)
        levels: Any
        if self.declared:
            self.codes, levels = series.cat.codes.to_numpy(), series.cat.categories
        else:
            self.codes, levels = series.factorize()
        self.levels: list[Any] = levels.tolist()
        # A rule's 0.1 must equal a stored float32 0.1, which widens to 0.10000000149.
        if series.dtype in (np.float32, pd.Float32Dtype()):
            self.levels = [shortest_decimal(level) for level in self.levels]
        self.missing: Mask = self.codes < 0
        self.holds_dates = pd.api.types.infer_dtype(levels).startswith("date")

    def by_row(self, by_level: list[Any], missing: Any, dtype: type = bool) -> Any:
        return np.array([*by_level, missing], dtype=dtype)[self.codes]

    def as_flags(self) -> Mask:
        numbers = [as_number(level) for level in self.levels]
        if pair := false_then_true(self.levels):
            numbers = [pair.index(level) for level in self.levels]
        if not (set(numbers) <= {0, 1} or set(numbers) <= {-1, 1}):
            raise RuleFault(
                f"the rule uses `{self.name}` as true or false, but it holds "
                f"{listed(self.levels, 5)}. Compare it with a value.",
                self.span,
            )
        if self.missing.any():
            raise RuleFault(
                f"`{self.name}` has missing values, which are neither true nor false. "
                "Compare it with a value, or use `is missing`.",
                self.span,
            )
        return np.asarray(self.by_row([number == 1 for number in numbers], False))

    @cached_property
    def _codes_by_key(self) -> dict[object, list[int]]:
        """Each level's code under its text and under its number, so a long list costs little."""
        found: dict[object, list[int]] = {}
        for code, level in enumerate(self.levels):
            for key in {str(level), as_number(level)} - {None}:
                found.setdefault(key, []).append(code)
        return found

    def matching(self, literal: Literal) -> list[int]:
        """The codes of the levels that equal it."""
        if self.holds_dates:
            moment = self.moment(literal)
            return [n for n, level in enumerate(self.levels) if pd.Timestamp(level) == moment]
        value, by_key = literal.value, self._codes_by_key
        if isinstance(value, bool) and set(map(as_number, self.levels)) <= {-1, 1}:
            value = 1 if value else -1
        alike = {*by_key.get(str(value), ()), *by_key.get(as_number(value), ())}
        matches = [code for code in alike if _same(self.levels[code], value)]
        if self.holds_numbers and as_number(value) is None:
            problem = f"`{self.name}` holds numbers, so it cannot be compared with text."
            raise RuleFault(problem, literal.span)
        # Only a categorical column declares every value that it can take.
        if self.declared and not matches:
            raise RuleFault(
                f"`{literal.value}` is not a level of `{self.name}`. "
                + suggestion(str(literal.value), self.levels),
                literal.span,
            )
        return matches

    def moment(self, literal: Literal) -> pd.Timestamp:
        """Read a date. One without a time zone is in the column's."""
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\d", text := str(literal.value)):
                moment = pd.Timestamp(text)
                zone = getattr(next(iter(self.levels), None), "tzinfo", None)
                return moment if moment.tz and zone else moment.tz_localize(zone)
        problem = f'`{self.name}` holds dates. Compare it with one in quotes, as in "2020-01-31".'
        raise RuleFault(problem, literal.span)

    def equals_column(self, other: "_Values") -> Mask:
        left, right = (side.by_row(side.levels, None, object) for side in (self, other))
        same = np.array([*map(_same, left, right)], dtype=bool)
        return np.where(self.missing | other.missing, self.missing & other.missing, same)

    def ordered(self, compare: Callable[[Any, Any], Any], other: "_Values | Literal") -> Mask:
        left: Any
        right: Any
        if isinstance(other, Literal):
            if self.holds_dates:
                left, right = self.numbers(), self.moment(other).timestamp()
            elif self.has_order and (isinstance(other.value, str) or not self.all_numbers()):
                left, right = self.codes, min(self.matching(other))
            else:
                left, right = self.numbers(), as_number(other.value)
                if right is None:
                    raise RuleFault(f"`{self.name}` can only be ordered by a number.", other.span)
            return np.where(self.missing, False, compare(left, right))
        return np.where(self.missing | other.missing, False, compare(*self.ordered_with(other)))

    def ordered_with(self, other: "_Values") -> list[Any]:
        if self.has_order and other.has_order and self.levels == other.levels:
            return [self.codes, other.codes]
        if self.holds_dates != other.holds_dates:
            raise RuleFault(
                f"only one of `{self.name}` and `{other.name}` holds dates.", other.span
            )
        return [self.numbers(), other.numbers()]

    def all_numbers(self) -> bool:
        return all(as_number(level) is not None for level in self.levels)

    def numbers(self) -> Any:
        if self.holds_dates:
            return self.by_row([pd.Timestamp(level).timestamp() for level in self.levels], 0, float)
        if not self.all_numbers():
            raise RuleFault(
                f"`{self.name}` holds text with no order to compare by. "
                "Use `in [...]`, or make it an ordered categorical column.",
                self.span,
            )
        return self.by_row([as_number(level) for level in self.levels], 0, object)
