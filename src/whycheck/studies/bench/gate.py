"""Fits a model until it is the rule: right on every row, and for the right reason."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, all_states
from whycheck._errors import counted, percent
from whycheck.explainers.queries import Queries
from whycheck.models.families import Family
from whycheck.models.protocol import Model
from whycheck.models.training import BATCH_SIZE, HIDDEN, LEARNING_RATE, MAX_ATTEMPTS, train_to_gate
from whycheck.rules.inputs import rule_labels
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.studies.bench.dataset import Dataset
from whycheck.tables.encoders import Encoder
from whycheck.tables.encoding import Encoding

LEAST_AGREEMENT = 0.99
_PROBES = 10_000
_ADDED_FOR_NETWORK, _ADDED_FOR_OTHERS = (2**16,), (2**12, 2**15)
_ATTEMPTS_WITH_ADDED_ROWS = 3

# The labels have no noise, so the usual defences against overfitting would only fail the gate.
_NOISE_FREE: dict[str, dict[str, Any]] = {
    "mlp": {
        "hidden_layer_sizes": HIDDEN,
        "learning_rate_init": LEARNING_RATE,
        "batch_size": BATCH_SIZE,
        "alpha": 0.0,
    },
    "svm": {"C": 100.0},
    "logistic": {"C": 1e4},
    "boosting": {"min_samples_leaf": 1, "early_stopping": False},
}


@dataclass(eq=False)
class Gated:
    model: Model | None = None
    """None if no attempt passed the gate. `obstacle` then says why."""
    encoding: Encoding | None = None
    learned_from: Codes | None = None
    obstacle: str = ""
    facts: dict[str, float] = field(default_factory=dict)
    reliance: Floats | None = None
    """Where the table's own rows misled a model: how often redrawing each attribute changed its
    prediction."""


class Gate:
    def __init__(
        self, dataset: Dataset, family: Family, encoder: Encoder, identity: tuple[str | int, ...]
    ) -> None:
        self._dataset, self._family, self._encoder = dataset, family, encoder
        self._identity, self._table = identity, dataset.gold.table
        self._rng = rng_for(*identity, "network")
        self._papers_network = family.name == "mlp" and not family.settings
        # Where attributes are independent, or no rule can label new rows, there is no such check.
        self._probes = None
        if dataset.rule and not dataset.synthetic:
            self._probes = self._labelled(self._drawn(_PROBES, rng_for(*identity, "probes")))

    def train(self, training: Indices) -> Gated:
        """First on the table's own rows; failing that, with more and more rows of the rule's."""
        own = self._table.codes[training], self._dataset.gold.labels[training]
        amounts = self._amounts_to_add()
        gated = Gated(facts={"attempts": 0, "fewest_errors": len(self._table.codes)})
        for amount in (0, *amounts):
            rows, labels = own
            attempts = 1 if amounts else MAX_ATTEMPTS
            if amount:
                attempts = _ATTEMPTS_WITH_ADDED_ROWS
                added, their_labels = self._labelled(self._added(amount))
                rows, labels = np.vstack([rows, added]), np.append(labels, their_labels)
            model, encoding = self._fit(rows, labels, attempts, amount > 0, gated.facts)
            if amounts:
                gated.facts["rows_added"] = amount
            if model is None:
                continue
            if self._probes is not None:
                agreement = gated.facts["rule_agreement"] = self._agreement(model, encoding)
                if not amount:
                    gated.facts["own_rows_agreement"] = agreement
                if agreement < LEAST_AGREEMENT:
                    if not amount:
                        gated.reliance = self._reliance(model, encoding, self._probes[0])
                    continue
            gated.model, gated.encoding, gated.learned_from = model, encoding, rows
            return gated
        gated.obstacle = self._obstacle(int(gated.facts["attempts"]), bool(amounts))
        return gated

    def _amounts_to_add(self) -> list[int]:
        follows_paper = self._papers_network and self._encoder.label == "signed"
        if not self._dataset.rule or (self._dataset.synthetic and follows_paper):
            return []
        amounts = _ADDED_FOR_NETWORK if self._papers_network else _ADDED_FOR_OTHERS
        return sorted({min(amount, self._table.states) for amount in amounts})

    def _fit(
        self, rows: Codes, labels: Indices, attempts: int, added: bool, facts: dict[str, float]
    ) -> tuple[Model | None, Encoding]:
        """A model that is right on all the table's rows. With `added` rows, on the probes too."""
        seed = seed_for(*self._identity, "fit")
        encoding, inputs = self._encoder.fit(self._table, rows, labels, seed)
        gold = self._dataset.gold

        def passes(model: Model) -> bool:
            errors = int((self._classes(model, encoding, gold.table.codes) != gold.labels).sum())
            facts["fewest_errors"] = min(facts["fewest_errors"], errors)
            return not errors and (not added or self._agreement(model, encoding) >= LEAST_AGREEMENT)

        if not self._papers_network:
            facts["attempts"] += 1
            settings = _NOISE_FREE.get(self._family.name, {})
            model = self._family.fit(inputs, labels, seed, **settings)
            return (model if passes(model) else None), encoding
        training = train_to_gate(inputs, labels, passes, self._rng, attempts, focused=added)
        facts["attempts"] += training.attempts
        facts["epochs"] = training.epochs
        return training.network, encoding

    def _classes(self, model: Model, encoding: Encoding, rows: Codes) -> Indices:
        return Queries(model, encoding, len(self._dataset.gold.classes)).classes(rows)

    def _agreement(self, model: Model, encoding: Encoding) -> float:
        if self._probes is None:
            return 1.0
        rows, labels = self._probes
        return float((self._classes(model, encoding, rows) == labels).mean())

    def _reliance(self, model: Model, encoding: Encoding, rows: Codes) -> Floats:
        before, reliance = self._classes(model, encoding, rows), np.zeros(rows.shape[1])
        for attribute in range(rows.shape[1]):
            redrawn = rows.copy()
            redrawn[:, attribute] = np.roll(rows[:, attribute], 1)
            reliance[attribute] = (self._classes(model, encoding, redrawn) != before).mean()
        return reliance

    def _drawn(self, count: int, rng: np.random.Generator) -> Codes:
        """Each attribute from a row of its own."""
        codes = self._table.codes
        return np.take_along_axis(codes, rng.integers(len(codes), size=(count, codes.shape[1])), 0)

    def _added(self, count: int) -> Codes:
        if count == self._table.states:
            return all_states(self._table.sizes)
        rng = rng_for(*self._identity, "added", count)
        rows = self._drawn(count, rng)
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
        kind = "network" if self._papers_network else "model"
        demand = "100% on training and test rows"
        if self._probes is not None:
            demand += f", and {percent(LEAST_AGREEMENT)}% agreement with the rule,"
        effort = f"in {counted(attempts, 'attempt')}" + ", even with added rows" * added
        positions = self._dataset.inputs.positions
        if added and any(self._table.attributes[n].numeric for n in positions):
            effort += (
                "; trees learn a threshold on a number more easily, so try --models forest"
                * (self._family.name != "forest")
            )
        return f"no {kind} reached {demand} {effort}"
