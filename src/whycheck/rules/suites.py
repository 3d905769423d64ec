"""The rules of Tritscher et al. (2020) and of the classic tables, and the Boolean rows for them."""

import re
from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from whycheck._arrays import all_subsets, distinct_rows
from whycheck._errors import InputError, suggestion
from whycheck.reading.gold import EXPLANATION, LABEL
from whycheck.rules.rule import Rule, require_columns
from whycheck.tables.embedded import LINES, SQUARES
from whycheck.tables.export import FORMULA_STARTS

DEFAULT_FEATURES = 12
MAX_ENUMERATED_FEATURES = 14
MAX_FEATURES = 200
SAMPLED_ROWS = 2**MAX_ENUMERATED_FEATURES


def _alternating(first: str, second: str, length: int) -> str:
    text = f"f1 {first} f2"
    for feature in range(3, length + 1):
        text = f"({text}) {second if feature % 2 else first} f{feature}"
    return text


_BASIC = {
    "and": "f1 and f2",
    "or": "f1 or f2",
    "xor": "f1 xor f2",
    "xor_and_xor": "(f1 xor f2) and (f3 xor f4)",
    "flow_rule": "f1 or not (f2 or f3 or f4 or f5 or f6 or f7)",
}
_LINEAR = {f"linear_{k}": _alternating("and", "or", k) for k in range(3, 11)}
_NONLINEAR = {f"nonlinear_{k}": _alternating("xor", "and", k) for k in range(3, 11)}


def _any_group(groups: Iterable[Iterable[str]]) -> str:
    """Write the rule that all the tests of some group hold."""
    return " or ".join(f"({' and '.join(tests)})" for tests in groups)


def _exactly_two(tests: list[str]) -> str:
    two, three = (_any_group(combinations(tests, size)) for size in (2, 3))
    return f"({two}) and not ({three})"


_CLASSIC = {
    "monk1": "a1 == a2 or a5 == 1",
    "monk2": _exactly_two([f"a{number} == 1" for number in range(1, 7)]),
    "monk3": "(a5 == 3 and a4 == 1) or (a5 != 4 and a2 != 3)",
    "tic_tac_toe": _any_group([f'{SQUARES[n]} == "x"' for n in line] for line in LINES),
}
_FLOWS = {"flows": 'protocol == "TCP" or not (urg or ack or psh or rst or syn or fin)'}
_BOOLEAN = _BASIC | _LINEAR | _NONLINEAR

RULES = _BOOLEAN | _FLOWS | _CLASSIC
"""A rule with the name of an embedded table is applied to that table."""

SUITES = {
    "basic": tuple(_BASIC),
    "linear": tuple(_LINEAR),
    "nonlinear": tuple(_NONLINEAR),
    "paper": (*_BOOLEAN, *_FLOWS),
    "classic": tuple(_CLASSIC),
}

IN_WORDS = {"monk2": "exactly two of a1 to a6 are 1", "tic_tac_toe": "x has three in a row"}

TRUTH_FROM_FLIPS = ("monk2",)
"""No way of writing these is more natural than another, and Definition 1 would depend on it."""


def suite_rules(names: Iterable[str]) -> dict[str, str]:
    """The rules of these suites or single data sets, by name."""
    rules: dict[str, str] = {}
    for name in names:
        if name not in SUITES and name not in RULES:
            hint = suggestion(name, [*SUITES, *RULES])
            raise InputError(f"there is no suite or data set `{name}`. {hint}")
        rules |= {member: RULES[member] for member in SUITES.get(name, (name,))}
    return rules


def feature_names(rule: Rule, count: int | None) -> list[str]:
    """`f1` to `fn` for a rule in those terms; otherwise the rule's own names, then noise."""
    numbers = [int(name[1:]) for name in rule.columns if re.fullmatch("f[0-9]{1,9}", name)]
    if count is None:
        count = min(max(DEFAULT_FEATURES, len(rule.columns), *numbers), MAX_FEATURES)
    if not 2 <= count <= MAX_FEATURES:
        raise InputError(f"the number of features must be from 2 to {MAX_FEATURES}, not {count}.")
    if numbers:
        names = [f"f{number}" for number in range(1, count + 1)]
        advice = (
            f"Raise --features, up to {MAX_FEATURES}."
            if max(numbers) > count
            else "Name all features this way, or none."
        )
        require_columns(rule, names, f"one of the features f1 to f{count}", advice)
        return names
    if len(rule.columns) > count:
        raise InputError(
            f"the rule names {len(rule.columns)} features, but there are only {count}. "
            f"Raise --features, up to {MAX_FEATURES}."
        )
    usable = [
        name
        for name in rule.columns
        if name.casefold() not in (LABEL, EXPLANATION)
        and not name.startswith(FORMULA_STARTS)
        and name == name.strip()
    ]
    require_columns(rule, usable, "a name that a data file can give a feature", "Rename it.")
    noise = (f"noise{number}" for number in range(1, count + 1))
    return [*usable, *(name for name in noise if name not in usable)][:count]


def boolean_rows(names: list[str], rng: np.random.Generator) -> pd.DataFrame:
    """Every 0/1 row once, or a uniform sample of distinct rows when there are too many."""
    if len(names) <= MAX_ENUMERATED_FEATURES:
        return pd.DataFrame(all_subsets(len(names)).astype(np.int8), columns=names)
    rows = np.zeros((0, len(names)), dtype=bool)
    while len(rows) < SAMPLED_ROWS:
        rows = np.concatenate([rows, rng.random((SAMPLED_ROWS, len(names))) < 0.5])
        rows = rows[distinct_rows(rows)[0]]
    return pd.DataFrame(rows[:SAMPLED_ROWS].astype(np.int8), columns=names)
