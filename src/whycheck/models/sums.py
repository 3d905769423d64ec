"""Models whose output comes from a sum: over the leaves of trees, or over a term an attribute."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from scipy.special import expit, logit

from whycheck._arrays import Codes, Floats, Indices, batches, independent_rows
from whycheck._errors import NotSupported
from whycheck.models.columns import Columns
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.model import (
    CELLS_PER_CALL,
    DecisionRule,
    EstimatorInputs,
    Model,
    Output,
    Outputs,
    Sum,
    by_class,
)
from whycheck.models.network import softmax
from whycheck.models.parsed import MISREAD, ParsedModel

Link = Literal["identity", "logistic", "softmax", "exponential"]
"""What turns the sums into outputs."""
_LINKS: dict[Link, Callable[[Floats], Floats]] = {
    "identity": np.asarray,
    "logistic": expit,
    "softmax": softmax,
    "exponential": np.exp,
}
_PROBES, _MANY = 500, 5_000
DOUBLE_ROUNDING, SINGLE_ROUNDING = 1e-9, float(np.finfo(np.float32).eps)


class ParsedSum(Protocol):
    """What a reader makes of a library's estimator."""

    @property
    def rounding(self) -> float:
        """How far the library's sums may be off, as a share of the largest."""

    @property
    def link(self) -> Link | None:
        """What gives its probabilities, or else its prediction. None if that is not known."""

    @property
    def scale(self) -> float:
        """The sums over the library's own raw scores."""

    def numbers(self, inputs: Any) -> Floats:
        """The columns that the estimator computes on, from the inputs that it takes."""

    def margins(self, inputs: Any) -> Floats:
        """The library's own sums."""

    def over(self, columns: Columns) -> Sum:
        """The sum as a function of attributes, less its constant."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SumModel(ParsedModel):
    """A model that has been read. It answers about rows itself, and leaves the rest to that one."""

    parts: Sum
    offsets: Floats
    link: Link
    # Past this, the cache has outgrown the processor's own.
    max_cached_states: ClassVar[int] = 2**22

    @property
    def sizes(self) -> Indices:
        return super().sizes if self.by_column else self.read.sizes

    @property
    def steps_per_row(self) -> float | None:
        return None if self.by_column else self.parts.steps_per_row

    def with_log_odds(self) -> Model:
        if self.link != "softmax" or self.parts.outputs != 2:
            return self
        parts, offsets = self.parts.difference(), np.diff(self.offsets)
        return replace(self, parts=parts, offsets=offsets, link="logistic")

    def as_sum(self, output: Output) -> Sum | None:
        is_logit = self.outputs.unit(output) == "logit"
        is_sum = self._sums_logits if is_logit else self.link == "identity"
        return self.parts if is_sum and not self.by_column else None

    @property
    def before_link(self) -> Model | None:
        if self.link == "identity":
            return None
        return replace(self, link="identity", outputs=Outputs(self.outputs.classes, "margin"))

    def decision_rule(self, cut: float | None) -> DecisionRule | None:
        count = self.parts.outputs
        if self.by_column:
            return None
        # A tie of whole votes is exact, and goes to the lower class. So it need not be judged.
        edge = self._vote / (2 * count + 2) if cut is None else 0
        if cut is None and count > 1:
            offsets = self.offsets - edge * np.arange(count)
            return DecisionRule(self.parts, np.eye(count), offsets, 2 * count * self.tolerance)
        if cut is None:
            cut = 0 if self.outputs.kind == "margin" else 0.5 + edge
        # The sum at which the output reaches the cut, and how fast the output moves there.
        if self._sums_logits:
            least, slope = float(logit(cut)), cut * (1 - cut)
        elif self.link == "exponential":
            least, slope = float(np.log(cut)) if cut > 0 else 0, cut
        else:
            least, slope = cut, 1
        if slope <= 0:
            return None
        weights = np.array([-1.0 if self.link == "softmax" else 0.0, 1.0])[-count:]
        slack = 2 * self.tolerance / slope
        return DecisionRule.above(self.parts, weights, least - self.offsets @ weights, slack)

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        if self.by_column:
            return super().predict(rows, output)
        return self._from_sums(self.parts.at(rows), output)

    def predict_once(self, rows: Codes) -> Floats:
        return (
            self._from_sums(self.parts.walk(rows), "probability")
            if len(rows) < _MANY
            else self.predict(rows)
        )

    def _from_sums(self, sums: Floats, output: Output) -> Floats:
        sums = sums + self.offsets
        if self._sums_logits and self.outputs.unit(output) == "logit":
            return by_class(sums, "margin")
        values = by_class(_LINKS[self.link](sums), self.outputs.kind)
        return self.outputs.rescaled(values, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.read.at_inputs(inputs, output)

    def trees(self, rows: Codes) -> EstimatorInputs:
        return self.read.trees(rows)

    @property
    def _sums_logits(self) -> bool:
        return self.link in ("logistic", "softmax")

    @property
    def _vote(self) -> float:
        """One tree's share, in a forest whose every leaf has a single class; otherwise 0."""
        parts, is_mean = self.parts, self.link == "identity" and self.outputs.kind == "probability"
        if not (is_mean and isinstance(parts, TreeEnsemble)):
            return 0
        trees = len(parts.roots) - 1
        votes = trees * parts.values[parts.nodes["left"] < 0]
        return 1 / trees if (np.minimum(abs(votes), abs(votes - 1)) < 1e-12).all() else 0

    @classmethod
    def checked(
        cls,
        model: Model,
        parsed: ParsedSum,
        link: Link,
        inputs: Callable[[Codes], Any],
        rows: Codes,
    ) -> Self:
        """Return the model as parsed, if that gives the library's sums and the model's outputs.

        It is tried on some of these rows, on mixes of them, and on both sides of its splits.
        """
        parts = parsed.over(Columns(lambda some: parsed.numbers(inputs(some)), model.sizes))
        rng = np.random.default_rng(0)
        some = rows[rng.permutation(len(rows))[:_PROBES]]
        probes = np.vstack([some, independent_rows(rows, _PROBES, rng), parts.probes(some, rng)])
        pieces = batches(len(probes), np.shape(inputs(probes[:1]))[1], CELLS_PER_CALL)
        margins = np.concatenate([parsed.margins(inputs(probes[piece])) for piece in pieces])
        margins, sums = margins.reshape(len(probes), -1), parts.walk(probes)
        if margins.shape != sums.shape:
            raise NotSupported("it has another number of outputs than was read")
        offsets, slack = np.median(margins - sums, axis=0), parsed.rounding * abs(margins).max()
        if not np.allclose(sums + offsets, margins, rtol=0, atol=slack):
            raise NotSupported(MISREAD)
        expected = model.predict(probes)
        # The exponential turns an error of the sum into a share of the output.
        largest = abs(expected).max()
        tolerance = slack * (largest if link == "exponential" else 1) + parsed.rounding * largest
        with np.errstate(over="ignore"):
            outputs = by_class(_LINKS[link](sums + offsets), model.outputs.kind)
        if outputs.shape != expected.shape or not np.allclose(outputs, expected, 0, tolerance):
            raise NotSupported(MISREAD)
        return cls(
            outputs=model.outputs,
            encoding=model.encoding,
            read=model,
            parts=parts,
            offsets=offsets,
            link=link,
            tolerance=tolerance,
        )
