"""The kinds of sum: over the leaves of trees, over a term for each attribute, or over both."""

from dataclasses import dataclass

import numpy as np

from whycheck._arrays import Codes, Floats, Mask
from whycheck.models.additive import Additive
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.joint import JointSum


@dataclass(frozen=True, eq=False)
class TreesAndTerms:
    """Adds up trees and terms, which have the same outputs."""

    trees: TreeEnsemble
    terms: Additive

    @property
    def outputs(self) -> int:
        return self.terms.outputs

    @property
    def steps_per_row(self) -> float:
        return self.trees.steps_per_row + self.terms.steps_per_row

    @property
    def used(self) -> Mask:
        return self.trees.used | self.terms.used

    def at(self, rows: Codes) -> Floats:
        return self.trees.at(rows) + self.terms.at(rows)

    def walk(self, rows: Codes) -> Floats:
        return self.trees.walk(rows) + self.terms.at(rows)

    def times(self, matrix: Floats) -> "TreesAndTerms":
        return TreesAndTerms(self.trees.times(matrix), self.terms.times(matrix))

    def ranges(self) -> Floats:
        return self.trees.ranges() + self.terms.ranges()

    def probes(self, rows: Codes, rng: np.random.Generator) -> Codes:
        return np.vstack([self.trees.probes(rows, rng), self.terms.probes(rows, rng)])


Sum = TreeEnsemble | Additive | TreesAndTerms | JointSum
"""It has an output for each class, or one for the second of two; or so for each of its members."""
