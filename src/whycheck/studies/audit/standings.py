"""Ranks the explainers on each question, and chooses one.

Tests are t-tests of paired differences, with batches as the independent units. Each batch has its
own seed and its own sample of the background, so an explainer's luck counts as well as the choice
of rows. The order in which explainers are listed changes no verdict.
"""

from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, permutations
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from whycheck._arrays import Indices
from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.ranking import TIE_TOLERANCE
from whycheck.plugins.specs import name_of
from whycheck.runs.run import Run
from whycheck.stats._means import CONFIDENCE, Estimate, Interval, estimate_over_batches, holm
from whycheck.stats._pairs import Gap, compare_pairs, find_beaten, measure_gaps
from whycheck.stats._ranks import settled
from whycheck.studies.audit import analysis
from whycheck.studies.audit.analysis import attributions, batches_of, by_row, costs
from whycheck.studies.audit.metrics import MEASURES, OF_A_USER, OF_CLASSES, QUESTIONS, Question
from whycheck.studies.planted.labels import is_contender, is_the_truth
from whycheck.studies.tidy import select

Place = Literal["leader", "close", "undecided", "behind", "like a control", "ruled out"]
_RARE_GAP = 10
"""In margins: how far two explainers may differ in a kind of row that the audit missed."""
_CHEAPER = 0.5
"""The share of the leader's model calls that makes a close explainer worth taking instead."""
_REVERSED = -0.25
"""A mean cosine below this shows that an explainer's signs are the wrong way round."""


@dataclass(frozen=True, eq=False)
class Standing:
    """The explainers on one question."""

    question: Question
    scores: pd.DataFrame
    """Rows x explainers, the controls included. It is empty if nothing could be compared."""
    batches: Indices
    places: dict[str, Place]
    """Those that are ranked, from best to worst."""
    best: list[str]
    """Those that beat the controls and share the best score: the cheapest first, then by name."""
    recommended: str | None
    incomplete: list[str]
    """Those that are not ranked, for lack of a score on some rows."""
    span: tuple[float, float]
    """The values that the score can take."""

    def estimate(self, label: str) -> Estimate:
        return estimate_over_batches(self.scores[label].to_numpy(), self.batches)

    def interval(self, label: str) -> Interval:
        return self.estimate(label).interval(self.span)

    def placed(self, *places: Place) -> list[str]:
        return [label for label, place in self.places.items() if place in places]


def standings(run: Run) -> dict[str, Standing]:
    """Rank the explainers on each question that applies to the model."""
    if not analysis.asks_questions(run):
        return {}
    barred, calls = {*reversed_explainers(run), *flat_explainers(run)}, costs(run)["model_calls"]
    return {
        name: _standing(run, question, barred, calls)
        for name, question in QUESTIONS.items()
        if analysis.has_classes(run) or name not in OF_CLASSES
    }


def compare_explainers(run: Run) -> pd.DataFrame:
    """Test every pair of contenders that have a score on all the rows. The better comes first."""
    gaps: dict[tuple[str, ...], Gap] = {}
    scored = select(run.table, truth="flips", status="ok")["metric"].unique()
    for metric in (*MEASURES, *run.manifest.settings.get("metrics", ())):
        # Explainers may have this one in different units.
        if metric not in scored or metric == "shapley_error":
            continue
        about = MEASURES.get(metric, OF_A_USER)
        scores = by_row(run, metric)
        scores = scores[[label for label in scores if is_contender(str(label))]].dropna(how="all")
        signed = scores.dropna(axis=1) * (-1 if about.higher_is_better is False else 1)
        lead = partial(_lead, signed, batches_of(run, signed), about.width)
        gaps |= measure_gaps(signed.mean().dropna(), lead, metric)
    return compare_pairs(gaps, ["metric"])


def _lead(scores: pd.DataFrame, batches: Indices, widest: float, first: str, second: str) -> Gap:
    gaps = settled((scores[first] - scores[second]).to_numpy())
    estimate = estimate_over_batches(gaps, batches)
    # Gaps can agree by chance. At best every row in which the two differ favours the same one.
    least = min(1, 2.0 ** (1 - np.count_nonzero(gaps)))
    return Gap(*estimate.interval((-widest, widest)), max(estimate.p_value(), least))


def reversed_explainers(run: Run) -> list[str]:
    means = by_row(run, "contributed").mean()
    return [label for label in map(str, means.index[means < _REVERSED]) if not _is_control(label)]


def flat_explainers(run: Run) -> list[str]:
    """List those that give every row the same numbers, without being a control."""
    return [
        label
        for label, values in attributions(run).items()
        if len(values) > 1
        and (values.max() - values.min()).max() <= TIE_TOLERANCE * values.abs().max().max()
        and not _is_control(label)
    ]


def _is_control(label: str) -> bool:
    return name_of(label) in CONTROLS


def _standing(
    run: Run, question: Question, barred: set[str], calls: "pd.Series[float]"
) -> Standing:
    scores = by_row(run, question.name).dropna(subset=list(CONTROLS))
    entered = list(filterfalse(is_the_truth, map(str, scores.dropna(axis=1, how="all"))))
    # Dropping the rows that one lacks could only flatter it.
    scores = scores[entered].dropna(axis=1)
    batches, incomplete = batches_of(run, scores), [name for name in entered if name not in scores]
    # The tables of format version 1 must not change, and have the first of equals as leader.
    is_version_1 = run.manifest.format_version == 1
    places = rank(question, scores, batches, barred, calls, has_one_leader=is_version_1)
    means = _signed_means(question, scores)
    leaders = [label for label, place in places.items() if place == "leader"]
    near = [label for label, place in places.items() if place in ("leader", "close", "undecided")]
    near.sort(key=lambda label: (calls[label], -means[label], "" if is_version_1 else label))
    best = [label for label in near if means[label] == means[leaders[0]]]
    close = [label for label in near if places[label] == "close"]
    cheaper = [label for label in close if calls[label] < _CHEAPER * calls[leaders[0]]]
    choice = next(iter(cheaper or best), None)
    span = analysis.span_of(run, question.name, scores.min().min())
    return Standing(question, scores, batches, places, best, choice, incomplete, span)


def _signed_means(question: Question, scores: pd.DataFrame) -> "pd.Series[float]":
    """Give each mean so that higher is better, without the rounding errors that hide a tie."""
    return (scores.mean() * (1 if question.about.higher_is_better else -1)).round(9)


def rank(
    question: Question,
    scores: pd.DataFrame,
    batches: Indices,
    barred: set[str],
    calls: "pd.Series[float]",
    *,
    has_one_leader: bool = False,
) -> dict[str, Place]:
    """Place each explainer, from best to worst. `scores` is rows x explainers and controls."""
    signed = scores if question.about.higher_is_better else -scores
    means, level = _signed_means(question, scores), (1 - CONFIDENCE) / 2

    def lead(first: str, second: str, beyond: float) -> Gap:
        """Test the claim that the first is ahead by no more than `beyond`."""
        gap = estimate_over_batches((signed[first] - signed[second]).to_numpy(), batches)
        # Rows that all agree do not show that the rest would: 3 in n may still differ.
        error = np.hypot(gap.error, 1.5 * _RARE_GAP * question.margin / len(signed))
        p_value = stats.t.sf((gap.mean - beyond) / error, gap.freedom)
        return Gap(*gap.interval(), float(np.nan_to_num(p_value, nan=1)))

    # Model calls, unlike seconds, repeat from run to run.
    merits = {
        name: (-means[name], calls[name]) for name in filterfalse(_is_control, map(str, signed))
    }
    order = sorted(merits, key=merits.__getitem__)
    against = [max(lead(label, control, 0).p_value for control in CONTROLS) for label in order]
    p_values = dict(zip(order, holm(np.array(against)), strict=True))
    useful = [label for label in order if p_values[label] < level and label not in barred]
    leaders = [label for label in useful if merits[label] == merits[useful[0]]]
    leaders = leaders[:1] if has_one_leader else leaders
    pairs = compare_pairs({pair: lead(*pair, question.margin) for pair in permutations(useful, 2)})
    beaten = find_beaten(pairs, leaders)

    def place(label: str) -> Place:
        if label in barred:
            return "ruled out"
        if label not in useful:
            return "like a control"
        if label in leaders:
            return "leader"
        if label in beaten:
            return "behind"
        is_close = all(lead(label, leader, -question.margin).p_value < level for leader in leaders)
        return "close" if is_close else "undecided"

    return {label: place(label) for label in order}
