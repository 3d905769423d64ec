"""The controls, which an explainer must beat to have said anything about a row."""

from typing import ClassVar, cast

import numpy as np

from whycheck.explainers.base import Attributions, Method
from whycheck.games.case import Case

_PAIRS = 256


class Constant(Method):
    """A control: each attribute's mean importance, the same for every row.

    That is how far the output moves, over 256 background rows, when the attribute takes another
    row's value.
    """

    name: ClassVar[str] = "constant"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        # Permutation importance, on background rows, so that the explained rows have no say.
        rows, donors = case.unweighted[rng.integers(len(case.unweighted), size=(2, _PAIRS))]
        before, width = case.queries.at(rows), len(case.attributes)
        requests = (
            (position, np.where(np.arange(width) == position, donors, rows))
            for position in range(width)
        )
        moves = [
            np.abs(after - before).max(axis=1).mean()
            for _, after in case.queries.at_each(requests, "probability")
        ]
        return Attributions(np.tile(moves, (len(case.rows), 1)))


class Random(Method):
    """A control: uniform noise that never looks at the model."""

    name: ClassVar[str] = "random"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        # A row's own values pick its place in the stream, so the other rows do not matter.
        places = case.ranks @ rng.integers(2**62, size=len(case.attributes))
        values, start = np.empty(case.rows.shape), rng.bit_generator.state
        for row, place in zip(values, places.tolist(), strict=True):
            rng.bit_generator.state = start
            cast("np.random.PCG64", rng.bit_generator).advance(place * len(row))
            rng.random(out=row)
        return Attributions(values)
