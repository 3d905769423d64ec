"""What a model really does on some rows, and how attributions score against that."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import NotSupported
from whycheck.explainers.occlusion import MinimalFlipsOfOwnModel
from whycheck.explainers.shapley import DRAWS, Shapley, affords_structure
from whycheck.games.background import Background
from whycheck.games.case import Case
from whycheck.games.game import worth_of
from whycheck.metrics import behaviour
from whycheck.models.ensemble import TreeEnsemble
from whycheck.proofs.flips import Flips, flips_by
from whycheck.proofs.freeing import Freeing
from whycheck.proofs.holding import Fewest, Holding
from whycheck.proofs.oracle import QUERY, Prover
from whycheck.proofs.provers import proved
from whycheck.runs.task import rng_for
from whycheck.studies.audit.units import Unit, in_unit

Made = TypeVar("Made")
_SEARCH = MinimalFlipsOfOwnModel()
_ROWS_FOR_REMOVAL, _ROWS_FOR_FILLING, _MOST_FILLING = 64, 256, 512
_NARROW = 32
_SMALL_MASKS, _NEIGHBOURS_TRIED = 100, 30


def _nodes(case: Case) -> int:
    """The budget for each row's flip sets.

    In trees a node takes longer with each attribute, and wide searches seldom finish anyway.
    """
    nodes, share = _SEARCH.budget * QUERY, min(1, _NARROW / len(case.attributes)) ** 2
    parts = case.model.as_sum("logit") or case.model.as_sum("probability")
    return max(1, int(nodes * share)) if isinstance(parts, TreeEnsemble) else nodes


class Reference(NamedTuple):
    """Shapley values for the whole background."""

    values: Floats
    is_exact: Mask
    """For each row. The others are close estimates."""


@dataclass(frozen=True, eq=False)
class Evidence:
    case: Case
    seeds: Indices
    """For each row, that of its batch."""
    seconds: dict[str, float] = field(default_factory=dict)
    """What each answer took to work out."""
    _references: dict[Unit, Reference] = field(default_factory=dict)

    @property
    def flips(self) -> Flips:
        return self._search[0]

    def shapley(self, unit: Unit) -> Reference:
        if unit not in self._references:
            self._references[unit] = self._timed(unit, partial(self._shapley, unit))
        return self._references[unit]

    @cached_property
    def fewest_held(self) -> Fewest:
        start = self._places(self.shapley("probability").values)
        return self._timed("suffices", lambda: self._holding.fewest(start))

    def extra_freed(self, values: Floats) -> tuple[Floats, Mask]:
        """The top attributes to free before the class can change, less the fewest found.

        It is NaN where no change is known. Also gives the rows in which it is proven.
        """
        if self._freeing is None:
            return np.full(len(values), np.nan), np.zeros(len(values), dtype=bool)
        return self._freeing.extra(self._places(values))

    def extra_held(self, values: Floats) -> Floats:
        """The top attributes to hold so that the class stays, less the fewest that were found."""
        return (self._holding.needed(self._places(values)) - self.fewest_held.counts).astype(float)

    def behaviour(self, values: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The scores of removing attributes, and the two curves."""
        count = values.shape[1]
        steps, quarter = behaviour.curve_steps(count), -(-count // 4)
        is_gone = self._places(values)[:, None] < steps[:, None]
        worth = partial(worth_of, self.case, background=self._background)
        curves = {"deletion": worth(~is_gone), "insertion": worth(is_gone)}
        by_size = self._places(np.abs(values))
        gaps = self._own - worth(np.stack([by_size >= quarter, by_size < count - quarter], 1))
        (halves, of_halves), (most, of_most) = self._random_masks
        scores = {
            "deletion_area": behaviour.area(curves["deletion"], steps),
            "insertion_area": behaviour.area(curves["insertion"], steps),
            "gap_important": np.abs(gaps[:, 0]),
            "gap_unimportant": np.abs(gaps[:, 1]),
            "infidelity": behaviour.infidelity(values, halves, self._own - of_halves),
            "faithfulness": behaviour.correlation(values @ ~most.T, self._own - of_most),
            "local_fidelity": behaviour.local_fidelity(values @ halves.T, of_halves),
            "sparseness": behaviour.sparseness(values),
        }
        return scores, curves

    def neighbours(self, count: int) -> tuple[Indices, Codes]:
        """Finds a row of the same class, one change away, for each of the first rows.

        Gives the positions of those that have one, and those neighbours.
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
        found = np.flatnonzero(usable.any(axis=1))
        return found, tried[found, usable[found].argmax(axis=1)]

    def _timed(self, name: str, work: Callable[[], Made]) -> Made:
        started = time.perf_counter()
        made = work()
        self.seconds[name] = time.perf_counter() - started
        return made

    def _places(self, values: Floats) -> Indices:
        # Ties fall alike for every explainer, so that equal values get equal scores.
        return behaviour.places(values, rng_for(self.case.seed, "ties"))

    def _shapley(self, unit: Unit) -> Reference:
        # With nothing remembered, since the report says what this costs.
        case, output = in_unit(self.case, unit)
        values = np.empty(case.rows.shape)
        is_exact = case.affordable(case.rows) | affords_structure(case, output)
        for chosen, draws in ((is_exact, None), (~is_exact, 2 * DRAWS)):
            if chosen.any():
                method, rng = Shapley(background=draws, output=output), rng_for(case.seed, "truth")
                values[chosen] = method.explain(case.among(chosen), rng).values
        return Reference(values, is_exact)

    @cached_property
    def _search(self) -> tuple[Flips, Prover | None]:
        limits: dict[str, Any] = {
            "max_states": _SEARCH.max_states,
            "budget": _nodes(self.case),
        }
        try:
            return self._timed("changes", partial(proved, self.case, flips_by, **limits))
        except NotSupported as reason:
            scores = np.zeros(self.case.rows.shape)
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
    def _own(self) -> Floats:
        return np.take_along_axis(
            self.case.queries.at(self.case.rows), self.case.targets[:, None], 1
        )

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
