"""What whycheck may ask of a model. Each kind of model is a subclass in a file of its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches
from whycheck._errors import NotSupported
from whycheck.models.decision import DecisionRule
from whycheck.models.parts import Sum
from whycheck.tables.encoding import Encoding

if TYPE_CHECKING:
    from whycheck.models.network import Network

Output = Literal["probability", "logit", "raw"]
"""The scale that a model is asked in. One without probabilities gives its own numbers for the first
two. Its raw score is its own sum before any link: a margin, or the logarithm of a count."""
Kind = Literal["probability", "score", "margin"]
"""A score is one number a row, explained as it is. A margin is a classifier's decision function."""
UNSEEN_COLUMNS = (
    "it needs the model's encoded columns, and those are known only for a frame of numbers, or a "
    "Pipeline that encodes column by column and leaves no value missing"
)
CELLS_PER_CALL = 2**21
_LEAST_PROBABILITY = 1e-6
LARGEST_LOG_ODDS = float(np.log(1 / _LEAST_PROBABILITY - 1))
"""The cap on log-odds that are worked out from a probability, which may be 0 or 1."""


def by_class(values: Floats, kind: Kind) -> Floats:
    """Rows x classes, from a column for each, or from one for the second of two."""
    if values.shape[1] > 1:
        return values
    return np.hstack([-values if kind == "margin" else 1 - values, values])


@dataclass(frozen=True)
class Outputs:
    """What a model gives for a row, and how that names a class.

    There is a column for each class. A single number is the second of two columns.
    """

    classes: tuple[Any, ...]
    kind: Kind = "probability"
    cut: float | None = None
    """The second class is predicted above this. Without one, the largest column decides."""
    has_classes: bool = True
    """False for a quantity, such as a price."""
    score_is_probability: bool = False
    """Whether a score is the probability of the second class, and so has log-odds."""

    @classmethod
    def of_classes(cls, count: int) -> Self:
        """Probabilities of the classes 0, 1, ..."""
        return cls(tuple(range(count)))

    def decide(self, values: Floats) -> Indices:
        """The position of the class that each row's values point to."""
        if not self.has_classes:
            return np.ones(len(values), dtype=np.int64)
        if self.cut is not None:
            return (values[:, 1] > self.cut).astype(np.int64)
        return np.asarray(values.argmax(axis=1))

    def leads(self, values: Floats) -> Floats:
        """How far each row's values are from pointing to another class."""
        if self.cut is not None:
            return np.asarray(np.abs(values[:, 1] - self.cut))
        return np.asarray(np.diff(np.sort(values, axis=1)[:, -2:], axis=1)[:, 0])

    def unit(self, output: Output) -> str:
        """What the model's numbers are called when it is asked for `output`."""
        if output == "raw":
            return output
        has_logits = self.kind == "probability" or self.score_is_probability
        return "logit" if output == "logit" and has_logits else self.kind

    def rescaled(self, values: Floats, output: Output) -> Floats:
        """The model's own values as `output`, where log-odds stand in for logits."""
        if output == "raw" and self.kind != "margin":
            raise NotSupported("a raw score is known only from sums over whole attributes")
        if self.unit(output) != "logit":
            return values
        # Trees give exactly 0 and 1.
        clipped = values.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.asarray(np.log(clipped) - np.log1p(-clipped))


class EstimatorInputs(NamedTuple):
    """A library's own estimator, and some rows in the form that it takes."""

    estimator: Any
    inputs: Any
    owners: Indices
    """The attribute of each column, or -1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """A function from rows of codes to outputs.

    A kind of model writes `at_inputs`, and overrides whatever else it can offer. What it cannot
    offer raises `NotSupported`, so an explainer that needs it is skipped with the reason.
    """

    outputs: Outputs
    encoding: Encoding | None
    """The columns that the model computes on, where they are known."""
    by_column: bool = False
    """Whether `encoding` makes each of those columns an attribute of its own."""
    unread: str = ""
    """Why it is a black box, if it is one."""
    max_cached_states: ClassVar[int] = 2**63
    """With this many possible rows, asking the model again is faster than a cache."""

    @property
    def sizes(self) -> Indices:
        """The number of levels of each attribute."""
        return np.array([len(block) for block in self.require_encoding().blocks], dtype=np.int64)

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        """Rows x classes."""
        encoding = self.require_encoding()
        found = np.empty((len(rows), len(self.outputs.classes)))
        for batch in batches(len(rows), len(encoding.columns), CELLS_PER_CALL):
            found[batch] = self.at_inputs(encoding.transform(rows[batch]), output)
        return found

    @abstractmethod
    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        """Rows x classes, for encoded points that need not stand for any row."""

    def decide(self, rows: Codes) -> Indices:
        """The position of each row's predicted class."""
        return self.outputs.decide(self.deciding.predict(rows))

    @property
    def deciding(self) -> "Model":
        """The model whose outputs name this one's classes: itself, unless `predict` overrules."""
        return self

    def exact_outputs(self, rows: Codes) -> Floats:
        """Return the very outputs from which a parsed model's original takes its classes, ties too.

        They are NaN in each row for which only the original can tell how its sums round.
        """
        return np.full((len(rows), len(self.outputs.classes)), np.nan)

    @property
    def steps_per_row(self) -> float | None:
        """About the nanoseconds that `predict` takes, if it runs only whycheck's compiled code."""
        return None

    @property
    def used(self) -> Mask:
        """The attributes that may move the outputs. The others are known not to."""
        return np.ones(len(self.sizes), dtype=bool)

    def confirmed(self, rows: Codes, outputs: Floats) -> "Model":
        """Check a parsed model against the original's `outputs`. Return that if they differ."""
        return self

    def with_log_odds(self) -> "Model":
        """Return the model with log-odds for logits, where two classes have a raw score each."""
        return self

    def as_sum(self, output: Output) -> Sum | None:
        """That output, less a constant, if it is a sum over leaves or terms."""
        return None

    def decision_rule(self, cut: float | None) -> DecisionRule | None:
        """Its class as a rule on its sums, if it has any. `cut` is as in `Outputs`."""
        return None

    @property
    def network(self) -> "Network | None":
        """Its weights, if it is a stack of linear layers and ReLUs."""
        return None

    def require_network(self) -> "Network":
        if self.network is None:
            raise NotSupported("the model has no gradients")
        return self.network

    def require_encoding(self) -> Encoding:
        if self.encoding is None:
            raise NotSupported(UNSEEN_COLUMNS)
        return self.encoding

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        """Rows x columns: the gradient of each row's target logit."""
        return self.require_network().gradient(inputs, targets)

    def torch_logits(self, tensor: Any) -> Any:
        """The logits of a tensor of encoded rows, if the model is a torch module."""
        raise NotSupported("the model has no gradients")

    def trees(self, rows: Codes) -> EstimatorInputs:
        """The estimator that may hold trees, for a library that reads them."""
        raise NotSupported("the model is not made of trees")
