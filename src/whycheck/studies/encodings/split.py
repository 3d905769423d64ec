"""The task for one encoding on one split: tune, fit, score and explain each model."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Indices
from whycheck._errors import NotSupported
from whycheck._settings import Balance, Players
from whycheck.explainers.shapley_sampling import KernelShap
from whycheck.fitting.balancing import MANY_ROWS, TrainingSet, deal_folds, training_set
from whycheck.fitting.families import Family, without_categories
from whycheck.fitting.tuning import TuningFold, fit_model, space_of, tune
from whycheck.games.case import Case, column_case
from whycheck.games.game import worth_of
from whycheck.games.queries import Queries
from whycheck.metrics.behaviour import additivity_error, fresh_masks, local_scores
from whycheck.plugins.host import seeded_globals
from whycheck.runs.task import (
    Part,
    Row,
    Status,
    begin_cell,
    file_name,
    measured,
    rng_for,
    seed_for,
    setback,
    unmeasured,
)
from whycheck.studies.encodings.metrics import LOCAL, OBJECTIVES, SURROGATE, accuracy_scores
from whycheck.studies.encodings.named_settings import misplaced
from whycheck.studies.encodings.sample import Sample, stratified_sample
from whycheck.studies.encodings.settings import SAMPLE, EncodingsSettings
from whycheck.studies.encodings.surrogate import Measured, imitate
from whycheck.tables.encoders import Encoder

_FLAT = "the model's output does not move when attributes are hidden"
_SAMPLED_ROWS = 64
ENOUGH_TO_SCORE = 5_000


@dataclass(frozen=True, eq=False)
class SplitTask:
    dataset: Sample
    split: int
    encoder: Encoder
    families: list[Family]
    protocol: EncodingsSettings
    """Without a `sample`, each model that needs one learns from a sample of the training rows."""
    has_rivals: bool = False
    """Whether other encodings are studied, so that no setting can be written for this one alone."""

    @property
    def name(self) -> str:
        return f"{file_name(self.dataset.name)}-r{self.split}-{file_name(self.encoder.label)}"

    @property
    def parts(self) -> list[str]:
        return [file_name(family.label) for family in self.families]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        for family, learned in self._learners():
            if file_name(family.label) in wanted:
                yield self._part(family, learned)

    def seed(self, purpose: str) -> int:
        """Return the seed for a purpose, which every model and encoding shares."""
        return seed_for(self.protocol.seed, self.dataset.fingerprint, self.split, purpose)

    def obstacles(self) -> Iterator[str]:
        """Say for each model why it would be skipped, or nothing. No model is fitted."""
        unbalanced = replace(self, protocol=self.protocol.replace(balance="none"))
        for family, learned in unbalanced._learners():
            reason = ""
            try:
                with seeded_globals(self.seed("model")):
                    self._require_fit(family, learned)
            except NotSupported as error:
                reason = str(error)
            except (Exception, SystemExit):
                pass  # The run stores and reports a failure.
            yield reason

    def _learners(self) -> list[tuple[Family, "TrainingRows"]]:
        """Pair each model with the rows that it learns from."""
        training, _ = self.dataset.split(self.protocol.seed, self.split)
        whole = sampled = TrainingRows(self, training)
        if not self.protocol.sample and len(training) > SAMPLE:
            strata, rng = self.dataset.strata[training], rng_for(self.seed("sample"))
            chosen = stratified_sample(strata, SAMPLE, self.protocol.min_class, rng)
            sampled = TrainingRows(self, training[chosen])
        return [(family, sampled if family.needs_sample else whole) for family in self.families]

    def _require_fit(self, family: Family, learned: "TrainingRows") -> None:
        """Raise `NotSupported` unless the model can learn from the rows under this encoding."""
        if reason := mismatch(family, self.encoder, self.protocol.balance):
            raise NotSupported(reason)
        encoding, _, labels = learned.prepared
        if self.has_rivals and (reason := misplaced(family, encoding)):
            raise NotSupported(reason)
        family.build_for(encoding, labels, self.seed("model"))

    def tuning_rows(self, training: Indices) -> list[tuple[Indices, Indices]]:
        """Return each tuning fold's rows to learn from, and its rows to score."""
        strata, rng = self.dataset.strata[training], rng_for(self.seed("folds"))
        folds = deal_folds(strata, self.protocol.tuning_folds, rng)
        scored = np.unique(folds)[: folds_to_score(len(training), self.protocol.tuning_folds)]
        return [(training[folds != fold], training[folds == fold]) for fold in scored]

    def _part(self, family: Family, learned: "TrainingRows") -> Part:
        started = time.perf_counter()
        cell = Row(
            dataset=self.dataset.name,
            truth="",
            model=family.label,
            encoding=self.encoder.label,
            repeat=self.split,
        )
        stages = (
            (cell, self.dataset.kind.accuracy),
            (replace(cell, explainer="tree"), SURROGATE),
            (replace(cell, explainer=KernelShap.name, players=self.protocol.players), LOCAL),
        )
        failed = [row for stage in stages for row in unmeasured(*stage, "failed", "")]
        begin_cell(file_name(family.label), failed)
        rows: list[Row] = []
        arrays: dict[str, NDArray[Any]] = {}
        measurements, obstacle = self._measure(family, learned), _FLAT
        status: Status = "skipped"
        for about, metrics in stages:
            try:
                with seeded_globals(self.seed("model")):
                    scores, stored = next(measurements, ({}, {}))
            except (Exception, SystemExit) as error:
                scores, stored, (status, obstacle) = {}, {}, setback(error)
            lacking = [name for name in metrics if name not in scores]
            rows += measured(about, scores) + unmeasured(about, lacking, status, obstacle)
            arrays |= stored
        rows.append(replace(cell, metric="seconds", value=time.perf_counter() - started))
        return Part(file_name(family.label), rows, arrays)

    def _measure(self, family: Family, learned: "TrainingRows") -> Iterator[Measured]:
        """Measure accuracy, the surrogate, then local fidelity. A failure keeps what came first."""
        data, protocol, seed = self.dataset, self.protocol, self.seed("model")
        self._require_fit(family, learned)
        training, test = learned.rows, data.split(protocol.seed, self.split)[1]
        prepared, facts = learned.prepared, {}
        if len(training) + len(test) < len(data.labels):
            facts["rows_sampled"] = float(len(training))
        tuned: dict[str, float] = {}
        if protocol.particles and space_of(family):
            score = OBJECTIVES[protocol.tune_for]
            tuned, facts["tuning_score"] = tune(
                family, learned.folds, score, protocol.particles, protocol.steps, seed
            )
        if protocol.balance == "smote" and len(made := prepared.inputs[len(training) :]):
            facts["impossible_share"] = prepared.encoding.impossible(made).mean()
        model = fit_model(family, prepared, seed, tuned)
        codes = data.table.codes
        outputs = model.at_inputs(prepared.encoding.transform(codes[test]))
        if not np.isfinite(outputs).all():
            raise ValueError("the model gave outputs that are not finite")
        predicted = model.outputs.decide(outputs)
        arrays: dict[str, NDArray[Any]] = {
            "setting_names": np.array(list(tuned), dtype=str),
            "setting_values": np.array(list(tuned.values()), dtype=np.float64),
            "test_rows": test.astype(np.int32),
            **({"probabilities": outputs} if data.classes else {"predictions": outputs[:, 1]}),
        }
        yield accuracy_scores(data.labels[test], outputs, data.positive) | facts, arrays
        queries, attributes = Queries(model), data.table.attributes
        case = Case(queries, attributes, codes[test], predicted, codes[training], seed, "rows")
        yield imitate(case)
        chosen = np.sort(rng_for(self.seed("rows")).permutation(len(test))[: protocol.max_rows])
        case = replace(case, rows=case.rows[chosen], targets=predicted[chosen])
        scores, arrays = explain_locally(case, protocol.players, self.seed("masks"))
        if not data.classes:
            # Free of the target's unit, so that tables can be pooled.
            scores["local_mse"] /= data.labels[training].var()
            scores["additivity_error"] /= data.labels[training].std()
        yield scores, arrays | {"explained_rows": test[chosen].astype(np.int32)}


@dataclass(eq=False)
class TrainingRows:
    """Rows to learn from. They are balanced and encoded on first use, once for all models."""

    task: SplitTask
    rows: Indices

    @cached_property
    def prepared(self) -> TrainingSet:
        task, data = self.task, self.task.dataset
        rows = data.table.codes[self.rows], data.labels[self.rows]
        balance, seed = task.protocol.balance, task.seed("balance")
        return training_set(data.table, *rows, task.encoder, balance, seed)

    @cached_property
    def folds(self) -> list[TuningFold]:
        data, folds = self.task.dataset, []
        for learned, held_out in self.task.tuning_rows(self.rows):
            prepared = replace(self, rows=learned).prepared
            inputs = prepared.encoding.transform(data.table.codes[held_out])
            folds.append(TuningFold(prepared, inputs, data.labels[held_out]))
        return folds


def folds_to_score(rows: int, folds: int) -> int:
    """Count the tuning folds that score a particle. Of many rows, a part tells settings apart."""
    return folds if rows <= MANY_ROWS else math.ceil(ENOUGH_TO_SCORE * folds / rows)


def mismatch(family: Family, encoder: Encoder, balance: Balance) -> str:
    """Say why the model cannot be paired with the encoding, or nothing if it can."""
    if encoder.name != "native":
        return ""
    if reason := without_categories(family.prototype, family.settings):
        return reason
    if balance == "smote":
        return "plain SMOTE would make codes between two categories; use `--balance smoten`"
    return ""


def explain_locally(case: Case, players: Players, seed: int) -> Measured:
    """Explain the rows with KernelSHAP, and score its values on fresh masks.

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
    scores = {name: float(np.nanmean(v)) for name, v in by_row.items() if not np.isnan(v).all()}
    scores["rows_explained"] = len(values)
    scores["rows_flat"] = int(np.isnan(by_row["local_r2"]).sum())
    return scores, {"attributions": values.astype(np.float32)}
