"""What a model really does on some rows, and how attributions score against that.

Where a smallest flip set or held set is out of reach, the fewest attributes that a search found
stand in for it. An explainer may beat that search, and so score below 0.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import NotSupported
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.interventional import exact_steps, interventional_shap
from whycheck.explainers.occlusion import MinimalFlipsOfOwnModel
from whycheck.explainers.shapley import DRAWS, Shapley, affords_structure
from whycheck.games.background import Background
from whycheck.games.case import Case
from whycheck.games.game import worth_of
from whycheck.games.queries import Queries
from whycheck.metrics import behaviour
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.model import Output
from whycheck.proofs.flips import Flips, flips_by
from whycheck.proofs.freeing import Freeing
from whycheck.proofs.holding import Fewest, Holding
from whycheck.proofs.oracle import QUERY, Prover
from whycheck.proofs.provers import proved
from whycheck.runs.task import rng_for
from whycheck.studies.audit.explaining import Measure
from whycheck.studies.audit.metrics import SHAPLEY_ERRORS

_SEARCH = MinimalFlipsOfOwnModel()
_ROWS_FOR_REMOVAL, _ROWS_FOR_FILLING, _MOST_FILLING = 64, 256, 512
_NARROW = 32
_SMALL_MASKS, _NEIGHBOURS_TRIED = 100, 30
_DEFINES = "it defines this measure"
_DRAWS_IN_A_RACE = 4 * DRAWS


class Reference(NamedTuple):
    """Shapley values for the whole background."""

    values: Floats
    is_exact: Mask
    """The rows in which they are no estimate."""
    errors: Floats
    """About how far they are off, by the mean of each row."""


@dataclass(eq=False)
class Scorecard:
    """One explainer's values, and what is learnt of them."""

    explainer: AttributionMethod
    values: Floats
    scores: dict[str, Floats] = field(default_factory=dict)
    """Each metric's score in each row."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a metric has no score, should it have none."""
    arrays: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The exact answers for some rows. Each is worked out once, when it is first needed."""

    case: Case
    seeds: Indices
    """For each row, that of its batch."""
    judges_race: bool = False
    """Whether the Shapley values must be exact, or else very close, even if that is slow."""
    seconds: dict[str, float] = field(default_factory=dict)
    """What each answer took to work out."""
    _shapley: dict[Output, Reference] = field(default_factory=dict)

    @property
    def flips(self) -> Flips:
        return self._search[0]

    def shapley(self, unit: Output) -> Reference:
        if unit not in self._shapley:
            with self._timing(unit):
                self._shapley[unit] = _shapley_values(self.case, unit, self.judges_race)
        return self._shapley[unit]

    @cached_property
    def fewest_held(self) -> Fewest:
        start = self._places(self.shapley("probability").values)
        with self._timing("suffices"):
            return self._holding.fewest(start)

    def score_contributions(self, card: Scorecard, measure: Measure | None, defines: bool) -> None:
        """Compare the values with Shapley values in their own unit, unless they are those."""
        output = measure.output if measure else "probability"
        exact, is_exact, errors = self.shapley(output)
        card.arrays |= {"output": np.array(output), "is_contributed_exact": is_exact}
        if output != "probability":
            card.arrays["shapley"] = exact
        if measure and measure.toward is not None:
            card.arrays["toward"] = np.array(measure.toward)
        if defines:
            card.reasons |= dict.fromkeys(["contributed", "same_top"], _DEFINES)
        else:
            card.scores["contributed"] = behaviour.cosine(card.values, exact)
            card.scores["same_top"] = behaviour.same_top(card.values, exact)
        if defines and is_exact.all():
            card.reasons |= dict.fromkeys(SHAPLEY_ERRORS, _DEFINES)
        elif measure or not card.explainer.traits.built_in:
            distances = np.abs(card.values - exact).mean(axis=1)
            size = np.abs(exact).mean() or np.nan
            card.scores |= dict(zip(SHAPLEY_ERRORS, (distances, distances / size), strict=True))
            card.arrays["reference_error"] = errors / size
        else:
            card.reasons |= dict.fromkeys(SHAPLEY_ERRORS, "its values are on another scale")

    def score_decisions(self, card: Scorecard) -> None:
        """Compare the order of the values with what keeps each row's class, or changes it."""
        flips, places = self.flips, self._places(card.values)
        scores, reasons = card.scores, card.reasons
        scores["suffices"] = (self._holding.needed(places) - self.fewest_held.counts).astype(float)
        reasons["changes"] = "no change of class was found for these rows"
        if card.explainer.traits.finds_flips:
            reasons["changes"] = _DEFINES
        elif self._freeing is None:
            card.arrays["is_changes_exact"] = np.zeros(len(places), dtype=bool)
        else:
            scores["changes"], card.arrays["is_changes_exact"] = self._freeing.extra(places)
        scores["flip_concordance"] = behaviour.flip_concordance(card.values, flips.scores)
        reasons["flip_concordance"] = "no row has attributes whose flip scores are known to differ"
        irrelevant = behaviour.top_irrelevant(card.values, flips.scores)
        scores["top_irrelevant"] = np.where(flips.is_exact, irrelevant, np.nan)
        if flips.caveat:
            reasons["top_irrelevant"] = (
                "an attribute that the search did not find may still be relevant"
            )

    def score_behaviour(self, card: Scorecard) -> None:
        """Compare the values with what removing attributes does, and keep the two curves."""
        values, count = card.values, card.values.shape[1]
        steps, quarter = behaviour.curve_steps(count), -(-count // 4)
        is_gone = self._places(values)[:, None] < steps[:, None]
        worth = partial(worth_of, self.case, background=self._background)
        for curve, is_kept in (("deletion", ~is_gone), ("insertion", is_gone)):
            card.arrays[curve] = worth(is_kept)
            card.scores[f"{curve}_area"] = behaviour.area(card.arrays[curve], steps)
        by_size = self._places(np.abs(values))
        gaps = self._outputs - worth(np.stack([by_size >= quarter, by_size < count - quarter], 1))
        (halves, of_halves), (most, of_most) = self._random_masks
        card.scores |= {
            "gap_important": np.abs(gaps[:, 0]),
            "gap_unimportant": np.abs(gaps[:, 1]),
            "infidelity": behaviour.infidelity(values, halves, self._outputs - of_halves),
            "faithfulness": behaviour.correlation(values @ ~most.T, self._outputs - of_most),
            "local_fidelity": behaviour.local_fidelity(values @ halves.T, of_halves),
            "sparseness": behaviour.sparseness(values),
        }

    def neighbours(self, count: int) -> tuple[Indices, Codes]:
        """Find a row of the same class, one change away, for each of the first rows.

        Return the positions of those that have one, and those neighbours.
        """
        case, rng = self.case, rng_for(self.case.seed, "neighbours")
        rows = case.rows[:count]
        tried = np.repeat(rows, _NEIGHBOURS_TRIED, axis=0)
        changed = rng.integers(rows.shape[1], size=len(tried))
        donors = rng.integers(len(case.training), size=len(tried))
        tried[np.arange(len(tried)), changed] = case.training[donors, changed]
        same_class = case.model.decide(tried).reshape(len(rows), -1) == case.targets[:count, None]
        tried = tried.reshape(len(rows), _NEIGHBOURS_TRIED, -1)
        usable = same_class & (tried != rows[:, None]).any(axis=2)
        positions = np.flatnonzero(usable.any(axis=1))
        return positions, tried[positions, usable[positions].argmax(axis=1)]

    @contextmanager
    def _timing(self, answer: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[answer] = time.perf_counter() - started

    def _places(self, values: Floats) -> Indices:
        # Ties fall alike for every explainer, so that equal values get equal scores.
        return behaviour.places(values, rng_for(self.case.seed, "ties"))

    @cached_property
    def _search(self) -> tuple[Flips, Prover | None]:
        case, nodes = self.case, _SEARCH.budget * QUERY
        if isinstance(case.model.as_sum("logit") or case.model.as_sum("probability"), TreeEnsemble):
            # A node takes longer with each attribute, and wide searches seldom finish anyway.
            share = min(1, _NARROW / len(case.attributes)) ** 2
            # Nor do searches among many classes, where each node also goes further.
            share /= np.sqrt(max(len(case.model.outputs.classes) - 1, 1))
            nodes = max(1, int(nodes * share))
        try:
            with self._timing("changes"):
                return proved(case, flips_by, max_states=_SEARCH.max_states, budget=nodes)
        except NotSupported as reason:
            scores = np.zeros(case.rows.shape)
            return Flips(scores, np.zeros(len(scores), dtype=bool), f"unknown: {reason}"), None

    @cached_property
    def _freeing(self) -> Freeing | None:
        prover = self._search[1]
        return None if prover is None else Freeing(prover, self.flips)

    @cached_property
    def _holding(self) -> Holding:
        case = self.case
        if len(case.whole.rows) <= _MOST_FILLING:
            return Holding(case, [case.whole] * len(case.rows))
        samples = {
            seed: case.sample(_ROWS_FOR_FILLING, rng_for(seed, "fillings"))
            for seed in set(self.seeds.tolist())
        }
        return Holding(case, [samples[seed] for seed in self.seeds.tolist()])

    @cached_property
    def _outputs(self) -> Floats:
        case = self.case
        return np.take_along_axis(case.queries.at(case.rows), case.targets[:, None], 1)

    @cached_property
    def _random_masks(self) -> list[tuple[Mask, Floats]]:
        """Masks that keep about half the attributes, and all but a quarter; each with its worth."""
        case, rng = self.case, rng_for(self.case.seed, "masks")
        count = case.rows.shape[1]
        most = rng.permuted(np.tile(np.arange(count) >= -(-count // 4), (_SMALL_MASKS, 1)), axis=1)
        return [
            (masks, worth_of(case, masks, self._background))
            for masks in (behaviour.fresh_masks(count, rng), most)
        ]

    @cached_property
    def _background(self) -> Background:
        return self.case.background(usual=_ROWS_FOR_REMOVAL)


def _shapley_values(case: Case, output: Output, judges_race: bool) -> Reference:
    # With nothing remembered, since the report says what this costs.
    case, errors = replace(case, queries=Queries(case.model)), np.zeros(len(case.rows))
    if affords_structure(case, output) or (judges_race and np.isfinite(exact_steps(case, output))):
        return Reference(interventional_shap(case, output).values, errors == 0, errors)
    values, is_exact = np.empty(case.rows.shape), case.affordable(case.rows)
    rng = rng_for(case.seed, "truth")
    if is_exact.any():
        values[is_exact] = Shapley(output=output).explain(case.among(is_exact), rng).values
    if not is_exact.all():
        method = Shapley(background=_DRAWS_IN_A_RACE if judges_race else DRAWS, output=output)
        one, other = (method.explain(case.among(~is_exact), rng).values for _ in range(2))
        # The mean of two independent estimates is as far off as half their difference.
        values[~is_exact], errors[~is_exact] = (one + other) / 2, abs(one - other).mean(axis=1) / 2
    return Reference(values, is_exact, errors)
