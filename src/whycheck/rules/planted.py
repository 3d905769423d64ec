"""Makes up rules for a table that has none, so that its own rows have a known truth."""

from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Mask
from whycheck.rules.parser import written_name, written_value
from whycheck.rules.rule import Rule
from whycheck.tables.table import Attribute, Table

# Each with the share of rows that its tests should pass, for the classes to be even.
SHAPES = {
    "and": ("{} and {}", (0.7, 0.7)),
    "or": ("{} or {}", (0.3, 0.3)),
    "xor": ("{} xor {}", (0.5, 0.5)),
    "nested": ("({} and {}) or {}", (0.55, 0.55, 0.3)),
}
LEAST_CLASS_SHARE = 0.3
# Every combination of the tests must occur, or one of them could go unneeded.
_LEAST_PATTERN_SHARE = 0.02
_FEW_LEVELS = 20
_TRIES = 300


def plant_rule(shape: str, table: Table, rng: np.random.Generator) -> Rule | None:
    """Makes up a rule of that shape, which leaves at least one attribute as noise.

    Gives None if no try made the classes even enough.
    """
    template, shares = SHAPES[shape]
    usable = [n for n, each in enumerate(table.attributes) if _can_be_tested(each)]
    # A threshold on a number is the last resort: networks seldom learn it to the last row.
    easy = [n for n in usable if table.sizes[n] <= _FEW_LEVELS]
    for candidates in (easy, usable) if len(table.attributes) > len(shares) else ():
        for _ in range(_TRIES if len(candidates) >= len(shares) else 0):
            chosen = rng.choice(candidates, len(shares), replace=False)
            tests = [
                _test(table.attributes[n], table.codes[:, n], share, rng)
                for n, share in zip(chosen, shares, strict=True)
            ]
            texts, passes = zip(*tests, strict=True)
            if _is_even(template, passes):
                return Rule(template.format(*texts))
    return None


def _can_be_tested(attribute: Attribute) -> bool:
    return len(attribute.columns) == 1 and len(attribute.levels.dropna()) > 1


def _test(
    attribute: Attribute, codes: Codes, share: float, rng: np.random.Generator
) -> tuple[str, Mask]:
    """A test that about `share` of the rows pass, and those rows. A missing value fails it."""
    values: list[Any] = attribute.levels.iloc[:, 0].dropna().tolist()
    order = np.arange(len(values))
    order = order[:: rng.choice([1, -1])] if attribute.ordered else rng.permutation(order)
    covered = np.bincount(codes, minlength=len(values))[order].cumsum() / len(codes)
    taken = order[: 1 + np.abs(covered[:-1] - share).argmin()]
    name = written_name(attribute.columns[0])
    if attribute.numeric:
        text = f"{name} {'>=' if order[0] else '<='} {written_value(values[taken[-1]])}"
    elif len(taken) == 1:
        text = f"{name} == {written_value(values[taken[0]])}"
    else:
        text = f"{name} in [{', '.join(written_value(values[n]) for n in sorted(taken))}]"
    return text, np.isin(codes, taken)


def _is_even(template: str, passes: tuple[Mask, ...]) -> bool:
    tests = pd.DataFrame({f"t{number}": rows for number, rows in enumerate(passes)})
    patterns = tests.to_numpy() @ (1 << np.arange(len(passes)))
    if np.bincount(patterns, minlength=2 ** len(passes)).min() < _LEAST_PATTERN_SHARE * len(tests):
        return False
    positive = Rule(template.format(*tests)).evaluate(tests).mean()
    return bool(LEAST_CLASS_SHARE <= positive <= 1 - LEAST_CLASS_SHARE)
