"""The task for one fold: train one network, then explain its test rows in every way."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Floats, Indices
from whycheck._errors import NotSupported, shortened
from whycheck.explainers.case import Case, Explainer, Explanation, Method
from whycheck.explainers.queries import Queries
from whycheck.metrics.ranking import METRICS, Ranking, scorable, score_rows
from whycheck.metrics.signs import apparent_class
from whycheck.models.training import Training, train_to_gate
from whycheck.plugins.calls import describe_failure
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.runs.tasks import Part, Row, file_name
from whycheck.studies.bench.datasets import Dataset
from whycheck.tables.encoding import signed_encoding

MODEL_PART = "model"


@dataclass(frozen=True, eq=False)
class Fold:
    """A trained fold. Without a case, `obstacle` says why it cannot be scored."""

    training: Training
    rows: Indices
    case: Case | None
    obstacle: str = ""


@dataclass(frozen=True, eq=False)
class FoldTask:
    dataset: Dataset
    explainers: list[Explainer]
    repeat: int
    fold: int
    folds: int
    ranking: Ranking
    max_rows: int
    seed: int

    @property
    def name(self) -> str:
        return f"{file_name(self.dataset.name)}-r{self.repeat}-f{self.fold}"

    @property
    def parts(self) -> list[str]:
        return [MODEL_PART, *(file_name(explainer.label) for explainer in self.explainers)]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        started = time.perf_counter()
        fold = self.train()
        if MODEL_PART in wanted:
            yield self._model_part(fold, time.perf_counter() - started)
        for explainer in self.explainers:
            if file_name(explainer.label) in wanted:
                yield self._explainer_part(explainer, fold)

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
            rows = np.sort(rng_for(*self._identity("rows")).choice(rows, most, replace=False))
        encoding = signed_encoding(gold.table, codes[training_rows])
        rng = rng_for(*self._identity("network"))
        training = train_to_gate(encoding.transform(codes), gold.labels, training_rows, rng)
        if training.network is None:
            obstacle = (
                f"no network reached 100% on training and test rows in {training.attempts} attempts"
            )
            return Fold(training, rows[:0], None, obstacle)
        if not len(rows):
            return Fold(training, rows, None, "no test row of this fold can be got wrong")
        case = Case(
            Queries(training.network, encoding, len(gold.classes)),
            gold.table.attributes,
            rows=codes[rows],
            targets=gold.labels[rows],  # Past the gate, these are the predicted classes.
            training=codes[training_rows],
            seed=seed_for(*self._identity("background")),
        )
        return Fold(training, rows, case)

    def _model_part(self, fold: Fold, seconds: float) -> Part:
        network = fold.training.network
        facts = {
            "passed_gate": network is not None,
            "attempts": fold.training.attempts,
            "epochs": fold.training.epochs,
            "fewest_errors": fold.training.fewest_errors,
            "rows_explained": len(fold.rows),
            "seconds": seconds,
        }
        arrays: dict[str, Floats] = {}
        if network is not None:
            arrays |= {f"weights_{n}": weights for n, weights in enumerate(network.weights)}
            arrays |= {f"biases_{n}": biases for n, biases in enumerate(network.biases)}
        return Part(MODEL_PART, self._rows(facts, note=fold.obstacle), arrays)

    def _explainer_part(self, explainer: Explainer, fold: Fold) -> Part:
        if fold.case is None:
            return self._unscored(explainer, "skipped", fold.obstacle)
        rng = rng_for(*self._identity(explainer.name))
        fold.case.queries.traffic.clear()
        started = time.perf_counter()
        try:
            explanation = explainer.explain(fold.case, rng)
            seconds = time.perf_counter() - started
            relevant = self.dataset.gold.relevant[fold.rows]
            scores = score_rows(explanation.values, relevant, self.ranking)
        except NotSupported as reason:
            return self._unscored(explainer, "skipped", str(reason))
        except (Exception, SystemExit) as error:
            return self._unscored(explainer, "failed", describe_failure(error))
        facts = {metric: float(values.mean()) for metric, values in scores.items()}
        facts |= {"queries": fold.case.queries.traffic.count, "seconds": seconds}
        # Single precision halves the folder. `correct` keeps what rounding could change.
        with np.errstate(over="ignore"):
            attributions = explanation.values.astype(np.float32)
        arrays = {
            "rows": fold.rows.astype(np.int32),
            "attributions": attributions,
            "correct": scores["exact_match"] == 1,
        }
        rows = self._rows(
            facts,
            explainer.label,
            explanation.note or self._sign_note(explainer, explanation, fold),
        )
        return Part(file_name(explainer.label), rows, arrays)

    def _sign_note(self, explainer: Explainer, explanation: Explanation, fold: Fold) -> str:
        gold = self.dataset.gold
        if isinstance(explainer, Method) or self.ranking != "signed" or len(gold.classes) != 2:
            return ""
        values, rows = explanation.values, fold.rows
        supported = apparent_class(values, gold.relevant[rows], gold.labels[rows])
        if supported is None:
            return ""
        return (
            f"its attributions seem to support class {gold.classes[supported]} in every row, "
            "but are scored as supporting each row's own class, which is passed as `target`"
        )

    def _unscored(
        self, explainer: Explainer, status: Literal["skipped", "failed"], reason: str
    ) -> Part:
        rows = self._rows(dict.fromkeys(METRICS, 0.0), explainer.label, shortened(reason, 500))
        unscored = [replace(row, value=None, status=status) for row in rows]
        return Part(file_name(explainer.label), unscored)

    def _rows(self, facts: dict[str, float], explainer: str = "", note: str = "") -> list[Row]:
        return [
            Row(
                dataset=self.dataset.name,
                truth=self.dataset.truth,
                model="mlp",
                encoding="signed",
                players="attribute",
                explainer=explainer,
                repeat=self.repeat,
                fold=self.fold,
                metric=metric,
                value=float(value),
                note=note,
            )
            for metric, value in facts.items()
        ]

    def _identity(self, purpose: str) -> tuple[str | int, ...]:
        return self.seed, self.dataset.identity, self.repeat, self.fold, purpose
