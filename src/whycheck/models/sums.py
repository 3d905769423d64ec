"""Models whose output comes from a sum: over the leaves of trees, or over a term an attribute."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.models.decision import DecisionRule
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.formula import Formula, Sums
from whycheck.models.joint import JointSum
from whycheck.models.links import Affine, Link, Logistic, Logits, Softmax, Vote
from whycheck.models.model import EstimatorInputs, Model, Output, by_class
from whycheck.models.parsed import ParsedModel
from whycheck.models.parts import Sum

_MANY = 5_000
_DOUBTFUL = 1e-3
"""Bounds this far apart may hide an error. They are far wider than rounding ever is."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SumModel(ParsedModel):
    """A model that has been read. It answers about rows itself, and leaves the rest to that one."""

    parts: Sum
    formula: Formula
    scale: float = 1
    """The sums over the library's own raw scores."""
    is_forest: bool = False
    """Whether the library takes the mean of its trees' probabilities, by one sum and division."""
    # Past this, the cache has outgrown the processor's own.
    max_cached_states: ClassVar[int] = 2**22

    @property
    def sizes(self) -> Indices:
        return super().sizes if self.by_column else self.read.sizes

    @property
    def used(self) -> Mask:
        return super().used if self.by_column else self.parts.used

    @property
    def steps_per_row(self) -> float | None:
        is_compiled = all(link.is_compiled for link in self._links) and not self._asks_original
        is_compiled &= not (isinstance(self.parts, JointSum) and self.parts.asking)
        return self.parts.steps_per_row if is_compiled and not self.by_column else None

    def with_log_odds(self) -> Model:
        if not self.formula.ends_in(Softmax) or self.formula.width != 2:
            return self
        return replace(self, formula=self.formula.of_second_class())

    def as_sum(self, output: Output) -> Sum | None:
        if isinstance(self.parts, JointSum):
            return None
        if output not in self._as_sums:
            formula, count = self.formulas[output], self.parts.outputs
            matrix = formula.as_matrix(count) if formula else None
            is_same = matrix is not None and np.array_equal(matrix, np.eye(count))
            self._as_sums[output] = (
                None if matrix is None else self.parts if is_same else self.parts.times(matrix)
            )
        return None if self.by_column else self._as_sums[output]

    def decision_rule(self, cut: float | None) -> DecisionRule | None:
        count = self.formula.width
        if self.by_column:
            return None
        # A tie of whole votes is exact, and goes to the lower class. So it need not be judged.
        edge = self._vote / (2 * count + 2) if cut is None else 0
        if cut is None and count > 1:
            offsets = -edge * np.arange(count, dtype=float)
            return DecisionRule.of_largest(self.parts, self.formula, offsets)
        if cut is None:
            cut = 0 if self.outputs.kind == "margin" else 0.5 + edge
        return DecisionRule.of_cut(self.parts, self.formula, cut)

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        if self.by_column:
            return super().predict(rows, output)
        sums = self.parts.at(rows)
        values = self.from_sums(sums, output)
        if self._asks_original and (output != "raw" or self.formulas[output] is self.formula):
            low, high = (
                self.outputs.rescaled(by_class(end, self.outputs.kind), output)
                for end in self.formula.bounds(sums, sums)
            )
            if (is_open := (abs(high - low) > _DOUBTFUL).any(axis=1)).any():
                values[is_open] = self.read.predict(rows[is_open], output)
        return values

    def predict_within(self, rows: Codes) -> tuple[Floats, Floats | float]:
        if self.by_column or self._asks_original:
            return super().predict_within(rows)
        # It would not pay to set up the quicker way, which a single row takes if that was done.
        sums = self.parts.walk(rows) if 1 < len(rows) < _MANY else self.parts.at(rows)
        doubts = self._doubts(sums) if self.formula.is_steep else 0
        return self.from_sums(sums, "probability"), self.tolerance + doubts

    def exact_outputs(self, rows: Codes) -> Floats:
        # A forest adds up whole votes without rounding, in whatever order its threads end.
        # A wrapper's weight keeps their ties, but may round them past a cut.
        is_by_largest = not self.by_predict and self.outputs.cut is None
        if self._votes is None or self.by_column or not is_by_largest:
            return super().exact_outputs(rows)
        return by_class(self._votes.walk(rows) / (len(self._votes.roots) - 1), "probability")

    def from_sums(self, sums: Floats, output: Output) -> Floats:
        """Return rows x classes, from what `parts` gives."""
        if (formula := self.formulas[output]) is None:
            return self.outputs.rescaled(self.from_sums(sums, "probability"), output)
        return by_class(formula(sums), self.outputs.kind if formula is self.formula else "margin")

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        is_own = self.formulas[output] is self.formula
        return self.read.at_inputs(inputs, "probability" if is_own else output)

    def trees(self, rows: Codes) -> EstimatorInputs:
        return self.read.trees(rows)

    def _doubts(self, sums: Floats) -> Floats:
        low, high = self.formula.bounds(sums, sums)
        return np.asarray((high - low).max(axis=1))

    @cached_property
    def formulas(self) -> dict[Output, Formula | None]:
        """The formula of each output, unless that can only be worked out from the probability."""
        own, plain = self.formula, self._simplified
        is_sure = plain.ends_in(Logistic, Softmax) and not self._asks_original
        logits = plain.before(-1) if is_sure else None
        raw: Formula | None = plain.before(0).then(Affine(1 / self.scale))
        if not own.links and self.scale == 1:
            # An average of links has no one sum before them.
            raw = None if self._links and self.outputs.kind != "margin" else own
        elif own.width != len(own.offsets) or own.ends_in(Vote):
            raw = None
        if raw and any(isinstance(part, Vote | Logits) for part in raw.walk()):
            raw = own if self.outputs.kind == "margin" else None
        has_logits = self.outputs.unit("logit") == "logit"
        return {"probability": own, "logit": logits if has_logits else own, "raw": raw}

    @cached_property
    def _as_sums(self) -> dict[Output, Sum | None]:
        return {}

    @cached_property
    def _links(self) -> list[Link]:
        return [part for part in self.formula.walk() if not isinstance(part, Sums)]

    @cached_property
    def _simplified(self) -> Formula:
        return self.formula.simplified(lambda: tuple(self.parts.ranges()[:, None]))

    @cached_property
    def _asks_original(self) -> bool:
        """Whether only the original can say how a member's tie or saturated probability rounds."""
        return any(isinstance(part, Vote | Logits) for part in self._simplified.walk())

    @property
    def _vote(self) -> float:
        """One tree's share, in a forest whose every leaf has a single class; otherwise 0."""
        if (votes := self._votes) is None or np.isnan(votes.values[votes.nodes["left"] < 0]).any():
            return 0
        return 1 / (len(votes.roots) - 1)

    @cached_property
    def _votes(self) -> TreeEnsemble | None:
        """A forest with 0 or 1 for each class in a leaf of one class, and NaN in any other leaf."""
        parts, is_mean = self.parts, self.is_forest and self.outputs.kind == "probability"
        if not (is_mean and isinstance(parts, TreeEnsemble)):
            return None
        is_whole = np.isin(parts.values, [0, 1 / (len(parts.roots) - 1)]).all(axis=1, keepdims=True)
        return replace(parts, values=np.where(is_whole, parts.values > 0, np.nan))
