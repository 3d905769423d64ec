"""The Boolean rows that a rule is applied to when it comes with no table."""

import re

import numpy as np
import pandas as pd

from whycheck._arrays import all_subsets, distinct_rows
from whycheck._errors import InputError
from whycheck.rules.rule import Rule, require_columns
from whycheck.tables.export import FORMULA_STARTS
from whycheck.tables.gold import EXPLANATION, LABEL

DEFAULT_FEATURES = 12
MAX_ENUMERATED_FEATURES = 14
MAX_FEATURES = 200
SAMPLED_ROWS = 2**MAX_ENUMERATED_FEATURES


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
