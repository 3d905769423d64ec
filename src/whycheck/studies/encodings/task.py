"""The task for one encoding on one split: tune, fit, score and explain each model."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Indices
from whycheck._errors import NotSupported, shortened
from whycheck.explainers.case import Case
from whycheck.explainers.columns import Players
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.explainers.queries import Queries
from whycheck.metrics.classification import classification_scores
from whycheck.models.balancing import Balance, Prepared, prepare
from whycheck.models.families import Family
from whycheck.models.spaces import space_of
from whycheck.models.tuning import TuningFold, deal_folds, fit_model, tune
from whycheck.plugins.calls import contained, describe_failure
from whycheck.runs.cells import begin_cell
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.runs.tasks import Part, Row, Status, file_name, unmeasured
from whycheck.studies.encodings.cleaning import Dataset
from whycheck.studies.encodings.local import explain_locally
from whycheck.studies.encodings.metrics import ACCURACY, LOCAL, OBJECTIVES, SURROGATE
from whycheck.studies.encodings.surrogate import Measured, imitate
from whycheck.tables.encoders import Encoder

_FLAT = "the model's output does not move when attributes are hidden"


@dataclass(frozen=True)
class Protocol:
    """The settings that a task needs, without the user's tables."""

    seed: int
    balance: Balance
    particles: int
    steps: int
    tuning_folds: int
    tune_for: str
    players: Players
    max_rows: int


@dataclass(frozen=True, eq=False)
class SplitTask:
    dataset: Dataset
    split: int
    encoder: Encoder
    families: list[Family]
    protocol: Protocol

    @property
    def name(self) -> str:
        return f"{file_name(self.dataset.name)}-r{self.split}-{file_name(self.encoder.label)}"

    @property
    def parts(self) -> list[str]:
        return [file_name(family.label) for family in self.families]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        training, _ = self.dataset.split(self.protocol.seed, self.split)
        whole, folds = cache(lambda: self.prepared(training)), cache(self.tuning_folds)
        for family in self.families:
            if file_name(family.label) in wanted:
                yield self._part(family, whole, folds)

    def seed(self, purpose: str) -> int:
        """The same for every model and encoding, so that they differ in nothing else."""
        return seed_for(self.protocol.seed, self.dataset.fingerprint, self.split, purpose)

    def prepared(self, rows: Indices) -> Prepared:
        data, balance, seed = self.dataset, self.protocol.balance, self.seed("balance")
        codes, labels = data.table.codes[rows], data.labels[rows]
        return prepare(data.table, codes, labels, self.encoder, balance, seed)

    def tuning_rows(self) -> list[tuple[Indices, Indices]]:
        """Each tuning fold's rows to learn from, and its rows to score."""
        training, _ = self.dataset.split(self.protocol.seed, self.split)
        labels, rng = self.dataset.labels[training], rng_for(self.seed("folds"))
        folds = deal_folds(labels, self.protocol.tuning_folds, rng)
        return [(training[folds != each], training[folds == each]) for each in np.unique(folds)]

    def tuning_folds(self) -> list[TuningFold]:
        folds = []
        for learned, held_out in self.tuning_rows():
            prepared = self.prepared(learned)
            inputs = prepared.encoding.transform(self.dataset.table.codes[held_out])
            folds.append(TuningFold(prepared, inputs, self.dataset.labels[held_out]))
        return folds

    def _part(
        self, family: Family, whole: Callable[[], Prepared], folds: Callable[[], list[TuningFold]]
    ) -> Part:
        started = time.perf_counter()
        cell = Row(
            dataset=self.dataset.name,
            truth="",
            model=family.label,
            encoding=self.encoder.label,
            repeat=self.split,
        )
        stages = (
            (cell, ACCURACY),
            (replace(cell, explainer="tree"), SURROGATE),
            (replace(cell, explainer=KernelShap.name, players=self.protocol.players), LOCAL),
        )
        begin_cell(
            file_name(family.label),
            [row for about, metrics in stages for row in unmeasured(about, metrics, "failed", "")],
        )
        rows: list[Row] = []
        arrays: dict[str, NDArray[Any]] = {}
        measurements, obstacle = self._measure(family, whole, folds), _FLAT
        status: Status = "skipped"
        for about, metrics in stages:
            try:
                with contained(self.seed("model")):
                    scores, stored = next(measurements, ({}, {}))
            except NotSupported as reason:
                scores, stored, obstacle = {}, {}, str(reason)
            except (Exception, SystemExit) as error:
                scores, stored, status, obstacle = {}, {}, "failed", describe_failure(error)
            unscored = replace(about, status=status, note=shortened(obstacle, 500))
            rows += [replace(about, metric=k, value=float(value)) for k, value in scores.items()]
            rows += [replace(unscored, metric=each) for each in metrics if each not in scores]
            arrays |= stored
        rows.append(replace(cell, metric="seconds", value=time.perf_counter() - started))
        return Part(file_name(family.label), rows, arrays)

    def _measure(
        self, family: Family, whole: Callable[[], Prepared], folds: Callable[[], list[TuningFold]]
    ) -> Iterator[Measured]:
        """Accuracy, the surrogate, then local fidelity. A failure keeps what came before it."""
        data, protocol, seed = self.dataset, self.protocol, self.seed("model")
        training, test = data.split(protocol.seed, self.split)
        prepared, facts = whole(), {}
        tuned: dict[str, float] = {}
        if protocol.particles and space_of(family):
            score = OBJECTIVES[protocol.tune_for]
            tuned, facts["tuning_score"] = tune(
                family, folds(), score, protocol.particles, protocol.steps, seed
            )
        if protocol.balance == "smote" and len(made := prepared.inputs[len(training) :]):
            facts["impossible_share"] = prepared.encoding.impossible(made).mean()
        model = fit_model(family, prepared, seed, tuned)
        codes = data.table.codes
        probabilities = model.probabilities(prepared.encoding.transform(codes[test]))
        if not np.isfinite(probabilities).all():
            raise ValueError("the model gave probabilities that are not finite")
        scores = classification_scores(data.labels[test], probabilities, data.positive)
        predicted = probabilities.argmax(axis=1)
        yield (
            scores | {"accuracy_error": 1 - scores["accuracy"]} | facts,
            {
                "setting_names": np.array(list(tuned), dtype=str),
                "setting_values": np.array(list(tuned.values()), dtype=np.float64),
                "test_rows": test.astype(np.int32),
                "probabilities": probabilities,
            },
        )
        queries = Queries(model, prepared.encoding, len(data.classes))
        attributes = data.table.attributes
        case = Case(queries, attributes, codes[test], predicted, codes[training], seed, "rows")
        yield imitate(case)
        chosen = np.sort(rng_for(self.seed("rows")).permutation(len(test))[: protocol.max_rows])
        case = replace(case, rows=case.rows[chosen], targets=predicted[chosen])
        scores, arrays = explain_locally(case, protocol.players, self.seed("masks"))
        yield scores, arrays | {"explained_rows": test[chosen].astype(np.int32)}
