"""The task for one batch of rows: the model's own truth, and every explainer against it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck.explainers.applying import apply_explainer, output_of
from whycheck.explainers.case import Case, Explainer, Method
from whycheck.explainers.columns import Players
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.shapley import Shapley
from whycheck.explainers.subject import Subject
from whycheck.metrics.behaviour import rank_correlation
from whycheck.metrics.extra import ExtraMetric
from whycheck.metrics.flips import flip_concordance, top_irrelevant
from whycheck.metrics.ranking import require_finite
from whycheck.runs.cells import guarded, timed
from whycheck.runs.seeds import rng_for
from whycheck.runs.tasks import Part, Row, file_name, measured, unmeasured
from whycheck.studies.audit.evidence import Evidence
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.explain import cautions, seeded_case

TRUTH_PART = "truth"
ROWS_PER_TASK = 50
_ROWS_FOR_STABILITY = 10


@dataclass(frozen=True, eq=False)
class RowsTask:
    subject: Subject
    positions: Indices
    explainers: list[Explainer]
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
        rows = self.subject.training[self.positions]
        outputs, predicted = self.subject.predict(rows)
        evidence = Evidence(seeded_case(self.subject, rows, predicted, self.seed), self.seed)
        if TRUTH_PART in wanted:
            yield guarded(TRUTH_PART, self.blank, ["rows_explained"], lambda: self._truth(evidence))
        for each in self.explainers:
            if file_name(each.label) in wanted:
                blank = replace(self.blank, explainer=each.label)
                yield guarded(
                    file_name(each.label),
                    blank,
                    MEASURES,
                    partial(self._scored, each, evidence, outputs, blank),
                )

    def _truth(self, evidence: Evidence) -> Part:
        flips = evidence.flips
        facts = {
            "rows_explained": len(self.positions),
            "relevant_attributes": (flips.scores > 0).sum(axis=1).mean(),
        }
        arrays: dict[str, Any] = {
            "rows": self.positions,
            "targets": evidence.case.targets,
            "flips": flips.scores,
        }
        return Part(TRUTH_PART, measured(self.blank, facts, flips.caveat), arrays)

    def _scored(
        self, explainer: Explainer, evidence: Evidence, outputs: Floats, blank: Row
    ) -> Part:
        case, flips = evidence.case, evidence.flips
        # With nothing remembered, so that no explainer's time is paid by another.
        alone = replace(case, queries=self.subject.queries(), _shared={})
        with timed(explainer):
            found, cost = apply_explainer(
                explainer, alone, self.players, rng_for(self.seed, explainer.name)
            )
        values = require_finite(found.values)
        note = "; ".join(cautions(explainer, found, case, outputs, cost, self.players))
        scores, curves = evidence.behaviour(values)
        scores["flip_concordance"] = flip_concordance(values, flips.scores)
        reasons = {
            "flip_concordance": "no row has attributes whose flip scores are known to differ"
        }
        if flips.caveat:
            reasons["top_irrelevant"] = (
                "an attribute that the search did not find may still be relevant"
            )
        else:
            scores["top_irrelevant"] = top_irrelevant(values, flips.scores)
        output = output_of(explainer, found)
        if found.exact and explainer.label in (Shapley.name, ExactShapley.name):
            reasons["shapley_error"] = "it defines this measure"
        elif output == "probability" or (output is None and not isinstance(explainer, Method)):
            scores["shapley_error"] = np.abs(values - evidence.shapley).mean(axis=1)
        else:
            reasons["shapley_error"] = "its values are on another scale"
        scores |= self._stability(explainer, evidence, alone, values)
        scores |= {metric.label: metric(values, flips.scores) for metric in self.metrics}
        rows = []
        for metric in (*MEASURES, *(each.label for each in self.metrics)):
            if np.isfinite(scores.get(metric, np.nan)).any():
                rows += measured(blank, {metric: float(np.nanmean(scores[metric]))}, note)
            else:
                reason = reasons.get(metric, "it is not defined for these rows")
                rows += unmeasured(blank, [metric], "skipped", reason)
        arrays = {"rows": self.positions, "attributions": values, **curves}
        # By position, since a user's metric may have any name.
        names = [row.metric for row in rows]
        arrays["scores"] = np.array(
            [scores.get(name, np.full(len(values), np.nan)) for name in names]
        )
        return Part(file_name(explainer.label), rows + measured(blank, cost, note), arrays)

    def _stability(
        self, explainer: Explainer, evidence: Evidence, case: Case, values: Floats
    ) -> dict[str, Floats]:
        """On the first rows only, since each costs two more explanations."""

        def against(positions: Indices, other: Case, seed: object) -> Floats:
            scores = np.full(len(values), np.nan)
            if len(positions):
                with timed(explainer):
                    again, _ = apply_explainer(
                        explainer, other, self.players, rng_for(str(seed), explainer.name)
                    )
                scores[positions] = rank_correlation(
                    values[positions], require_finite(again.values)
                )
            return scores

        first = np.arange(min(_ROWS_FOR_STABILITY, len(values)))
        reseeded = replace(evidence.reseeded, queries=case.queries)
        near, neighbours = evidence.neighbours(len(first))
        return {
            "seed_stability": against(first, reseeded.among(first), "again"),
            "neighbour_stability": against(
                near, case.of_rows(neighbours, case.targets[near]), self.seed
            ),
        }
