"""Fits a model until it is the rule: right on every row, and for the right reason.

Where attributes are correlated, a model can get every row right by reading a proxy, and a faithful
explainer would then be scored as wrong. So on a real table the model must also agree with the rule
on rows whose attributes are drawn independently. Test rows decide when training stops, but enter a
gradient only where all the possible rows of a small table are added.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Protocol

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, all_states, independent_rows
from whycheck._errors import counted
from whycheck.models.model import Model
from whycheck.rules.truth_table import rule_labels
from whycheck.runs.task import rng_for
from whycheck.studies.planted.dataset import Dataset

LEAST_AGREEMENT = 0.99
_PROBES = 10_000

Stage = Literal["only", "first", "added"]
"""Training on the table's own rows, with nothing or something to fall back on; or on more rows."""


class Learner(Protocol):
    @property
    def noun(self) -> str: ...

    @property
    def amounts(self) -> tuple[int, ...]:
        """How many rows of the rule's to add, at each further try."""

    def fit(
        self,
        rows: Codes,
        labels: Indices,
        passes: Callable[[Model], bool],
        stage: Stage,
        facts: dict[str, float],
    ) -> Model | None:
        """Return a model that passes, if one is found, and count the `attempts` in `facts`."""


@dataclass(eq=False)
class Gated:
    model: Model | None = None
    """None if no attempt passed the gate. `obstacle` then says why."""
    learned_from: Codes | None = None
    obstacle: str = ""
    facts: dict[str, float] = field(default_factory=dict)
    reliance: Floats | None = None
    """If the table's own rows misled a model: how often redrawing each attribute swayed it."""


class Gate:
    def __init__(self, dataset: Dataset, learner: Learner, identity: tuple[str | int, ...]) -> None:
        self._dataset, self._learner, self._identity = dataset, learner, identity
        self._table = dataset.gold.table
        # Where attributes are independent, or no rule can label new rows, there is no such check.
        self._probes = None
        if dataset.rule and not dataset.synthetic:
            rng = rng_for(*identity, "probes")
            self._probes = self._labelled(independent_rows(self._table.codes, _PROBES, rng))

    def train(self, training: Indices) -> Gated:
        """Train until a model passes: on the table's own rows, then with more from the rule."""
        own = self._table.codes[training], self._dataset.gold.labels[training]
        wanted = self._learner.amounts if self._dataset.rule else ()
        amounts = sorted({min(amount, self._table.states) for amount in wanted})
        gated = Gated(facts={"attempts": 0, "fewest_errors": len(self._table.codes)})
        for amount in (0, *amounts):
            rows, labels = own
            if amount:
                added, their_labels = self._labelled(self._added(amount))
                rows, labels = np.vstack([rows, added]), np.append(labels, their_labels)
            stage: Stage = "added" if amount else "first" if amounts else "only"
            passes = partial(self._passes, gated.facts, stage)
            model = self._learner.fit(rows, labels, passes, stage, gated.facts)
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
        noun, demand = self._learner.noun, "100% on training and test rows"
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
