"""A rule's view of a table: the attributes that it names, and the levels that it tells apart."""

import math
from dataclasses import dataclass

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, distinct_rows
from whycheck.rules.leaves import evaluate_leaf
from whycheck.rules.rule import Rule, tests_of
from whycheck.rules.truth_table import MAX_TRUTH_TABLE
from whycheck.tables.table import Attribute, Table


@dataclass(frozen=True, eq=False)
class Inputs:
    """Levels that pass the same tests are of one kind, which keeps truth tables small."""

    positions: Indices
    """The attributes that the label depends on."""
    kinds: tuple[Indices, ...]
    """For each of them, the kind of each level."""
    truth_table: Indices | None = None
    """The class of every combination of kinds, where that is known."""

    def states(self, rows: Codes) -> Codes:
        """Rows x inputs: where each row stands in the truth table."""
        states = np.empty((len(rows), len(self.positions)), dtype=np.int32)
        for axis, (position, kinds) in enumerate(zip(self.positions, self.kinds, strict=True)):
            states[:, axis] = kinds[rows[:, position]]
        return states

    def shares(self) -> list[Floats]:
        """Of each kind, when levels are drawn uniformly."""
        return [np.bincount(kinds) / len(kinds) for kinds in self.kinds]


def rule_inputs(rule: Rule, table: Table) -> Inputs:
    positions = [
        n for n, each in enumerate(table.attributes) if set(each.columns) & {*rule.columns}
    ]
    named = tuple(table.attributes[position] for position in positions)
    kinds = tuple(_kinds(rule, attribute) for attribute in named)
    examples = [np.unique(each, return_index=True)[1] for each in kinds]
    sizes = [len(each) for each in examples]
    truth_table = None
    if len(sizes) <= 32 and math.prod(sizes) <= MAX_TRUTH_TABLE:
        states = np.stack(np.meshgrid(*examples, indexing="ij"), axis=-1).reshape(-1, len(sizes))
        values = rule.evaluate(Table(named, states.astype(np.int32)).to_frame())
        truth_table = np.asarray(values, dtype=np.int64).reshape(sizes)
    return Inputs(np.array(positions), kinds, truth_table)


def rule_labels(rule: Rule, table: Table, rows: Codes) -> Indices:
    return np.asarray(rule.evaluate(table.to_frame(rows)), dtype=np.int64)


def _kinds(rule: Rule, attribute: Attribute) -> Indices:
    own = set(attribute.columns)
    outcomes = []
    for leaf in tests_of(rule):
        columns = {column.name for column in leaf.columns}
        if columns <= own:
            outcomes.append(evaluate_leaf(leaf, attribute.levels))
        elif columns & own:
            # Against another attribute, every level may count.
            return np.arange(len(attribute.levels))
    return distinct_rows(np.column_stack(outcomes))[1]


def kind_names(attribute: Attribute, kinds: Indices) -> list[str]:
    """Each kind as a test, such as `odor=n`, `age=17..40` or `odor!=a|l|n`."""
    names, described = attribute.level_names(), []
    for levels in np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1]):
        if attribute.ordered and len(levels) > 2 and np.ptp(levels) < len(levels):
            described.append(f"{attribute.name}={names[levels[0]]}..{names[levels[-1]]}")
            continue
        sign = "="
        if len(names) > len(levels) > len(names) / 2:
            sign, levels = "!=", np.setdiff1d(np.arange(len(names)), levels)
        shown = "|".join(names[level] for level in levels[:4]) + "|..." * (len(levels) > 4)
        described.append(f"{attribute.name}{sign}{shown}")
    return described
