"""Data sets whose truth comes from a rule: on made-up Boolean features, or on a real table."""

from dataclasses import replace

import numpy as np

from whycheck._errors import InputError, listed, shortened
from whycheck.rules.inputs import rule_inputs
from whycheck.rules.planted import LEAST_CLASS_SHARE, SHAPES, plant_rule
from whycheck.rules.rule import Rule, mentions, require_varying_tests
from whycheck.rules.synthetic import MAX_ENUMERATED_FEATURES, boolean_rows, feature_names
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, flip_scores
from whycheck.runs.seeds import rng_for
from whycheck.studies.bench.dataset import Dataset
from whycheck.tables.gold import Gold
from whycheck.tables.table import Table, sum_by_attribute


def on_boolean_features(
    name: str, rule: Rule, truth: str, features: int | None, seed: int
) -> Dataset:
    names = feature_names(rule, features)
    frame = boolean_rows(names, rng_for(seed, "rows", len(names)))
    require_varying_tests(rule, frame, "Here every feature is 0 or 1.")
    notices = []
    if len(names) > MAX_ENUMERATED_FEATURES:
        notices.append(
            f"{len(names)} features are too many to enumerate, so {len(frame):,} rows are sampled."
        )
    dataset = on_table(name, rule, truth, Table.from_frame(frame), notices)
    return replace(dataset, synthetic=True, papers=True)


def on_table(name: str, rule: Rule, truth: str, table: Table, notices: list[str]) -> Dataset:
    frame = table.to_frame()
    require_varying_tests(rule, frame, "Check its values against `whycheck inspect`.")
    labels, inputs = np.asarray(rule.evaluate(frame), dtype=np.int64), rule_inputs(rule, table)
    if truth == "rule":
        relevant = sum_by_attribute(rule.relevance(frame).to_numpy(np.float64), table.owners) > 0
        if repeated := [column for column, count in mentions(rule).items() if count > 1]:
            notice = (
                f"`{shortened(name)}` names {listed(repeated)} more than once, so its truth "
                "depends on how it is written. With --truth flips, only what it computes matters."
            )
            notices = [*notices, notice]
    elif inputs.truth_table is None:
        raise InputError(
            f"--truth flips takes rules that tell up to {MAX_TRUTH_TABLE:,} cases apart, as 16 "
            f"features do, but `{shortened(name)}` names {len(inputs.positions)} and tells more."
        )
    else:
        relevant = np.zeros(table.codes.shape, dtype=bool)
        scores = flip_scores(inputs.truth_table, inputs.states(table.codes))
        relevant[:, inputs.positions] = scores > 0
    gold = Gold(table, labels, ("0", "1"), relevant, tuple(notices))
    return Dataset(name, truth, gold, inputs, rule, papers=False)


def planted_in(table: Table, truth: str, seed: int, notices: list[str]) -> list[Dataset]:
    rules = {shape: plant_rule(shape, table, rng_for(seed, "planted", shape)) for shape in SHAPES}
    demand = (
        f"gives each class {LEAST_CLASS_SHARE:.0%} of the rows, needs all its tests, and leaves "
        "an attribute unused"
    )
    if not any(rules.values()):
        raise InputError(f"no rule was found for this table that {demand}. Give one with --rule.")
    if absent := [shape for shape, rule in rules.items() if rule is None]:
        notices = [*notices, f"No rule of the kind {listed(absent)} was found that {demand}."]
    return [
        on_table(f"planted_{shape}", rule, truth, table, notices)
        for shape, rule in rules.items()
        if rule is not None
    ]
