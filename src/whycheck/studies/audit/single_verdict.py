"""The one verdict of a stored audit from before there was one for each question.

Such a run lacks the questions' scores, and must still open with the verdict that it gave.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed
from whycheck.explainers.controls import Random
from whycheck.metrics.metric import Metric
from whycheck.report.document import Chart, Finding, Section
from whycheck.report.plots import Mark, interval_plot, look_of
from whycheck.runs.run import Run
from whycheck.stats._means import CONFIDENCE, Estimate, estimate_mean, holm
from whycheck.studies.audit.analysis import by_row, costs, described, truth_caveat
from whycheck.studies.audit.metrics import MEASURES, PLANTED
from whycheck.studies.planted.labels import is_the_truth

_LEAST_ROWS = 20
_SLIVER = 0.05


class Basis(NamedTuple):
    """A score that a verdict can rest on."""

    metric: str
    truth: str
    evidence: str
    """What the verdict calls it."""
    axis: str
    caption: str

    @property
    def about(self) -> Metric:
        return (MEASURES | PLANTED)[self.metric]


_BASES = (
    Basis(
        "flip_concordance",
        "flips",
        "agreement with the model's own minimal flips",
        "concordance",
        "Concordance is the share of pairs of attributes that an explainer puts in the same order "
        "as the model does, where an attribute ranks higher if fewer others must change with it to "
        "alter the prediction.",
    ),
    Basis(
        "roc_auc",
        "rule",
        "the planted rules",
        "ROC AUC",
        "Clones of the model learn known rules. ROC AUC is how often an attribute that the rule "
        "needs outranks one that it does not.",
    ),
    Basis(
        "deletion_area",
        "flips",
        "the deletion area",
        "deletion area",
        "The deletion area is the model's mean output as attributes are removed, the explainer's "
        "top one first.",
    ),
)
"""In order of preference."""


@dataclass(frozen=True, eq=False)
class Standing:
    """The explainers on one kind of evidence. Lists run from best to worst."""

    basis: Basis
    scores: pd.DataFrame
    """Rows x explainers."""
    tied: list[str]
    """The leader and those not detectably behind it, if they beat the control."""
    behind: list[str]
    at_chance: list[str]
    unranked: list[str]

    def estimate(self, label: str) -> Estimate:
        return estimate_mean([self.scores[label].to_numpy()])

    def puts_behind(self, label: str) -> bool:
        """Detectably, and by more than a sliver of the leader's own lead over the control."""
        if not self.tied or label not in (*self.behind, *self.at_chance):
            return False
        leader, own, control = (
            self.estimate(each).mean for each in (self.tied[0], label, Random.name)
        )
        return abs(leader - own) > _SLIVER * abs(leader - control)


def _standing(run: Run, basis: Basis) -> Standing | None:
    scores = by_row(run, basis.metric, basis.truth)
    scores = scores[scores[Random.name].notna()]
    # One computes the truth itself. Dropping the rows that another lacks could only flatter it.
    entered = [
        each for each in scores if not is_the_truth(str(each)) and scores[each].notna().any()
    ]
    complete = [str(each) for each in entered if scores[each].notna().all()]
    if len(scores) < 2 or len(complete) < 2:
        return None
    signed = scores[complete] if basis.about.higher_is_better else -scores[complete]
    order = [str(each) for each in signed.mean().sort_values(ascending=False, kind="stable").index]
    # The leader is picked by its score, so every pair counts as a comparison that was made.
    pairs = list(combinations(order, 2))
    p_values = [
        estimate_mean([(signed[a] - signed[b]).round(12).to_numpy()]).p_value() for a, b in pairs
    ]
    beats = {
        pair for pair, p in zip(pairs, holm(np.array(p_values)), strict=True) if p < 1 - CONFIDENCE
    }
    order.remove(Random.name)
    useful = [each for each in order if (each, Random.name) in beats]
    behind = [each for each in useful if (order[0], each) in beats]
    return Standing(
        basis,
        scores[complete],
        tied=[each for each in useful if each not in behind],
        behind=behind,
        at_chance=[each for each in order if each not in useful],
        unranked=[str(each) for each in entered if each not in complete],
    )


def _standings(run: Run) -> list[Standing]:
    """The explainers' standing on each kind of evidence.

    The one that decides comes first: the first with enough rows, or else the one with the most.
    """
    found = [each for basis in _BASES if (each := _standing(run, basis))]
    return sorted(found, key=lambda each: -min(len(each.scores), _LEAST_ROWS))


def recommended(run: Run) -> str | None:
    found = _standings(run)
    return _cheapest(run, found[0]) if found else None


def _cheapest(run: Run, standing: Standing) -> str | None:
    """The cheapest of those tied for first. Model calls, unlike seconds, repeat from run to run."""
    calls = costs(run)["model_calls"]
    return min(standing.tied, key=lambda label: calls.get(label, np.inf), default=None)


def finding(run: Run) -> Finding:
    if not (found := _standings(run)):
        return Finding(["No explainer was scored beside the control, so there is no verdict."])
    main, *others = found
    choice = _cheapest(run, main)

    def shown(labels: list[str]) -> str:
        return ", ".join(f"{label} ({main.estimate(label).mean:z.3f})" for label in labels)

    basis = f"{main.basis.evidence} over {counted(len(main.scores), 'row')}"
    control = f"random ({main.estimate(Random.name).mean:.3f})"
    if choice is None:
        sentences = [f"No explainer is recommended: none was shown to beat {control} on {basis}."]
    else:
        own = main.estimate(choice)
        # Rows that all agree give a t margin of 0, though others need not agree.
        margin = f"±{max(own.margin, 0.001):.3f} (95% interval)"
        sentences = [
            f"Use {choice} for this model.",
            f"On {basis}, it scores {own.mean:z.3f} "
            f"{'in each' if own.margin < 1e-9 else margin}, against {control}.",
        ]
        if len(main.tied) > 1:
            sentences.append(
                f"No detectable difference for first place: {shown(main.tied)}; of these, "
                f"{choice} needs the fewest model calls."
            )
        if main.behind:
            sentences.append(f"Detectably worse, but better than random: {shown(main.behind)}.")
    if main.at_chance:
        sentences.append(f"Not shown to beat random: {shown(main.at_chance)}.")
    if main.unranked:
        sentences.append(f"Not ranked, for lack of a score on some rows: {listed(main.unranked)}.")
    if main.basis.metric != "flip_concordance":
        sentences.append(
            f"Fewer than {_LEAST_ROWS} rows have attributes whose minimal-flip scores are known to "
            f"differ, so this rests on {main.basis.evidence}."
        )
    elif caveat := truth_caveat(run):
        sentences.append(f"That truth is {caveat}.")
    for other in others:
        if choice and other.puts_behind(choice):
            sentences.append(
                f"Other evidence disagrees: on {other.basis.evidence}, {other.tied[0]} "
                f"({other.estimate(other.tied[0]).mean:.3f}) does better than {choice} "
                f"({other.estimate(choice).mean:.3f})."
            )
    if choice is None or "calls" not in described(run):
        return Finding(sentences)
    call = described(run)["calls"][run.manifest.settings["explainers"].index(choice)]
    return Finding(sentences, str(call))


def ranking(run: Run) -> Section:
    found = _standings(run)
    return Section(
        "The ranking",
        "Lines are 95% intervals over rows. Ties come from tests that pair the rows, so "
        "overlapping lines need not be tied.",
        [_chart(each, decides=each is found[0]) for each in found[:2]],
    )


def _chart(standing: Standing, *, decides: bool) -> Chart:
    groups = {
        "tied for\nfirst" if len(standing.tied) > 1 else "first": standing.tied,
        "worse": standing.behind,
        "like\nrandom" if len(standing.at_chance) > 1 else "like random": standing.at_chance,
    }
    basis, marks = standing.basis, []
    bounds = basis.about.span
    for group, labels in groups.items():
        for label in labels:
            found = standing.estimate(label)
            low, high = np.clip([found.mean - found.margin, found.mean + found.margin], *bounds)
            marks.append(Mark(label, look_of(label), found.mean, low, high, group=group))
    measure = f"{basis.axis} ({basis.about.better} is better)"
    control = Random.name, standing.estimate(Random.name).mean
    return Chart(
        f"{'The verdict rests on' if decides else 'Beside it:'} {basis.evidence}",
        partial(interval_plot, marks, measure, control),
        basis.caption
        + (" “Like random” means not shown to beat it." if standing.at_chance else ""),
    )
