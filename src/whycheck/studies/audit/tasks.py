"""The tasks of an audit. Each works out a truth, and scores every explainer against it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, get_args

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck._errors import NotSupported
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.shapley import Shapley, exact_output
from whycheck.explaining.coded_model import ModelAndRows, cautions
from whycheck.games.black_box import as_black_box
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics import behaviour
from whycheck.metrics.metric import ExtraMetric
from whycheck.metrics.ranking import METRICS, scorable, score_rows
from whycheck.models.model import Model, Output
from whycheck.parsing.build import refitted_model
from whycheck.parsing.structure import parse_model
from whycheck.plugins.calls import describe_failure
from whycheck.runs.task import (
    MODEL_PART,
    Part,
    Row,
    file_name,
    guarded,
    measured,
    rng_for,
    seed_for,
    unmeasured,
)
from whycheck.studies.audit.evidence import Evidence, Scorecard
from whycheck.studies.audit.explaining import explain_in_batches, turn_to_targets
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.planted import Dataset, Gate, Gated, Lesson

TRUTH_PART = "truth"
ROWS_PER_TASK = 50
_ROWS_FOR_STABILITY = 10
_WHOLE_BACKGROUND = tuple(Shapley(output=output).label for output in get_args(Output))


@dataclass(frozen=True, eq=False)
class _AuditTask:
    given: ModelAndRows
    explainers: list[AttributionMethod]
    players: Players
    seed: int
    blank: Row
    first_part: ClassVar[str]

    @property
    def parts(self) -> list[str]:
        return [self.first_part, *(file_name(explainer.label) for explainer in self.explainers)]

    def _score_explainers(
        self,
        wanted: Collection[str],
        metrics: Collection[str],
        score: Callable[[AttributionMethod, Row], Part],
    ) -> Iterator[Part]:
        """Yield the part of each explainer that is wanted. One that fails stops no other."""
        for explainer in self.explainers:
            name, cell = file_name(explainer.label), replace(self.blank, explainer=explainer.label)
            if name in wanted:
                yield guarded(name, cell, metrics, partial(score, explainer, cell))


@dataclass(frozen=True, eq=False)
class RowsTask(_AuditTask):
    """The task for some rows of the table, whose truth is what the model itself does."""

    positions: Indices
    batches: Indices
    """Each row's batch. No two batches of a run share a random draw that a verdict rests on."""
    metrics: list[ExtraMetric]
    racing: list[str]
    """The explainers that may only ask the model."""
    first_part = TRUTH_PART

    @property
    def name(self) -> str:
        return f"rows-{self.blank.fold}"

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        rows = self.given.training[self.positions]
        outputs, predicted = self.given.predict(rows)
        seeds = np.array([seed_for(self.seed, "batch", batch) for batch in self.batches.tolist()])
        case = self.given.case(rows, predicted, seed_for(self.seed, self.name))
        evidence = Evidence(case, seeds, judges_race=bool(self.racing))
        if TRUTH_PART in wanted:
            yield guarded(TRUTH_PART, self.blank, ["rows_explained"], lambda: self._truth(evidence))
        yield from self._score_explainers(wanted, MEASURES, partial(self._score, evidence, outputs))

    def _truth(self, evidence: Evidence) -> Part:
        flips, case = evidence.flips, evidence.case
        shapley, is_exact, _ = evidence.shapley("probability")
        facts = {
            "rows_explained": len(self.positions),
            "relevant_attributes": (flips.scores > 0).sum(axis=1).mean(),
        }
        arrays: dict[str, Any] = {
            "rows": self.positions,
            "targets": case.targets,
            "flips": flips.scores,
            "are_flips_exact": flips.is_exact,
            "shapley": shapley,
        }
        if not is_exact.all() and self.blank.fold == 0 and (other := exact_output(Shapley(), case)):
            # The verdict offers these, so their time is measured, once.
            evidence.shapley(other)
        if case.model.outputs.has_classes:
            arrays["fewest_held"], arrays["is_fewest_proven"] = evidence.fewest_held
        arrays["answers"] = np.array(list(evidence.seconds))
        arrays["answer_seconds"] = np.array(list(evidence.seconds.values()))
        return Part(TRUTH_PART, measured(self.blank, facts, flips.caveat), arrays)

    def _score(
        self, evidence: Evidence, outputs: Floats, explainer: AttributionMethod, blank: Row
    ) -> Part:
        # With nothing remembered, so that no explainer's time is paid by another.
        alone = replace(evidence.case, queries=Queries(self.given.model), _shared={})
        is_racing = explainer.label in self.racing
        alone = as_black_box(alone) if is_racing else alone
        answer, cost = explain_in_batches(explainer, alone, self.players, evidence.seeds)
        if is_racing:
            # Only whycheck's own explainers can spare the model a repeat.
            cost["model_calls"] = cost["queries"]
        stability = dict(self._score_stability(explainer, evidence, alone, answer.values))
        answer, measure = turn_to_targets(explainer, answer, alone, self.players)
        note = "; ".join(cautions(explainer, answer, evidence.case, outputs, cost, self.players))
        is_shapley = answer.exact and explainer.name in (Shapley.name, ExactShapley.name)
        is_shapley |= self.players == "attribute" and explainer.label in _WHOLE_BACKGROUND
        card = Scorecard(explainer, answer.values, stability)
        evidence.score_contributions(card, measure, defines=is_shapley and not is_racing)
        if alone.model.outputs.has_classes:
            evidence.score_decisions(card)
        evidence.score_behaviour(card)
        scores = dict.fromkeys(MEASURES, np.full(len(card.values), np.nan)) | card.scores
        scores |= {extra.label: extra(card.values, evidence.flips.scores) for extra in self.metrics}
        rows = []
        for name, by_row in scores.items():
            if np.isfinite(by_row).any():
                rows += measured(blank, {name: float(np.nanmean(by_row))}, note)
            else:
                reason = card.reasons.get(name, "it is not defined for these rows")
                rows += unmeasured(blank, [name], "skipped", reason)
        arrays = card.arrays | {
            "rows": self.positions,
            "batches": self.batches,
            "attributions": card.values,
            # By position, since a user's metric may have any name.
            "scores": np.array(list(scores.values())),
        }
        return Part(file_name(explainer.label), rows + measured(blank, cost, note), arrays)

    def _score_stability(
        self, explainer: AttributionMethod, evidence: Evidence, case: Case, values: Floats
    ) -> Iterator[tuple[str, Floats]]:
        """Explain only the first rows again, under another seed and at a neighbour of each."""
        first = np.arange(min(_ROWS_FOR_STABILITY, len(values)))
        near, neighbours = evidence.neighbours(len(first))
        moved = case.of_rows(neighbours, case.targets[near])
        for name, positions, other, seeds in (
            ("seed_stability", first, case.among(first), None),
            ("neighbour_stability", near, moved, evidence.seeds[near]),
        ):
            scores = np.full(len(values), np.nan)
            if len(positions):
                again, _ = explain_in_batches(explainer, other, self.players, seeds)
                scores[positions] = behaviour.rank_correlation(values[positions], again.values)
            yield name, scores


@dataclass(frozen=True, eq=False)
class PlantedTask(_AuditTask):
    """The task for one planted rule, which a clone of the user's estimator learns."""

    dataset: Dataset
    max_rows: int
    first_part = MODEL_PART

    @property
    def name(self) -> str:
        return self.dataset.name

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        gold = self.dataset.gold
        order = rng_for(self.seed, self.name, "rows").permutation(len(gold.labels))
        count = min(self.max_rows, ROWS_PER_TASK, len(order) // 5)
        positions = np.sort(order[scorable(gold.relevant[order])][:count])
        gated, given = self._teach_clone(np.setdiff1d(order, positions))
        if MODEL_PART in wanted:
            facts = {"passed_gate": gated.model is not None, **gated.facts}
            arrays = {
                # The rule itself would give away levels of rows that are not audited.
                "tested": np.array(self.dataset.rule.columns if self.dataset.rule else ()),
                "rows": positions,
                "relevant": gold.relevant[positions],
            }
            yield Part(MODEL_PART, measured(self.blank, facts, gated.obstacle), arrays)
        case = given.case(gold.table.codes[positions], gold.labels[positions], self.seed)
        score = partial(self._score, case, gated, positions)
        yield from self._score_explainers(wanted, METRICS, score)

    def _teach_clone(self, training: Indices) -> tuple[Gated, ModelAndRows]:
        """Fit clones until one passes the gate. Return also the user's rows, with that clone."""
        given, identity = self.given, (self.seed, self.name)

        def learn(lesson: Lesson) -> Model | None:
            nonlocal given
            lesson.facts["attempts"] += 1
            try:
                user = refitted_model(given.user, lesson.rows, lesson.labels, seed_for(*identity))
                # A clone is explained as the model is. Columns that are too many to hold may just
                # fit for a sample of the rows, at a cost that follows their levels.
                has_columns = given.model.encoding is not None
                model = parse_model(user).over(user, lesson.rows[:0], with_columns=has_columns)
                if not lesson.passes(model):
                    return None
            except Exception as error:
                reason = f"a clone cannot be fitted to 0/1 labels ({describe_failure(error)})"
                raise NotSupported(reason) from error
            given = replace(given, user=user, model=model)
            return model

        try:
            gated = Gate(self.dataset, "clone", identity).train(learn, training, [2**12])
        except NotSupported as reason:
            gated = Gated(obstacle=str(reason))
        return gated, given

    def _score(
        self, case: Case, gated: Gated, positions: Indices, explainer: AttributionMethod, blank: Row
    ) -> Part:
        if gated.model is None or not len(positions):
            raise NotSupported(gated.obstacle or "the table has too few rows")
        answer, cost = explain_in_batches(explainer, case, self.players)
        if not (cost["queries"] or explainer.traits.built_in or explainer.traits.package):
            raise NotSupported(
                "in the planted rules it never called the clone that it was given, so it seems to "
                "explain a model of its own"
            )
        answer, _ = turn_to_targets(explainer, answer, case, self.players)
        scores = score_rows(answer.values, self.dataset.gold.relevant[positions], "signed")
        rows = measured(blank, {name: scores[name].mean() for name in scores}, answer.note)
        arrays = {"rows": positions, "scores": np.array(list(scores.values()))}
        return Part(file_name(explainer.label), rows, arrays)
