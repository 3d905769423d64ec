"""The task for one fold: train one model, then explain its test rows in every way."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Floats, Indices
from whycheck._errors import NotSupported
from whycheck.explainers.applying import apply_explainer
from whycheck.explainers.case import Case, Explainer, Explanation, Method
from whycheck.explainers.columns import Players
from whycheck.metrics.extra import ExtraMetric
from whycheck.metrics.ranking import METRICS, Ranking, scorable, score_rows
from whycheck.metrics.signs import apparent_class
from whycheck.models.families import Family
from whycheck.models.network import Network
from whycheck.plugins.calls import describe_failure
from whycheck.runs.cells import guarded, timed
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.runs.tasks import Part, Row, file_name, measured, unmeasured
from whycheck.studies.bench.dataset import Dataset, one_sided_background
from whycheck.studies.bench.gate import Gate, Gated
from whycheck.studies.bench.learners import BenchLearner
from whycheck.tables.encoders import Encoder, unseen_levels

MODEL_PART = "model"


@dataclass(frozen=True, eq=False)
class Fold:
    """A trained fold. Without a case, `obstacle` says why it cannot be scored."""

    gated: Gated
    rows: Indices
    case: Case | None
    obstacle: str = ""
    status: Literal["skipped", "failed"] = "skipped"


@dataclass(frozen=True, eq=False)
class FoldTask:
    dataset: Dataset
    family: Family
    encoder: Encoder
    players: list[Players]
    explainers: list[Explainer]
    metrics: list[ExtraMetric]
    repeat: int
    fold: int
    folds: int
    ranking: Ranking
    max_rows: int
    seed: int

    @property
    def name(self) -> str:
        setup = f"{self.family.label} {self.encoder.label}"
        suffix = "" if setup == "mlp signed" else f"-{file_name(setup)}"
        return f"{file_name(self.dataset.name)}{suffix}-r{self.repeat}-f{self.fold}"

    @property
    def parts(self) -> list[str]:
        return [MODEL_PART, *self._cells()]

    def _cells(self) -> dict[str, tuple[Explainer, Players]]:
        return {
            file_name(explainer.label) + "-columns" * (players == "column"): (explainer, players)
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
        except NotSupported as reason:
            return Fold(Gated(), rows[:0], None, str(reason))
        except (Exception, SystemExit) as error:
            return Fold(Gated(), rows[:0], None, describe_failure(error), "failed")
        if gated.queries is None:
            return Fold(gated, rows[:0], None, gated.obstacle)
        if not len(rows):
            return Fold(gated, rows, None, "no test row of this fold can be got wrong")
        case = Case(
            gated.queries,
            gold.table.attributes,
            rows=codes[rows],
            targets=gold.labels[rows],  # Past the gate, these are the predicted classes.
            training=codes[training_rows],
            seed=seed_for(*self._identity, "background"),
            summary="kmeans" if self.dataset.papers else "rows",
        )
        return Fold(gated, rows, case)

    def _model_part(self, fold: Fold, seconds: float) -> Part:
        gated, note = fold.gated, fold.obstacle
        facts = {
            "passed_gate": gated.queries is not None,
            **gated.facts,
            "rows_explained": len(fold.rows),
            "seconds": seconds,
        }
        arrays: dict[str, Floats] = {}
        if gated.queries and isinstance(network := gated.queries.model, Network):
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

    def _scored(self, name: str, explainer: Explainer, players: Players, fold: Fold) -> Part:
        blank = self._blank(explainer.label, players)
        if fold.case is None:
            return Part(name, unmeasured(blank, self._scores(), fold.status, fold.obstacle))
        rng = rng_for(*self._identity, explainer.name)
        with timed(explainer):
            explanation, cost = apply_explainer(explainer, fold.case, players, rng)
        values, relevant = explanation.values, self.dataset.gold.relevant[fold.rows]
        scores = score_rows(values, relevant, self.ranking)
        scores |= {metric.label: metric(values, relevant) for metric in self.metrics}
        facts = {metric: float(np.nanmean(by_row)) for metric, by_row in scores.items()} | cost
        # Single precision halves the folder. `correct` keeps what rounding could change.
        with np.errstate(over="ignore"):
            attributions = values.astype(np.float32)
        arrays = {
            "rows": fold.rows.astype(np.int32),
            "attributions": attributions,
            "correct": scores["exact_match"] == 1,
        }
        note = explanation.note or self._sign_note(explainer, explanation, fold)
        if not note and players == "attribute":
            note = one_sided_background(self.dataset, explanation.background)
        return Part(name, measured(blank, facts, note), arrays)

    def _scores(self) -> list[str]:
        return [*METRICS, *(metric.label for metric in self.metrics)]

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
        """Models and encodings share it, so that they are compared on the same rows and draws."""
        return self.seed, self.dataset.identity, self.repeat, self.fold
