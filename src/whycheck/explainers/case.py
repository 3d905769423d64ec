"""What an explainer is given, and what it gives back."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Protocol, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.explainers.background import Background, Summary, cluster_centres
from whycheck.explainers.mixing import mix_counts
from whycheck.explainers.queries import FILLED_AT_ONCE, Output, Queries
from whycheck.explainers.sampling import Sampler
from whycheck.plugins.specs import labelled
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Attribute, sum_by_attribute

Made = TypeVar("Made")

CENTRES, SAMPLED_ROWS = 20, 128
MOST_CALLS = 2**17
"""The model calls that exact values for one row are worth."""
MAX_DIFFERING = 20
"""The most attributes in which two rows may differ, if all their mixes are to be held at once."""
_MOST_LOOK_UPS = 2**26
_TYPICAL_ROWS = 32


@dataclass(eq=False)
class Case:
    """One model, and the rows on which to explain it. Its explainers share it."""

    queries: Queries
    attributes: tuple[Attribute, ...]
    rows: Codes
    targets: Indices
    """The class to explain in each row."""
    training: Codes
    """The whole background."""
    seed: int
    summary: Summary = "kmeans"
    """Centres are the protocol of Tritscher et al., for uniform flags. They bias other tables."""
    geometry: Encoding | None = None
    """What the background is clustered in, if not the model's encoding."""
    own_sampler: Sampler | None = None
    """One that knows the model's outputs, or that another case of the same rows has."""
    detailed: bool = False
    """Whether base values and standard errors are wanted, which cost more."""
    _backgrounds: dict[tuple[int, Summary], Background] = field(default_factory=dict)
    _outputs: dict[Output, Floats] = field(default_factory=dict)
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Floats:
        return self.queries.encoding.transform(self.rows)

    @cached_property
    def seen(self) -> list[Codes]:
        """For each attribute, the codes that occur in training."""
        return [np.unique(codes) for codes in self.training.T]

    @cached_property
    def ranks(self) -> Indices:
        """The rows by their levels' places in training, which no other explained row can move."""
        ranks = []
        for seen, codes in zip(self.seen, self.rows.T, strict=True):
            ranks.append(np.where(np.isin(codes, seen), np.searchsorted(seen, codes), len(seen)))
        return np.column_stack(ranks)

    def row_seeds(self, rng: np.random.Generator) -> list[int]:
        """A seed for each row, from its own values, so that the other rows do not matter."""
        hashes = self.ranks @ rng.integers(2**62, size=len(self.attributes)) + rng.integers(2**62)
        seeds: list[int] = (hashes.view(np.uint64) >> np.uint64(32)).tolist()
        return seeds

    @cached_property
    def sampler(self) -> Sampler:
        return self.own_sampler or Sampler(self.attributes, self.training)

    @cached_property
    def whole(self) -> Background:
        """Every distinct row of training, weighted by its share."""
        positions, shares = self.sampler.whole
        return Background(self.training[positions], shares)

    def sample(self, size: int, rng: np.random.Generator) -> Background:
        positions, weights = self.sampler.draw(size, rng)
        return Background(self.training[positions], weights, "sample")

    def background(
        self, size: int | None = None, summary: Summary | None = None, *, usual: int = SAMPLED_ROWS
    ) -> Background:
        """That many real rows or centres; or the whole background, if it has no more rows.

        With no size: 20 centres; or all rows where exact values are affordable, else `usual` rows.
        """
        summary = summary or self.summary
        if size is None and summary == "rows" and self.affords_whole:
            return self.whole
        size = size or (CENTRES if summary == "kmeans" else usual)
        if len(self.whole.rows) <= size:
            return self.whole
        if (size, summary) not in self._backgrounds:
            encoding = self.geometry or self.queries.encoding
            self._backgrounds[size, summary] = (
                cluster_centres(self.training, encoding, size, self.seed)
                if summary == "kmeans"
                else self.sample(size, np.random.default_rng(self.seed))
            )
        return self._backgrounds[size, summary]

    def affordable(self, rows: Codes) -> Mask:
        """The rows for which every mix with every background row can be asked about."""
        if len(self.whole.rows) > MOST_CALLS:
            return np.zeros(len(rows), dtype=bool)
        counts, most = mix_counts(rows, self.whole.rows)
        return (counts <= self._most_mixes) & (most <= MAX_DIFFERING)

    @property
    def affords_whole(self) -> bool:
        """Whether the background's own rows are affordable. The explained rows have no say."""
        return self.typical_mixes * len(self.whole.rows) <= self._most_mixes

    @cached_property
    def typical_mixes(self) -> float:
        """The mean number of different mixes of two background rows."""
        rows = self.whole.rows
        rng = np.random.default_rng(0)
        some, others = (rng.permutation(rows)[:count] for count in (_TYPICAL_ROWS, 2**12))
        return float(mix_counts(some, others)[0].mean() / len(others))

    @property
    def _most_mixes(self) -> int:
        """In a small domain the model is asked once about all of it, and a mix is a look-up."""
        is_small = math.prod(map(len, self.seen)) <= FILLED_AT_ONCE
        return _MOST_LOOK_UPS if is_small else MOST_CALLS

    def training_outputs(self, output: Output) -> Floats:
        """Training rows x classes. They serve every explainer, so they count as nobody's cost."""
        if output == "probability" and self.sampler.outputs is not None:
            return self.sampler.outputs
        if output not in self._outputs:
            self._outputs[output] = self.queries.uncounted(self.training, output)
        return self._outputs[output]

    def of_rows(self, rows: Codes, targets: Indices) -> "Case":
        """Other rows of the same model, with the same background."""
        return replace(self, rows=rows, targets=targets, own_sampler=self.sampler, _shared={})

    def among(self, chosen: Mask | Indices | slice) -> "Case":
        return self.of_rows(self.rows[chosen], self.targets[chosen])

    def shared(self, make: Callable[["Case"], Made]) -> Made:
        """`make(self)`, worked out once for all explainers."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast("Made", self._shared[make])

    def by_attribute(self, by_column: Floats, *, magnitudes: bool = False) -> "Explanation":
        values = sum_by_attribute(by_column, self.queries.encoding.owners)
        return Explanation(values, magnitudes=magnitudes)


@dataclass(frozen=True, eq=False)
class Explanation:
    values: Floats
    """Rows x attributes, signed toward each row's target."""
    note: str = ""
    base: Floats | None = None
    """What each row's values start from, where it is not the background's or zero's output."""
    output: Output | None = None
    """What they add up to, where only the case decides it."""
    errors: Floats | None = None
    """Standard errors against the method's values for the whole background, where known."""
    background: Background | None = None
    """What absent attributes were taken from; where rows have their own samples, one of those."""
    exact: bool = False
    """Whether these are the exact Shapley values for the whole background."""
    magnitudes: bool = False
    """Whether each is a sum of its columns' absolute values."""


class Explainer(Protocol):
    @property
    def name(self) -> str:
        """Seeds the explainer, so two settings of one method draw the same random numbers."""

    @property
    def label(self) -> str:
        """The name in results, with any changed settings."""

    @property
    def perturbs(self) -> bool:
        """Whether it matters if the players are attributes or columns."""

    @property
    def additive(self) -> bool:
        """Whether a row's base value and attributions should add up to its output."""

    @property
    def from_zero(self) -> bool:
        """Whether it measures inputs against a baseline of zeros."""

    def fingerprint(self) -> str:
        """Changes when the explainer does, so that a run is not resumed with another."""

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation: ...


class Method(BaseModel):
    """A built-in explainer. Its fields are its settings, and its docstring is shown by `list`.

    Whatever it draws at random must serve every row, or come from `Case.row_seeds`, so that a
    row's attributions do not depend on which other rows are explained with it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
    name: ClassVar[str]
    perturbs: ClassVar[bool] = False
    additive: ClassVar[bool] = False

    @property
    def label(self) -> str:
        changed = self.model_dump(exclude_defaults=True)
        return labelled(self.name, changed)

    @property
    def from_zero(self) -> bool:
        return getattr(self, "baseline", None) == "zero"

    def fingerprint(self) -> str:
        return self.model_dump_json()

    @abstractmethod
    def explain(self, case: Case, rng: np.random.Generator) -> Explanation: ...
