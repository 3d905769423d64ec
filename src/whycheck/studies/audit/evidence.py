"""What the model says about some rows, against which any attributions for them can be scored."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import NotSupported
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case
from whycheck.explainers.flips import Flips, find_flips
from whycheck.explainers.games import worth_of
from whycheck.explainers.minimal_flips import MinimalFlipsOfOwnModel
from whycheck.explainers.shapley import DRAWS, Shapley
from whycheck.metrics import behaviour
from whycheck.metrics.local_fidelity import fresh_masks
from whycheck.runs.seeds import rng_for

_SEARCH = MinimalFlipsOfOwnModel()
_SAMPLED_ROWS = 64
_ROWS_FOR_COSTLY_SHAPLEY = 5
_SMALL_MASKS, _NEIGHBOURS_TRIED = 100, 30


@dataclass(frozen=True, eq=False)
class Evidence:
    case: Case
    seed: int

    @cached_property
    def flips(self) -> Flips:
        try:
            return find_flips(self.case, _SEARCH.max_states, _SEARCH.budget)
        except NotSupported as reason:
            return Flips(np.zeros(self.case.rows.shape), obstacle=str(reason))

    @cached_property
    def shapley(self) -> Floats:
        """Values for the whole background: exact, or else a close estimate for a few rows."""
        case, values = self.case, np.full(self.case.rows.shape, np.nan)
        exact = case.affordable(case.rows)
        few = np.flatnonzero(~exact)[:_ROWS_FOR_COSTLY_SHAPLEY]
        for chosen, draws in ((np.flatnonzero(exact), None), (few, 4 * DRAWS)):
            if len(chosen):
                rng = rng_for(self.seed, "reference")
                values[chosen] = Shapley(background=draws).explain(case.among(chosen), rng).values
        return values

    def behaviour(self, values: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The scores, and the two curves."""
        rng, count = rng_for(self.seed, "ties"), values.shape[1]
        steps, quarter = behaviour.curve_steps(count), -(-count // 4)
        is_gone = behaviour.places(values, rng)[:, None] < steps[:, None]
        curves = {"deletion": self._worth(~is_gone), "insertion": self._worth(is_gone)}
        by_size = behaviour.places(np.abs(values), rng)
        gaps = self._own - self._worth(np.stack([by_size >= quarter, by_size < count - quarter], 1))
        (halves, of_halves), (most, of_most) = self._random_masks
        scores = {
            "deletion_area": behaviour.area(curves["deletion"], steps),
            "insertion_area": behaviour.area(curves["insertion"], steps),
            "gap_important": np.abs(gaps[:, 0]),
            "gap_unimportant": np.abs(gaps[:, 1]),
            "infidelity": behaviour.infidelity(values, halves, self._own - of_halves),
            "faithfulness": behaviour.correlation(values @ ~most.T, self._own - of_most),
            "local_fidelity": behaviour.rank_correlation(values @ halves.T, of_halves),
            "sparseness": behaviour.sparseness(values),
        }
        return scores, curves

    def neighbours(self, count: int) -> tuple[Indices, Codes]:
        """Those of the first rows that have one, and a row of the same class one change away."""
        case, rng = self.case, rng_for(self.seed, "neighbours")
        rows = case.rows[:count]
        tried = np.repeat(rows, _NEIGHBOURS_TRIED, axis=0)
        changed = rng.integers(rows.shape[1], size=len(tried))
        donors = rng.integers(len(case.training), size=len(tried))
        tried[np.arange(len(tried)), changed] = case.training[donors, changed]
        same_class = (
            case.queries.classes(tried).reshape(len(rows), -1) == case.targets[:count, None]
        )
        tried = tried.reshape(len(rows), _NEIGHBOURS_TRIED, -1)
        usable = same_class & (tried != rows[:, None]).any(axis=2)
        found = np.flatnonzero(usable.any(axis=1))
        return found, tried[found, usable[found].argmax(axis=1)]

    @cached_property
    def reseeded(self) -> Case:
        """With the background that another seed would give."""
        return replace(self.case, seed=self.case.seed ^ 1, _backgrounds={}, _shared={})

    @cached_property
    def _own(self) -> Floats:
        return np.take_along_axis(
            self.case.queries.at(self.case.rows), self.case.targets[:, None], 1
        )

    @cached_property
    def _random_masks(self) -> list[tuple[Mask, Floats]]:
        """Masks that keep about half the attributes, and all but a quarter; each with its worth."""
        case, rng = self.case, rng_for(self.seed, "masks")
        count = case.rows.shape[1]
        most = rng.permuted(np.tile(np.arange(count) >= -(-count // 4), (_SMALL_MASKS, 1)), axis=1)
        return [
            (masks, worth_of(case, masks, self._background, "probability"))
            for masks in (fresh_masks(count, rng), most)
        ]

    def _worth(self, masks: Mask) -> Floats:
        """As `worth_of`, for rows x masks x attributes: each row has masks of its own."""
        return np.vstack(
            [
                worth_of(self.case, own, self._background, "probability", slice(row, row + 1))
                for row, own in enumerate(masks)
            ]
        )

    @cached_property
    def _background(self) -> Background:
        return self.case.background(usual=_SAMPLED_ROWS)
