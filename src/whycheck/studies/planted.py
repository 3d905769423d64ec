"""Data sets whose truth comes from a rule, and the gate that a model must pass to stand for it.

Where attributes are correlated, a model can get every row right by reading a proxy, and a faithful
explainer would then be scored as wrong. So on a real table the model must also agree with the rule
on rows whose attributes are drawn independently. Test rows decide when training stops, but enter a
gradient only where all the possible rows of a small table are added.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, all_states, digest, independent_rows
from whycheck._errors import InputError, counted, listed, shortened
from whycheck.games.background import Background
from whycheck.metrics.ranking import scorable
from whycheck.models.model import Model
from whycheck.reading.gold import Gold
from whycheck.rules.planted import LEAST_CLASS_SHARE, SHAPES, plant_rule
from whycheck.rules.rule import Rule, mentions, require_varying_tests
from whycheck.rules.suites import MAX_ENUMERATED_FEATURES, boolean_rows, feature_names
from whycheck.rules.truth_table import (
    MAX_TRUTH_TABLE,
    Inputs,
    flip_scores,
    rule_inputs,
    rule_labels,
)
from whycheck.runs.task import Status, rng_for
from whycheck.tables.table import MAX_CLASSES, Table, sum_by_attribute

LEAST_AGREEMENT = 0.99
_PROBES = 10_000

Stage = Literal["only", "first", "added"]
"""Training on the table's own rows, with nothing or something to fall back on; or on more rows."""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    truth: str
    """Where the gold comes from: `rule`, `flips` or `file`."""
    gold: Gold
    inputs: Inputs
    rule: Rule | None = None
    synthetic: bool = False
    """Independent Boolean features, made for the rule."""
    papers: bool = True
    """One of the sets of Tritscher et al., or in their format: its flags are -1/1."""

    @cached_property
    def identity(self) -> str:
        """A digest that seeds the tasks, so the same rows get the same networks under any name."""
        return digest(self.gold.table.codes, self.gold.labels)

    def fingerprint(self) -> str:
        return digest(self.gold.table.fingerprint(), self.gold.labels, self.gold.relevant)


def require_scorable(dataset: Dataset, folds: int) -> None:
    gold, name = dataset.gold, f"`{shortened(dataset.name)}`"
    if dataset.synthetic and len(gold.table.attributes) > MAX_ENUMERATED_FEATURES:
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
        remedy = " Add noise features with --features." if dataset.synthetic else ""
        raise InputError(
            f"in each row of {name}, all attributes are relevant or none is, "
            f"so no explainer can be wrong.{remedy}"
        )


def one_sided_background(dataset: Dataset, background: Background | None) -> str:
    """A note, if no background row lies on the other side of one of the rule's tests."""
    if background is None or background.kind == "whole" or dataset.rule is None:
        return ""
    states, names = dataset.inputs.states(background.rows), dataset.gold.table.names
    blind = [names[n] for n in dataset.inputs.positions[np.ptp(states, axis=0) == 0]]
    summary = "cluster centres" if background.kind == "centres" else "sampled rows"
    note = (
        f"the background's {summary} miss the rare levels of {listed(blind)} that the rule "
        "turns on, so the common ones get no credit; a larger `background` may help"
    )
    return note if blind else ""


def from_boolean_rule(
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
    dataset = from_rule(name, rule, truth, Table.from_frame(frame), notices)
    return replace(dataset, synthetic=True, papers=True)


def from_rule(name: str, rule: Rule, truth: str, table: Table, notices: list[str]) -> Dataset:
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
    gold = Gold(table, labels, ("0", "1"), relevant, notices=tuple(notices))
    return Dataset(name, truth, gold, inputs, rule, papers=False)


def from_planted_rules(table: Table, truth: str, seed: int, notices: list[str]) -> list[Dataset]:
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
        from_rule(f"planted_{shape}", rule, truth, table, notices)
        for shape, rule in rules.items()
        if rule is not None
    ]


class Lesson(NamedTuple):
    """One try at teaching the rule. A learner takes it, and returns a model that passes or None."""

    rows: Codes
    labels: Indices
    passes: Callable[[Model], bool]
    stage: Stage
    facts: dict[str, float]
    """Where the learner counts its `attempts`."""


@dataclass(eq=False)
class Gated:
    model: Model | None = None
    """None if no attempt passed the gate. `obstacle` then says why."""
    learned_from: Codes | None = None
    obstacle: str = ""
    status: Status = "skipped"
    """That of the cells which the obstacle stops."""
    facts: dict[str, float] = field(default_factory=dict)
    reliance: Floats | None = None
    """If the table's own rows misled a model: how often redrawing each attribute swayed it."""


class Gate:
    """Fits a model until it is the rule: right on every row, and for the right reason."""

    def __init__(self, dataset: Dataset, noun: str, identity: tuple[str | int, ...]) -> None:
        """`noun` is what messages call the model, and `identity` seeds the rows that are drawn."""
        self._dataset, self._noun, self._identity = dataset, noun, identity
        self._table = dataset.gold.table
        # Where attributes are independent, or no rule can label new rows, there is no such check.
        self._probes = None
        if dataset.rule and not dataset.synthetic:
            rng = rng_for(*identity, "probes")
            self._probes = self._labelled(independent_rows(self._table.codes, _PROBES, rng))

    def train(
        self, learn: Callable[[Lesson], Model | None], training: Indices, amounts: Iterable[int]
    ) -> Gated:
        """Train until a model passes: on the table's own rows, then with so many from the rule."""
        own = self._table.codes[training], self._dataset.gold.labels[training]
        amounts = sorted({min(n, self._table.states) for n in amounts if self._dataset.rule})
        gated = Gated(facts={"attempts": 0, "fewest_errors": len(self._table.codes)})
        for amount in (0, *amounts):
            rows, labels = own
            if amount:
                added, their_labels = self._labelled(self._added(amount))
                rows, labels = np.vstack([rows, added]), np.append(labels, their_labels)
            stage: Stage = "added" if amount else "first" if amounts else "only"
            passes = partial(self._passes, gated.facts, stage)
            model = learn(Lesson(rows, labels, passes, stage, gated.facts))
            if amounts:
                gated.facts["rows_added"] = amount
            if model is None:
                continue
            if self._probes is not None:
                agreement = self._agreement(model)
                if not amount:
                    gated.facts["own_rows_agreement"] = agreement
                if agreement < LEAST_AGREEMENT:
                    gated.reliance = _reliance(model, self._probes[0])
                    continue
                gated.facts["rule_agreement"] = agreement
            gated.model, gated.learned_from = model, rows
            return gated
        gated.obstacle = self._obstacle(int(gated.facts["attempts"]), bool(amounts))
        return gated

    def _passes(self, facts: dict[str, float], stage: Stage, model: Model) -> bool:
        """Tell whether the model is right on every row, and follows the rule if rows were added.

        On the table's own rows it stops at 100% as a user would, which shows what they teach.
        """
        errors = int((model.decide(self._table.codes) != self._dataset.gold.labels).sum())
        facts["fewest_errors"] = min(facts["fewest_errors"], errors)
        return not errors and (stage != "added" or self._agreement(model) >= LEAST_AGREEMENT)

    def _agreement(self, model: Model) -> float:
        if self._probes is None:
            return 1.0
        rows, labels = self._probes
        return float((model.decide(rows) == labels).mean())

    def _added(self, count: int) -> Codes:
        if count == self._table.states:
            return all_states(self._table.sizes)
        rng = rng_for(*self._identity, "added", count)
        rows = independent_rows(self._table.codes, count, rng)
        # Half of the values ignore the frequencies, so that rare levels are taught too.
        uniform = rng.integers(self._table.sizes, size=rows.shape, dtype=np.int32)
        rows = np.where(rng.random(rows.shape) < 0.5, uniform, rows)
        inputs = self._dataset.inputs
        for position, kinds in zip(inputs.positions, inputs.kinds, strict=True):
            steps = np.flatnonzero(np.diff(kinds))
            if self._table.attributes[position].numeric and len(steps):
                # A threshold is learned from the values on either side of it.
                chosen = rng.random(count) < 0.25
                rows[chosen, position] = rng.choice([*steps, *steps + 1], chosen.sum())
        return rows

    def _labelled(self, rows: Codes) -> tuple[Codes, Indices]:
        assert self._dataset.rule is not None
        return rows, rule_labels(self._dataset.rule, self._table, rows)

    def _obstacle(self, attempts: int, added: bool) -> str:
        noun, demand = self._noun, "100% on training and test rows"
        if self._probes is not None:
            demand += f", and {LEAST_AGREEMENT:.0%} agreement with the rule,"
        effort = f"in {counted(attempts, 'attempt')}" + (", even with added rows" if added else "")
        numeric = any(self._table.attributes[n].numeric for n in self._dataset.inputs.positions)
        if added and numeric and noun == "network":
            effort += "; trees learn a threshold on a number more easily, so try --models forest"
        return f"no {noun} reached {demand} {effort}"


def _reliance(model: Model, rows: Codes) -> Floats:
    before, reliance = model.decide(rows), np.zeros(rows.shape[1])
    for attribute in range(rows.shape[1]):
        redrawn = rows.copy()
        redrawn[:, attribute] = np.roll(rows[:, attribute], 1)
        reliance[attribute] = (model.decide(redrawn) != before).mean()
    return reliance
