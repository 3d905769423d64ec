"""A rule that a changed row must meet, in the form in which a search asks about it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Mask
from whycheck.rules.parser import Leaf, Literal, Node
from whycheck.rules.rule import (
    COMPARISONS,
    Rule,
    as_number,
    comparable_values,
    evaluate_leaf,
    naming_the_place,
    require_columns,
    tests_of,
)
from whycheck.tables.intervals import shortest_decimal
from whycheck.tables.table import Table

Conflict = dict[int, Mask]
"""Some values of some attributes, every mix of which is ruled out."""


class Requirement:
    """A rule over *facts*: a test's truth for one column, or a number for each of two columns."""

    def __init__(self, rule: Rule, table: Table) -> None:
        require_columns(rule, table.columns, "a column of the model")
        self.rule, owners = rule, dict(zip(table.columns, table.owners.tolist(), strict=True))
        self._tests: dict[int, list[Leaf]] = {}
        self._slots: dict[Leaf, list[tuple[int, int]]] = {}
        """For each of a test's columns: its attribute, and its place among that one's facts."""
        for test in dict.fromkeys(tests_of(rule)):
            for attribute in (owners[column.name] for column in test.columns):
                tests = self._tests.setdefault(attribute, [])
                self._slots.setdefault(test, []).append((attribute, len(tests)))
                tests.append(test)
        self.attributes = set(self._tests)
        self.uncut = {
            attribute
            for attribute, tests in self._tests.items()
            if any(len(test.columns) > 1 or test.test == "flag" for test in tests)
        }
        """Those whose numbers cannot be cut into stretches in each of which it is all the same."""

    def cuts(self, attribute: int, dtype: np.dtype) -> tuple[list[float], list[float]]:
        """Return the numbers at which such a stretch starts, and those at which one stops."""
        starts, stops = [], []
        for test in self._tests.get(attribute, ()):
            numbers = [as_number(each.value) for each in test.operands if isinstance(each, Literal)]
            for number in (number for number in numbers if number is not None):
                with np.errstate(over="ignore"):
                    is_rounded = dtype == np.float32 and shortest_decimal(number) != number
                starts += [float(number)] * (is_rounded or test.test not in ("<=", ">"))
                stops += [float(number)] * (is_rounded or test.test not in ("<", ">="))
        return starts, stops

    def facts(self, values: Mapping[int, pd.DataFrame]) -> dict[int, Floats]:
        """Return values x facts for each attribute, given the columns of those values."""
        facts = {n: np.empty((len(values[n]), len(tests))) for n, tests in self._tests.items()}
        with naming_the_place(self.rule):
            for test, slots in self._slots.items():
                frames = [values[attribute] for attribute, _ in slots]
                if len(frames) == 1:
                    found: Sequence[Mask | Floats] = [evaluate_leaf(test, frames[0])]
                else:
                    found = comparable_values(test, *frames)
                for (attribute, place), column in zip(slots, found, strict=True):
                    facts[attribute][:, place] = column
        return facts

    def conflict(self, facts: Callable[[int], Floats], chosen: Sequence[int]) -> Conflict | None:
        """Return None if the chosen values meet the rule. Otherwise, all that fail as they do."""

        def own_facts(test: Leaf) -> list[float]:
            return [facts(n)[chosen[n], place] for n, place in self._slots[test]]

        def decide(node: Node) -> tuple[bool, list[Leaf]]:
            """Return a node's truth, and some tests that suffice for that."""
            if isinstance(node, Leaf):
                own = own_facts(node)
                return _compare(node.test, *own) if own[1:] else bool(own[0]), [node]
            below = [decide(child) for child in node.children]
            truths, decisive = [truth for truth, _ in below], node.operator == "or"
            if node.operator in ("and", "or") and decisive in truths:
                enough = [tests for truth, tests in below if truth == decisive]
                return decisive, min(enough, key=len)
            every = [test for _, tests in below for test in tests]
            if node.operator == "xor":
                return sum(truths) % 2 == 1, every
            return not truths[0] if node.operator == "not" else not decisive, every

        is_met, tests = decide(self.rule._tree)
        if is_met:
            return None
        conflict: Conflict = {}
        for test in tests:
            columns = [facts(n)[:, place] for n, place in self._slots[test]]
            alike = _alike(columns, own_facts(test))
            for (n, _), is_alike in zip(self._slots[test], alike, strict=True):
                conflict[n] = conflict.get(n, True) & is_alike
        return conflict


def _compare(test: str, left: float, right: float) -> bool:
    if np.isnan(left) and np.isnan(right):
        return test == "=="
    return bool(COMPARISONS[test](left, right))


def _alike(columns: list[Floats], own: list[float]) -> list[Mask]:
    """Mark the values of a test's columns with which it comes out as it does with their own."""
    if np.isnan(own).any():
        return [np.isnan(each) == np.isnan(value) for each, value in zip(columns, own, strict=True)]
    if min(own) == max(own):
        return [column == own[0] for column in columns]
    middle = np.nan_to_num(min(own) / 2 + max(own) / 2)
    middle = middle if min(own) <= middle < max(own) else min(own)
    return [
        column <= middle if value <= middle else column > middle
        for column, value in zip(columns, own, strict=True)
    ]
