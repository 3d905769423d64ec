"""How the benchmark fits its models."""

from collections.abc import Callable
from typing import Any

from whycheck._arrays import Codes, Indices
from whycheck.explainers.queries import Queries
from whycheck.models.adam import BATCH_SIZE
from whycheck.models.families import Family
from whycheck.models.protocol import Model
from whycheck.models.training import HIDDEN, LEARNING_RATE, train_to_gate
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.studies.bench.dataset import Dataset
from whycheck.studies.bench.gate import Stage
from whycheck.tables.encoders import Encoder

ATTEMPTS: dict[Stage, int] = {"only": 10, "first": 1, "added": 3}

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


class BenchLearner:
    """The paper's network, with restarts; or one fit of any other family."""

    def __init__(
        self, dataset: Dataset, family: Family, encoder: Encoder, identity: tuple[str | int, ...]
    ) -> None:
        self._gold, self._family, self._encoder = dataset.gold, family, encoder
        self._seed, self._rng = seed_for(*identity, "fit"), rng_for(*identity, "network")
        self._is_network = family.name == "mlp" and not family.settings
        self.noun = "network" if self._is_network else "model"
        self.amounts: tuple[int, ...] = (2**16,) if self._is_network else (2**12, 2**15)
        if dataset.synthetic and self._is_network and encoder.label == "signed":
            self.amounts = ()  # The paper's own protocol.

    def fit(
        self,
        rows: Codes,
        labels: Indices,
        passes: Callable[[Queries], bool],
        stage: Stage,
        facts: dict[str, float],
    ) -> Queries | None:
        encoding, inputs = self._encoder.fit(self._gold.table, rows, labels, self._seed)

        def queries(model: Model) -> Queries:
            return Queries(model, encoding, len(self._gold.classes))

        if not self._is_network:
            facts["attempts"] += 1
            settings = _NOISE_FREE.get(self._family.name, {})
            fitted = queries(self._family.fit(inputs, labels, self._seed, **settings))
            return fitted if passes(fitted) else None
        training = train_to_gate(
            inputs,
            labels,
            lambda network: passes(queries(network)),
            self._rng,
            ATTEMPTS[stage],
            focused=stage == "added",
        )
        facts["attempts"] += training.attempts
        facts["epochs"] = training.epochs
        return queries(training.network) if training.network else None
