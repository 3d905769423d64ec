"""What an explainer is given, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Protocol, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from whycheck._arrays import Codes, Floats, Indices
from whycheck.explainers.background import Background, summarise
from whycheck.explainers.queries import Output, Queries
from whycheck.plugins.specs import labelled
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Attribute, sum_by_attribute

Made = TypeVar("Made")


@dataclass(eq=False)
class Case:
    """One model, and the rows on which to explain it. Its explainers share it."""

    queries: Queries
    attributes: tuple[Attribute, ...]
    rows: Codes
    targets: Indices
    """The class to explain in each row."""
    training: Codes
    seed: int
    geometry: Encoding | None = None
    """What the background is clustered in, if not the model's encoding."""
    detailed: bool = False
    """Whether base values and standard errors are wanted, which cost more."""
    _backgrounds: dict[int, Background] = field(default_factory=dict)
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Floats:
        return self.queries.encoding.transform(self.rows)

    @cached_property
    def ranks(self) -> Indices:
        """The rows by their levels' places in training, which no other explained row can move."""
        ranks = []
        for seen, codes in zip(map(np.unique, self.training.T), self.rows.T, strict=True):
            ranks.append(np.where(np.isin(codes, seen), np.searchsorted(seen, codes), len(seen)))
        return np.column_stack(ranks)

    def background(self, size: int) -> Background:
        if size not in self._backgrounds:
            encoding = self.geometry or self.queries.encoding
            self._backgrounds[size] = summarise(self.training, encoding, size, self.seed)
        return self._backgrounds[size]

    def of_rows(self, rows: Codes, targets: Indices) -> "Case":
        """Other rows of the same model, with the same background."""
        return replace(self, rows=rows, targets=targets, _shared={})

    def shared(self, make: Callable[["Case"], Made]) -> Made:
        """`make(self)`, worked out once for all explainers."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast("Made", self._shared[make])

    def by_attribute(self, by_column: Floats) -> "Explanation":
        return Explanation(sum_by_attribute(by_column, self.queries.encoding.owners))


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
    """Standard errors, if the case wants them and the method has them."""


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

    Whatever it draws at random must serve every row, so that a row's attributions do not depend
    on which other rows are explained with it.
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
