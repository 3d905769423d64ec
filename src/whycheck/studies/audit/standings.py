"""Ranks the explainers on each question, and chooses one.

Tests are t-tests of paired differences, with batches as the independent units. Each batch has its
own seed and its own sample of the background, so an explainer's luck counts as well as the choice
of rows. The order in which explainers are listed changes no verdict.
"""

from dataclasses import dataclass
from itertools import filterfalse, permutations
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from whycheck.explainers.registry import CONTROLS
from whycheck.stats._means import CONFIDENCE, Estimate, Interval, estimate_over_batches, holm
from whycheck.stats._pairs import Gap, compare_pairs, find_beaten
from whycheck.studies.audit.metrics import Question
from whycheck.studies.contenders import is_control, is_the_truth

Place = Literal["leader", "close", "undecided", "behind", "like a control", "ruled out"]
_RARE_GAP = 10
"""In margins: how far two explainers may differ in a kind of row that the audit missed."""
_CHEAPER = 0.5
"""The share of the leader's model calls that makes a close explainer worth taking instead."""


@dataclass(frozen=True, eq=False)
class Standing:
    """The explainers on one question."""

    question: Question
    scores: pd.DataFrame
    """Rows x explainers, the controls included. It is empty if nothing could be compared."""
    places: dict[str, Place]
    """Those that are ranked, from best to worst."""
    best: list[str]
    """Those that beat the controls and share the best score: the cheapest first, then by name."""
    recommended: str | None
    incomplete: list[str]
    """Those that are not ranked, for lack of a score on some rows."""
    span: tuple[float, float]
    """The values that the score can take."""

    def interval(self, label: str) -> Interval:
        return estimate(self.scores[label]).interval(self.span)

    def placed(self, *places: Place) -> list[str]:
        return [label for label, place in self.places.items() if place in places]


def find_standing(
    question: Question,
    scores: pd.DataFrame,
    barred: set[str],
    calls: "pd.Series[float]",
    span: tuple[float, float],
    has_one_leader: bool,
) -> Standing:
    """Rank the explainers, from their scores by batch and row. Those `barred` are ruled out."""
    scores = scores.dropna(subset=list(CONTROLS))
    entered = list(filterfalse(is_the_truth, map(str, scores.dropna(axis=1, how="all"))))
    # Dropping the rows that one lacks could only flatter it.
    scores, means = scores[entered].dropna(axis=1), _signed_means(question, scores)
    places = rank(question, scores, barred, calls, has_one_leader)
    leaders = [label for label, place in places.items() if place == "leader"]
    near = [label for label, place in places.items() if place in ("leader", "close", "undecided")]
    near.sort(key=lambda label: (calls[label], -means[label], "" if has_one_leader else label))
    best = [label for label in near if means[label] == means[leaders[0]]]
    close = [label for label in near if places[label] == "close"]
    cheaper = [label for label in close if calls[label] < _CHEAPER * calls[leaders[0]]]
    incomplete = [label for label in entered if label not in scores]
    choice = next(iter(cheaper or best), None)
    return Standing(question, scores, places, best, choice, incomplete, span)


def estimate(scores: "pd.Series[float]") -> Estimate:
    """Estimate the mean of scores that are indexed by batch and row."""
    batches = scores.index.get_level_values("batch").to_numpy()
    return estimate_over_batches(np.asarray(scores, np.float64), batches)


def _signed_means(question: Question, scores: pd.DataFrame) -> "pd.Series[float]":
    """Give each mean so that higher is better, without the rounding errors that hide a tie."""
    return (scores.mean() * (1 if question.about.higher_is_better else -1)).round(9)


def rank(
    question: Question,
    scores: pd.DataFrame,
    barred: set[str],
    calls: "pd.Series[float]",
    has_one_leader: bool = False,
) -> dict[str, Place]:
    """Place each explainer, from best to worst. `scores` is rows x explainers and controls."""
    signed = scores if question.about.higher_is_better else -scores
    means, level = _signed_means(question, scores), (1 - CONFIDENCE) / 2

    def lead(first: str, second: str, beyond: float) -> Gap:
        """Test the claim that the first is ahead by no more than `beyond`."""
        gap = estimate(signed[first] - signed[second])
        # Rows that all agree do not show that the rest would: 3 in n may still differ.
        error = np.hypot(gap.error, 1.5 * _RARE_GAP * question.margin / len(signed))
        p_value = stats.t.sf((gap.mean - beyond) / error, gap.freedom)
        return Gap(*gap.interval(), float(np.nan_to_num(p_value, nan=1)))

    # Model calls, unlike seconds, repeat from run to run.
    merits = {
        name: (-means[name], calls[name]) for name in filterfalse(is_control, map(str, signed))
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
