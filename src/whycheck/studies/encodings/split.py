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
from whycheck._settings import Balance, Players
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.games.case import Case, column_case
from whycheck.games.game import worth_of
from whycheck.games.queries import Queries
from whycheck.metrics.behaviour import additivity_error, fresh_masks, local_scores
from whycheck.metrics.classification import classification_scores
from whycheck.models.fitting.balancing import TrainingSet, training_set
from whycheck.models.fitting.categories import NO_CATEGORIES, has_categories
from whycheck.models.fitting.families import Family
from whycheck.models.fitting.tuning import TuningFold, deal_folds, fit_model, space_of, tune
from whycheck.plugins.host import seeded_globals
from whycheck.runs.task import (
    Part,
    Row,
    Status,
    begin_cell,
    file_name,
    rng_for,
    seed_for,
    setback,
    unmeasured,
)
from whycheck.studies.encodings.metrics import ACCURACY, LOCAL, OBJECTIVES, SURROGATE
from whycheck.studies.encodings.sample import Sample
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.studies.encodings.surrogate import Measured, imitate
from whycheck.tables.encoders import Encoder

_FLAT = "the model's output does not move when attributes are hidden"
_SAMPLED_ROWS = 64


@dataclass(frozen=True, eq=False)
class SplitTask:
    dataset: Sample
    split: int
    encoder: Encoder
    families: list[Family]
    protocol: EncodingsSettings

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
        """The seed for a purpose, which every model and encoding shares."""
        return seed_for(self.protocol.seed, self.dataset.fingerprint, self.split, purpose)

    def prepared(self, rows: Indices) -> TrainingSet:
        data, balance, seed = self.dataset, self.protocol.balance, self.seed("balance")
        codes, labels = data.table.codes[rows], data.labels[rows]
        return training_set(data.table, codes, labels, self.encoder, balance, seed)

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
        self,
        family: Family,
        whole: Callable[[], TrainingSet],
        folds: Callable[[], list[TuningFold]],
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
                with seeded_globals(self.seed("model")):
                    scores, stored = next(measurements, ({}, {}))
            except (Exception, SystemExit) as error:
                scores, stored, (status, obstacle) = {}, {}, setback(error)
            unscored = replace(about, status=status, note=shortened(obstacle, 500))
            rows += [replace(about, metric=k, value=float(value)) for k, value in scores.items()]
            rows += [replace(unscored, metric=each) for each in metrics if each not in scores]
            arrays |= stored
        rows.append(replace(cell, metric="seconds", value=time.perf_counter() - started))
        return Part(file_name(family.label), rows, arrays)

    def _measure(
        self,
        family: Family,
        whole: Callable[[], TrainingSet],
        folds: Callable[[], list[TuningFold]],
    ) -> Iterator[Measured]:
        """Accuracy, the surrogate, then local fidelity. A failure keeps what came before it."""
        data, protocol, seed = self.dataset, self.protocol, self.seed("model")
        if reason := mismatch(family, self.encoder, protocol.balance):
            raise NotSupported(reason)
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
        probabilities = model.at_inputs(prepared.encoding.transform(codes[test]))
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
        queries = Queries(model)
        attributes = data.table.attributes
        case = Case(queries, attributes, codes[test], predicted, codes[training], seed, "rows")
        yield imitate(case)
        chosen = np.sort(rng_for(self.seed("rows")).permutation(len(test))[: protocol.max_rows])
        case = replace(case, rows=case.rows[chosen], targets=predicted[chosen])
        scores, arrays = explain_locally(case, protocol.players, self.seed("masks"))
        yield scores, arrays | {"explained_rows": test[chosen].astype(np.int32)}


def mismatch(family: Family, encoder: Encoder, balance: Balance) -> str:
    """Why the model cannot be paired with the encoding, or empty if it can."""
    if encoder.name != "native":
        return ""
    if not has_categories(family.prototype):
        return NO_CATEGORIES
    if balance == "smote":
        return "plain SMOTE would make codes between two categories; use `--balance smoten`"
    return ""


def explain_locally(case: Case, players: Players, seed: int) -> Measured:
    """Explains the rows with KernelSHAP, and scores its values on fresh masks.

    One seed gives every encoding the same masks and the same real background rows. The masks hide
    whole attributes, whoever played.
    """
    for_masks, for_explainer, for_floor = np.random.default_rng(seed).spawn(3)
    played = column_case(case) if players == "column" else case
    # Settled by attributes, or the width of an encoding would choose its background.
    size = len(case.background(usual=_SAMPLED_ROWS).rows)
    explainer = KernelShap(samples=2 * len(played.attributes) + 2048, background=size)
    values = explainer.explain(played, for_explainer).values
    if players == "column":
        values = case.by_attribute(values)
    everyone = np.ones((1, len(played.attributes)), dtype=bool)
    base, outputs = worth_of(played, np.vstack([~everyone, everyone]), played.background(size)).T
    masks = fresh_masks(len(case.attributes), for_masks)
    worth = worth_of(case, masks, case.background(size))
    by_row = local_scores(values, base, masks, worth, for_floor)
    by_row["additivity_error"] = additivity_error(values, base, outputs)
    scores = {
        metric: float(np.nanmean(each))
        for metric, each in by_row.items()
        if not np.isnan(each).all()
    }
    scores["rows_explained"] = len(values)
    scores["rows_flat"] = int(np.isnan(by_row["local_r2"]).sum())
    return scores, {"attributions": values.astype(np.float32)}
