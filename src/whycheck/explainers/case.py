"""What an explainer is given, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from whycheck._arrays import Codes, Floats, Indices
from whycheck.explainers.background import Background, summarise
from whycheck.explainers.queries import Queries
from whycheck.plugins.specs import labelled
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
    _backgrounds: dict[int, Background] = field(default_factory=dict)
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Floats:
        return self.queries.encoding.transform(self.rows)

    def background(self, size: int) -> Background:
        if size not in self._backgrounds:
            encoding = self.queries.encoding
            self._backgrounds[size] = summarise(self.training, encoding, size, self.seed)
        return self._backgrounds[size]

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
