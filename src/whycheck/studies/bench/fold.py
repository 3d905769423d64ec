"""The task for one fold: train one model, then explain its test rows in every way."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError
from whycheck._settings import Players, Ranking
from whycheck.explainers.base import AttributionMethod, Attributions, apply_explainer
from whycheck.fitting.balancing import TrainingSet
from whycheck.fitting.families import Family
from whycheck.fitting.training import BATCH_SIZE, HIDDEN, LEARNING_RATE, train_to_gate
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics.metric import ExtraMetric
from whycheck.metrics.ranking import METRICS, apparent_class, scorable, score_rows
from whycheck.models.model import Model
from whycheck.models.network import NetworkModel
from whycheck.runs.task import (
    MODEL_PART,
    Part,
    Row,
    Status,
    file_name,
    guarded,
    measured,
    rng_for,
    seed_for,
    setback,
    timed,
    unmeasured,
)
from whycheck.studies.bench.truths import Truths, compared_output, leaves_open
from whycheck.studies.planted.dataset import Dataset, one_sided_background
from whycheck.studies.planted.gate import Gate, Gated, Stage
from whycheck.tables.encoders import Encoder, unseen_levels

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


@dataclass(frozen=True, eq=False)
class Fold:
    """A trained fold. Without a case, `obstacle` says why it cannot be scored."""

    gated: Gated
    rows: Indices
    case: Case | None
    obstacle: str = ""
    status: Status = "skipped"
    truths: Truths | None = None


@dataclass(frozen=True, eq=False)
class FoldTask:
    dataset: Dataset
    family: Family
    encoder: Encoder
    players: list[Players]
    explainers: list[AttributionMethod]
    metrics: list[ExtraMetric]
    repeat: int
    fold: int
    folds: int
    ranking: Ranking
    max_rows: int
    seed: int
    measures_error: bool = False
    keeps_explanations: bool = True

    @property
    def name(self) -> str:
        setup = f"{self.family.label} {self.encoder.label}"
        suffix = "" if setup == "mlp signed" else f"-{file_name(setup)}"
        return f"{file_name(self.dataset.name)}{suffix}-r{self.repeat}-f{self.fold}"

    @property
    def parts(self) -> list[str]:
        return [MODEL_PART, *self._cells()]

    def _cells(self) -> dict[str, tuple[AttributionMethod, Players]]:
        return {
            file_name(explainer.label) + ("-columns" if players == "column" else ""): (
                explainer,
                players,
            )
            for players in self.players
            for explainer in self.explainers
        }

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        started = time.perf_counter()
        fold = self.train()
        if MODEL_PART in wanted:
            yield self._model_part(fold, time.perf_counter() - started)
        for name, (explainer, players) in self._cells().items():
            if name in wanted:
                score = partial(self._scored, name, explainer, players, fold)
                yield guarded(name, self._blank(explainer.label, players), self._scores(), score)

    def split(self) -> tuple[Indices, Indices]:
        """The training rows and the test rows."""
        labels = self.dataset.gold.labels
        seed = seed_for(self.seed, self.dataset.identity, self.repeat, "split")
        splitter = StratifiedKFold(self.folds, shuffle=True, random_state=seed)
        training, test = list(splitter.split(labels, labels))[self.fold]
        return training, test

    def train(self) -> Fold:
        gold, codes = self.dataset.gold, self.dataset.gold.table.codes
        training_rows, test_rows = self.split()
        rows = test_rows[scorable(gold.relevant[test_rows])]
        if len(rows) > (most := -(-self.max_rows // self.folds)):
            rows = np.sort(rng_for(*self._identity, "rows").choice(rows, most, replace=False))
        try:
            learner = BenchLearner(self.dataset, self.family, self.encoder, self._identity)
            gated = Gate(self.dataset, learner, self._identity).train(training_rows)
        except (Exception, SystemExit) as error:
            status, obstacle = setback(error)
            return Fold(Gated(), rows[:0], None, obstacle, status)
        if gated.model is None:
            return Fold(gated, rows[:0], None, gated.obstacle)
        if not len(rows):
            return Fold(gated, rows, None, "no test row of this fold can be got wrong")
        case = Case(
            Queries(gated.model),
            gold.table.attributes,
            rows=codes[rows],
            targets=gold.labels[rows],  # Past the gate, these are the predicted classes.
            training=codes[training_rows],
            seed=seed_for(*self._identity, "background"),
            summary="kmeans" if self.dataset.papers else "rows",
        )
        return Fold(gated, rows, case, truths=Truths(self.dataset, case))

    def _model_part(self, fold: Fold, seconds: float) -> Part:
        gated, note = fold.gated, fold.obstacle
        facts = {
            "passed_gate": gated.model is not None,
            **gated.facts,
            "rows_explained": len(fold.rows),
            "seconds": seconds,
        }
        arrays: dict[str, Floats] = {}
        if gated.model and (network := gated.model.network):
            arrays |= {f"weights_{n}": weights for n, weights in enumerate(network.weights)}
            arrays |= {f"biases_{n}": biases for n, biases in enumerate(network.biases)}
        if gated.reliance is not None:
            arrays["reliance"] = gated.reliance
        if fold.case and gated.learned_from is not None:
            unseen = unseen_levels(self.dataset.gold.table, gated.learned_from, fold.case.rows)
            note = unseen and f"explained rows hold levels that training never saw: {unseen}"
        blank = self._blank("", self.players[0])
        if fold.status == "failed":
            return Part(MODEL_PART, unmeasured(blank, facts, "failed", note))
        return Part(MODEL_PART, measured(blank, facts, note), arrays)

    def _scored(
        self, name: str, explainer: AttributionMethod, players: Players, fold: Fold
    ) -> Part:
        blank = self._blank(explainer.label, players)
        if fold.case is None or fold.truths is None:
            return Part(name, unmeasured(blank, self._scores(), fold.status, fold.obstacle))
        rng = rng_for(*self._identity, explainer.name)
        with timed(explainer):
            found, cost = apply_explainer(explainer, fold.case, players, rng, any_kind=True)
        facts, note = {}, found.note
        arrays: dict[str, NDArray[Any]] = {"rows": fold.rows.astype(np.int32)}
        if found.has_values:
            values, relevant = found.values, self.dataset.gold.relevant[fold.rows]
            scores = score_rows(values, relevant, self.ranking)
            scores |= {metric.label: metric(values, relevant) for metric in self.metrics}
            facts = {metric: float(np.nanmean(by_row)) for metric, by_row in scores.items()}
            # Judged here, since the stored attributions are rounded.
            arrays["correct"] = scores["exact_match"] == 1
            if self.measures_error:
                arrays["error_output"] = np.array(compared_output(explainer, found))
            note = self._check_sign(explainer, found, fold) or note
        if not note and players == "attribute":
            note = one_sided_background(self.dataset, found.background)
        further = fold.truths.scores(explainer, found, blank, with_error=self.measures_error)
        rows = [*measured(blank, facts, note), *further, *measured(blank, cost, note)]
        return Part(name, rows, arrays | (_explanations(found) if self.keeps_explanations else {}))

    def _scores(self) -> list[str]:
        return [*METRICS, *(metric.label for metric in self.metrics)]

    def _check_sign(
        self, explainer: AttributionMethod, explanation: Attributions, fold: Fold
    ) -> str:
        """Note values that seem to support one class, or refuse them if that may be a mistake."""
        gold = self.dataset.gold
        if explainer.traits.built_in or self.ranking != "signed" or len(gold.classes) != 2:
            return ""
        values, rows = explanation.values, fold.rows

        def supported_in(part: slice) -> int | None:
            return apparent_class(values[part], gold.relevant[rows[part]], gold.labels[rows[part]])

        if (supported := supported_in(slice(None))) is None:
            return ""
        finding = f"its attributions seem to support class {gold.classes[supported]} in every row"
        # Both halves must agree, or over many folds an explainer of noise would fail in some.
        is_clear = all(supported_in(slice(start, None, 2)) == supported for start in (0, 1))
        if is_clear and leaves_open(explainer, "target"):
            raise InputError(
                f"{finding}. Give the function a parameter `target`, which holds the class that "
                "each row's must support; or score magnitudes, with --ranking absolute."
            )
        return f"{finding}, but are scored as supporting each row's own class, which is `target`"

    def _blank(self, explainer: str, players: Players) -> Row:
        return Row(
            dataset=self.dataset.name,
            truth=self.dataset.truth,
            model=self.family.label,
            encoding=self.encoder.label,
            players=players,
            explainer=explainer,
            repeat=self.repeat,
            fold=self.fold,
        )

    @property
    def _identity(self) -> tuple[str | int, ...]:
        """What seeds the fold.

        Models and encodings share it, so that they are compared on the same rows and draws.
        """
        return self.seed, self.dataset.identity, self.repeat, self.fold


def _explanations(found: Attributions) -> dict[str, NDArray[Any]]:
    """What the explainer gave, in single precision, which halves the folder."""
    numbers = {"attributions": found.values if found.has_values else None, "pairs": found.pairs}
    with np.errstate(over="ignore"):
        arrays = {name: v.astype(np.float32) for name, v in numbers.items() if v is not None}
    return arrays if found.sets is None else {**arrays, "sets": found.sets}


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
        passes: Callable[[Model], bool],
        stage: Stage,
        facts: dict[str, float],
    ) -> Model | None:
        encoding, inputs = self._encoder.fit(self._gold.table, rows, labels, self._seed)
        if not self._is_network:
            facts["attempts"] += 1
            settings = _NOISE_FREE.get(self._family.name, {})
            fitted = self._family.fit(TrainingSet(encoding, inputs, labels), self._seed, **settings)
            return fitted if passes(fitted) else None
        training = train_to_gate(
            inputs,
            labels,
            lambda network: passes(NetworkModel.of(network, encoding)),
            self._rng,
            ATTEMPTS[stage],
            focused=stage == "added",
        )
        facts["attempts"] += training.attempts
        facts["epochs"] = training.epochs
        return NetworkModel.of(training.network, encoding) if training.network else None
