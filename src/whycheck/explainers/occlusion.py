"""The explainers that change attributes, one at a time or in the smallest sets that matter."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Codes, Floats
from whycheck.explainers.base import Attributions, Method, estimated
from whycheck.games.background import Background, BackgroundSize, Summary
from whycheck.games.case import Case
from whycheck.games.game import Baseline, Design, play_against_zero, single_falls
from whycheck.models.model import Output
from whycheck.proofs.flips import find_flips
from whycheck.proofs.oracle import MAX_ENUMERATED
from whycheck.rules.truth_table import MAX_TRUTH_TABLE
from whycheck.tables.table import Attribute

# A level costs one query, however many rows have it.
_MOST_LEVELS, _SAMPLED_ROWS = 4_096, 512
_MOST_NUMBERS = 64


class Occlusion(Method):
    """How much the output falls when one attribute is removed.

    This follows Zeiler and Fergus (2014). Against the background, it uses all rows if the
    attributes have at most 4,096 levels in total, and otherwise 512.
    """

    name: ClassVar[str] = "occlusion"
    perturbs: ClassVar[bool] = True
    baseline: Baseline = "zero"
    background: BackgroundSize = None
    summary: Summary | None = None
    output: Output = "logit"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self.baseline == "zero":
            design = _leave_one_out(len(case.attributes))
            return Attributions(play_against_zero(case, self.output, design))
        usual = len(case.training) if sum(map(len, case.seen)) <= _MOST_LEVELS else _SAMPLED_ROWS
        background = case.background(self.background, self.summary, usual=usual)
        values, variances = _falls(case, background, self.output)
        if background.kind == "whole":
            return Attributions(values, background=background)
        return estimated(case, background, self.output, values, variances, adds_up=False)


class OcclusionOfOwnModel(Occlusion):
    """`occlusion` against the background, since a user's model may not take zeros."""

    baseline: Baseline = "background"
    output: Output = "probability"


def _leave_one_out(players: int) -> Design:
    removed = np.eye(players + 1, players, dtype=bool)
    return Design(~removed, np.vstack([-np.eye(players), np.ones(players)]))


def _falls(case: Case, background: Background, output: Output) -> tuple[Floats, Floats]:
    """The mean fall in output as an attribute takes each background row's value; its variance."""
    levels = [np.unique(codes) for codes in background.rows.T]
    starts = np.cumsum([0, *map(len, levels[:-1])])
    places = starts + np.column_stack([*map(np.searchsorted, levels, background.rows.T)])
    values, variances = np.empty((2, *case.rows.shape))
    for position, falls in single_falls(case, levels, output):
        values[position], variances[position] = background.average(falls[places])
    return values, variances


class OneStep(Method):
    """The largest fall in output from changing that one attribute.

    It tries the background's levels, or up to 64 of a number's values from end to end.
    """

    name: ClassVar[str] = "one_step"
    perturbs: ClassVar[bool] = True
    output: Output = "probability"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        levels = list(map(_tried, case.attributes, case.seen))
        starts = np.cumsum([0, *map(len, levels[:-1])])
        values = np.empty(case.rows.shape)
        for position, falls in single_falls(case, levels, self.output):
            # Leaving the attribute as it is counts too, even where that level was not tried.
            values[position] = np.maximum.reduceat(falls, starts).clip(min=0)
        return Attributions(values)


def _tried(attribute: Attribute, seen: Codes) -> Codes:
    """All the levels; but of a number with many values, some from end to end."""
    if not attribute.numeric or len(seen) <= _MOST_NUMBERS:
        return seen
    # The last may be the missing value, and the largest number then comes before it.
    places = np.linspace(0, len(seen) - 2, _MOST_NUMBERS - 1).round().astype(np.int64)
    return np.append(seen[places], seen[-1])


class MinimalFlips(Method):
    """1 / the size of the smallest minimal class-changing set that holds the attribute.

    It computes the ground truth itself, and so is never ranked. If its budget runs out, a notice
    says that a 0 means unknown.
    """

    name: ClassVar[str] = "minimal_flips"
    finds_flips: ClassVar[bool] = True
    max_states: int = Field(default=MAX_TRUTH_TABLE, ge=1, le=MAX_ENUMERATED)
    """Up to this many possible rows, all are tried."""
    budget: int = Field(default=10_000, ge=1, le=1_000_000)
    """Past that, the most queries for each row, or a search of the model that costs as much."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        flips = find_flips(case, self.max_states, self.budget)
        return Attributions(flips.scores, flips.caveat)


class MinimalFlipsOfOwnModel(MinimalFlips):
    """`minimal_flips` with a larger budget, since a user has one model and a benchmark many."""

    max_states: int = Field(default=MAX_ENUMERATED, ge=1, le=MAX_ENUMERATED)
    budget: int = Field(default=20_000, ge=1, le=1_000_000)
