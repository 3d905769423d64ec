"""The task for one planted rule: a clone of the user's estimator learns it, and is explained."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from whycheck._arrays import Codes, Indices
from whycheck._errors import NotSupported
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.games.case import Case
from whycheck.metrics.ranking import METRICS, scorable, score_rows
from whycheck.models.model import Model
from whycheck.parsing.build import refitted_model
from whycheck.parsing.structure import parse_model
from whycheck.plugins.calls import describe_failure
from whycheck.runs.task import MODEL_PART, Part, Row, file_name, measured, rng_for, seed_for
from whycheck.studies.audit.explaining import in_batches, measure, score_explainers, toward_targets
from whycheck.studies.planted.dataset import Dataset
from whycheck.studies.planted.gate import Gate, Gated, Stage


def refit_obstacle(model: Any) -> str:
    if not hasattr(model, "fit"):
        return "only a scikit-learn-style estimator can be fitted again, and this has no `fit`"
    try:
        clone(model)
    except Exception as error:
        return f"the model cannot be cloned ({describe_failure(error)})"
    return ""


@dataclass(eq=False)
class _Refitting:
    given: ModelAndRows
    seed: int
    noun = "clone"
    amounts = (2**12,)

    def fit(
        self,
        rows: Codes,
        labels: Indices,
        passes: Callable[[Model], bool],
        stage: Stage,
        facts: dict[str, float],
    ) -> Model | None:
        facts["attempts"] += 1
        try:
            user = refitted_model(self.given.user, rows, labels, self.seed)
            # A clone is explained as the model is. Columns that are too many to hold may just fit
            # for a sample of the rows, at a cost that follows their levels.
            has_columns = self.given.model.encoding is not None
            if not passes(
                model := parse_model(user).over(user, rows[:0], with_columns=has_columns)
            ):
                return None
        except Exception as error:
            raise NotSupported(
                f"a clone cannot be fitted to 0/1 labels ({describe_failure(error)})"
            ) from error
        self.given = replace(self.given, user=user, model=model)
        return model


@dataclass(frozen=True, eq=False)
class PlantedTask:
    given: ModelAndRows
    dataset: Dataset
    explainers: list[AttributionMethod]
    players: Players
    max_rows: int
    seed: int
    blank: Row

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def parts(self) -> list[str]:
        return [MODEL_PART, *(file_name(explainer.label) for explainer in self.explainers)]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        gold, identity = self.dataset.gold, (self.seed, self.name)
        order = rng_for(*identity, "rows").permutation(len(gold.labels))
        positions = np.sort(
            order[scorable(gold.relevant[order])][: min(self.max_rows, len(order) // 5)]
        )
        learner = _Refitting(self.given, seed_for(*identity))
        try:
            gated = Gate(self.dataset, learner, identity).train(np.setdiff1d(order, positions))
        except NotSupported as reason:
            gated = Gated(obstacle=str(reason))
        if MODEL_PART in wanted:
            facts = {"passed_gate": gated.model is not None, **gated.facts}
            arrays = {
                # The rule itself would give away levels of rows that are not audited.
                "tested": np.array(self.dataset.rule.columns if self.dataset.rule else ()),
                "rows": positions,
                "relevant": gold.relevant[positions],
            }
            yield Part(MODEL_PART, measured(self.blank, facts, gated.obstacle), arrays)
        case = learner.given.case(gold.table.codes[positions], gold.labels[positions], self.seed)
        score = partial(self._scored, case, gated, positions)
        yield from score_explainers(self.explainers, wanted, self.blank, METRICS, score)

    def _scored(
        self, case: Case, gated: Gated, positions: Indices, explainer: AttributionMethod, blank: Row
    ) -> Part:
        if gated.model is None or not len(positions):
            raise NotSupported(gated.obstacle or "the table has too few rows")
        found, cost = in_batches(explainer, case, np.full(len(positions), case.seed), self.players)
        if not (cost["queries"] or explainer.traits.built_in or explainer.traits.package):
            raise NotSupported(
                "in the planted rules it never called the clone that it was given, so it seems to "
                "explain a model of its own"
            )
        found = toward_targets(found, measure(explainer, found, case, self.players), case)
        scores = score_rows(found.values, self.dataset.gold.relevant[positions], "signed")
        rows = measured(blank, {name: each.mean() for name, each in scores.items()}, found.note)
        arrays = {"rows": positions, "scores": np.array(list(scores.values()))}
        return Part(file_name(explainer.label), rows, arrays)
