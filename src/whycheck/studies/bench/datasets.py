"""The data sets of a benchmark: from a suite, a rule or a file."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from whycheck._arrays import Indices, digest, distinct_rows
from whycheck._errors import InputError, counted, listed, shortened
from whycheck.metrics.ranking import scorable
from whycheck.rules.rule import Rule, mentions, require_varying_tests
from whycheck.rules.suites import suite_rules
from whycheck.rules.synthetic import (
    MAX_ENUMERATED_FEATURES,
    all_boolean_rows,
    boolean_rows,
    feature_names,
)
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, flip_scores
from whycheck.runs.seeds import rng_for
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.gold import Gold, gold_grid, read_gold
from whycheck.tables.table import Groups, Table

MAX_CLASSES = 100


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    truth: str
    """Where the gold comes from: `rule`, `flips` or `file`."""
    gold: Gold
    inputs: Indices
    """The attributes that the label depends on."""
    truth_table: Indices | None
    """The class of every combination of the inputs, where that is known."""
    rule: str = ""

    @cached_property
    def identity(self) -> str:
        """Seeds the tasks, so the same rows get the same networks under any name."""
        return digest(self.gold.table.codes, self.gold.labels)

    def fingerprint(self) -> str:
        return digest(self.gold.table.fingerprint(), self.gold.labels, self.gold.relevant)


def build_datasets(settings: BenchSettings) -> list[Dataset]:
    if settings.data is not None:
        return [_from_file(settings.data, settings.groups)]
    rules = suite_rules(settings.suite or ([] if settings.rule else ["basic"]))
    for text in settings.rule:
        # A rule that is just a word must not pass for the suite's data set of that name.
        name = text.strip()
        rules[f"({name})" if name.isidentifier() else name] = text
    return [_from_rule(name, Rule(text), settings) for name, text in rules.items()]


def require_scorable(dataset: Dataset, folds: int) -> None:
    gold, name = dataset.gold, f"`{shortened(dataset.name)}`"
    if dataset.rule and len(gold.table.attributes) > MAX_ENUMERATED_FEATURES:
        name = f"the {len(gold.labels):,} rows sampled for {name}"
    counts = np.bincount(gold.labels)
    if np.count_nonzero(counts) < 2:
        only = gold.classes[gold.labels[0]]
        raise InputError(f"every row of {name} has the label {only}, so there is nothing to learn.")
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"{name} has {len(counts):,} different labels, and the limit is {MAX_CLASSES}. "
            "`y` must be a class, not a measurement."
        )
    if counts.min() < folds:
        raise InputError(
            f"{name}: only {counted(counts.min(), 'row')} with the label "
            f"{gold.classes[counts.argmin()]}, too few for {folds} folds. "
            "Every fold needs a row of each class."
        )
    if not scorable(gold.relevant).any():
        remedy = " Add noise features with --features." if dataset.rule else ""
        raise InputError(
            f"in each row of {name}, all attributes are relevant or none is, "
            f"so no explainer can be wrong.{remedy}"
        )


def _from_rule(name: str, rule: Rule, settings: BenchSettings) -> Dataset:
    names = feature_names(rule, settings.features)
    frame = boolean_rows(names, rng_for(settings.seed, "rows", len(names)))
    require_varying_tests(rule, frame, "Here every feature is 0 or 1.")
    table, labels = Table.from_frame(frame), np.asarray(rule.evaluate(frame), dtype=np.int64)
    inputs = np.array(sorted(names.index(column) for column in rule.columns))
    truth_table = None
    if 2 ** len(inputs) <= MAX_TRUTH_TABLE:
        values = rule.evaluate(all_boolean_rows([names[position] for position in inputs]))
        truth_table = np.asarray(values, dtype=np.int64).reshape((2,) * len(inputs))
    notices = []
    if len(names) > MAX_ENUMERATED_FEATURES:
        notices.append(
            f"{len(names)} features are too many to enumerate, so {len(frame):,} rows are sampled."
        )
    if settings.truth == "rule":
        relevant = rule.relevance(frame).to_numpy()
        if repeated := [column for column, count in mentions(rule).items() if count > 1]:
            notices.append(
                f"`{shortened(name)}` names {listed(repeated)} more than once, so its truth "
                "depends on how it is written. With --truth flips, only what it computes matters."
            )
    elif truth_table is None:
        raise InputError(
            f"--truth flips takes rules of up to {int(math.log2(MAX_TRUTH_TABLE))} features, "
            f"but `{shortened(name)}` names {len(inputs)}."
        )
    else:
        relevant = np.zeros(frame.shape, dtype=bool)
        relevant[:, inputs] = flip_scores(truth_table, table.codes[:, inputs]) > 0
    gold = Gold(table, labels, ("0", "1"), relevant, tuple(notices))
    return Dataset(name, settings.truth, gold, inputs, truth_table, str(rule))


def _from_file(source: Path | pd.DataFrame, groups: Groups) -> Dataset:
    grid = gold_grid(source)
    gold = read_gold(grid, groups)
    first, kinds = distinct_rows(gold.table.codes)
    conflicts = np.flatnonzero(gold.labels != gold.labels[first][kinds])
    if len(conflicts):
        twin = grid.cells.index[first[kinds[conflicts[0]]]]
        raise InputError(
            f"{grid.place(conflicts[0])} has the same features as {grid.unit} {twin} but another "
            "label, so no model can reach the 100% that the benchmark requires."
        )
    notices = _relevant_zeros(gold)
    if repeats := len(kinds) - len(first):
        notice = (
            f"{grid.source} repeats {counted(repeats, 'row')}, so some test rows are also "
            "training rows, and the gate is easier to pass."
        )
        notices.append(notice)
    gold = replace(gold, notices=(*gold.notices, *notices))
    inputs = np.flatnonzero(gold.relevant.any(axis=0))
    name = source.stem if isinstance(source, Path) else "data"
    return Dataset(name, "file", gold, inputs, _observed_truth_table(gold, inputs))


def _relevant_zeros(gold: Gold) -> list[str]:
    blocks = signed_encoding(gold.table, gold.table.codes).blocks
    at_zero = [
        ~block[codes].any(axis=1) for block, codes in zip(blocks, gold.table.codes.T, strict=True)
    ]
    shares = (np.transpose(at_zero) & gold.relevant).mean(axis=0)
    # Scaling puts some row of every numeric column at 0, which is not worth a notice.
    names = [name for name, share in zip(gold.table.names, shares, strict=True) if share > 0.01]
    notice = (
        f"{listed(names)}: relevant in rows where it enters the network as 0. A zero baseline "
        "can never credit that value. If it is a category, make it one-hot and group it."
    )
    return [notice] if names else []


def _observed_truth_table(gold: Gold, inputs: Indices) -> Indices | None:
    """Known only if the rows hold every combination of the inputs, each with a single label."""
    sizes = gold.table.sizes[inputs].tolist()
    numeric = any(gold.table.attributes[position].numeric for position in inputs)
    if numeric or not 0 < len(sizes) <= 32 or math.prod(sizes) > MAX_TRUTH_TABLE:
        return None
    states = tuple(gold.table.codes[:, inputs].T)
    classes = np.full(sizes, -1, dtype=np.int64)
    classes[states] = gold.labels
    return classes if classes.min() >= 0 and (classes[states] == gold.labels).all() else None
