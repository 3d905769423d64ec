"""The task for some rows: the model's own truth, and every explainer against it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod, Attributions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.shapley import Shapley
from whycheck.explaining.coded_model import ModelAndRows, cautions
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics import behaviour
from whycheck.metrics.metric import ExtraMetric
from whycheck.runs.task import Part, Row, file_name, guarded, measured, seed_for, unmeasured
from whycheck.studies.audit.evidence import Evidence
from whycheck.studies.audit.explaining import in_batches, measure, score_explainers, toward_targets
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.units import Measure

TRUTH_PART = "truth"
ROWS_PER_TASK = 50
_ROWS_FOR_STABILITY = 10
_DEFINES = "it defines this measure"
_WHOLE_BACKGROUND = (Shapley().label, Shapley(output="logit").label)


@dataclass(frozen=True, eq=False)
class RowsTask:
    given: ModelAndRows
    positions: Indices
    batches: Indices
    """Each row's batch. No two batches of a run share a random draw that a verdict rests on."""
    explainers: list[AttributionMethod]
    metrics: list[ExtraMetric]
    players: Players
    seed: int
    blank: Row

    @property
    def name(self) -> str:
        return f"rows-{self.blank.fold}"

    @property
    def parts(self) -> list[str]:
        return [TRUTH_PART, *(file_name(explainer.label) for explainer in self.explainers)]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        rows = self.given.training[self.positions]
        outputs, predicted = self.given.predict(rows)
        seeds = np.array([seed_for(self.seed, "batch", each) for each in self.batches.tolist()])
        evidence = Evidence(self.given.case(rows, predicted, seed_for(self.seed, self.name)), seeds)
        if TRUTH_PART in wanted:
            yield guarded(TRUTH_PART, self.blank, ["rows_explained"], lambda: self._truth(evidence))
        score = partial(self._scored, evidence, outputs)
        yield from score_explainers(self.explainers, wanted, self.blank, MEASURES, score)

    def _truth(self, evidence: Evidence) -> Part:
        flips, case = evidence.flips, evidence.case
        facts = {
            "rows_explained": len(self.positions),
            "relevant_attributes": (flips.scores > 0).sum(axis=1).mean(),
        }
        arrays: dict[str, Any] = {
            "rows": self.positions,
            "targets": case.targets,
            "flips": flips.scores,
            "are_flips_exact": flips.is_exact,
            "shapley": evidence.shapley("probability").values,
        }
        is_offered = (
            case.model.as_sum("logit") and not evidence.shapley("probability").is_exact.all()
        )
        if is_offered and self.blank.fold == 0:
            # The verdict offers these, so their time is measured, once.
            evidence.shapley("logit")
        if case.model.outputs.has_classes:
            arrays["fewest_held"], arrays["is_fewest_proven"] = evidence.fewest_held
        arrays["answers"] = np.array(list(evidence.seconds))
        arrays["answer_seconds"] = np.array(list(evidence.seconds.values()))
        return Part(TRUTH_PART, measured(self.blank, facts, flips.caveat), arrays)

    def _scored(
        self, evidence: Evidence, outputs: Floats, explainer: AttributionMethod, blank: Row
    ) -> Part:
        case = evidence.case
        # With nothing remembered, so that no explainer's time is paid by another.
        alone = replace(case, queries=Queries(self.given.model), _shared={})
        found, cost = in_batches(explainer, alone, evidence.seeds, self.players)
        stability = self._stability(explainer, evidence, alone, found.values)
        unit = measure(explainer, found, alone, self.players)
        found = toward_targets(found, unit, case)
        note = "; ".join(cautions(explainer, found, case, outputs, cost, self.players))
        cell = _Cell(evidence, found.values)
        cell.add_contributions(explainer, unit, self._defines_contributions(explainer, found))
        cell.add_decisions(explainer)
        cell.add_behaviour()
        cell.scores |= stability
        cell.scores |= {
            each.label: each(found.values, evidence.flips.scores) for each in self.metrics
        }
        names = [*MEASURES, *(each.label for each in self.metrics)]
        rows = [row for name in names for row in cell.rows(name, blank, note)]
        arrays = cell.arrays | {
            "rows": self.positions,
            "batches": self.batches,
            "attributions": found.values,
            # By position, since a user's metric may have any name.
            "scores": np.array([cell.of(name) for name in names]),
        }
        return Part(file_name(explainer.label), rows + measured(blank, cost, note), arrays)

    def _defines_contributions(self, explainer: AttributionMethod, found: Attributions) -> bool:
        is_exact = found.exact and explainer.name in (Shapley.name, ExactShapley.name)
        return is_exact or (self.players == "attribute" and explainer.label in _WHOLE_BACKGROUND)

    def _stability(
        self, explainer: AttributionMethod, evidence: Evidence, case: Case, values: Floats
    ) -> dict[str, Floats]:
        """Stability under another seed and at a neighbour.

        It is measured on the first rows only, since each costs two more explanations.
        """

        def against(positions: Indices, other: Case, seeds: Indices) -> Floats:
            scores = np.full(len(values), np.nan)
            if len(positions):
                again = in_batches(explainer, other, seeds, self.players).found.values
                scores[positions] = behaviour.rank_correlation(values[positions], again)
            return scores

        first = np.arange(min(_ROWS_FOR_STABILITY, len(values)))
        near, neighbours = evidence.neighbours(len(first))
        return {
            "seed_stability": against(first, case.among(first), np.full(len(first), case.seed)),
            "neighbour_stability": against(
                near, case.of_rows(neighbours, case.targets[near]), evidence.seeds[near]
            ),
        }


class _Cell:
    """One explainer's scores for each row, and why it lacks any."""

    def __init__(self, evidence: Evidence, values: Floats) -> None:
        self._evidence, self._values = evidence, values
        self._reasons: dict[str, str] = {}
        self.scores: dict[str, Floats] = {}
        self.arrays: dict[str, Any] = {}

    def add_contributions(
        self, explainer: AttributionMethod, unit: Measure | None, defines: bool
    ) -> None:
        output = unit.output if unit else "probability"
        exact, is_exact = self._evidence.shapley(output)
        self.arrays |= {"output": np.array(output), "is_contributed_exact": is_exact}
        if output != "probability":
            self.arrays["shapley"] = exact
        if unit and unit.toward is not None:
            self.arrays["toward"] = np.array(unit.toward)
        if defines:
            self._reasons |= dict.fromkeys(["contributed", "same_top"], _DEFINES)
        else:
            self.scores["contributed"] = behaviour.cosine(self._values, exact)
            self.scores["same_top"] = behaviour.same_top(self._values, exact)
        if defines and is_exact.all():
            self._reasons["shapley_error"] = _DEFINES
        elif output == "probability" and (unit or not explainer.traits.built_in):
            self.scores["shapley_error"] = np.abs(self._values - exact).mean(axis=1)
        else:
            self._reasons["shapley_error"] = "its values are on another scale"

    def add_decisions(self, explainer: AttributionMethod) -> None:
        evidence, values, flips = self._evidence, self._values, self._evidence.flips
        if not evidence.case.model.outputs.has_classes:
            return
        self.scores["suffices"] = evidence.extra_held(values)
        if explainer.traits.finds_flips:
            self._reasons["changes"] = _DEFINES
        else:
            self.scores["changes"], self.arrays["is_changes_exact"] = evidence.extra_freed(values)
            self._reasons["changes"] = "no change of class was found for these rows"
        self.scores["flip_concordance"] = behaviour.flip_concordance(values, flips.scores)
        self._reasons["flip_concordance"] = (
            "no row has attributes whose flip scores are known to differ"
        )
        irrelevant = behaviour.top_irrelevant(values, flips.scores)
        self.scores["top_irrelevant"] = np.where(flips.is_exact, irrelevant, np.nan)
        if flips.caveat:
            self._reasons["top_irrelevant"] = (
                "an attribute that the search did not find may still be relevant"
            )

    def add_behaviour(self) -> None:
        scores, curves = self._evidence.behaviour(self._values)
        self.scores |= scores
        self.arrays |= curves

    def of(self, metric: str) -> Floats:
        return self.scores.get(metric, np.full(len(self._values), np.nan))

    def rows(self, metric: str, blank: Row, note: str) -> list[Row]:
        if np.isfinite(self.of(metric)).any():
            return measured(blank, {metric: float(np.nanmean(self.of(metric)))}, note)
        reason = self._reasons.get(metric, "it is not defined for these rows")
        return unmeasured(blank, [metric], "skipped", reason)
