"""One model, the rows to explain and their background, which all explainers share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, distinct_rows
from whycheck._parallel import ParallelConfig
from whycheck.games.background import (
    Background,
    Sampler,
    Summary,
    cluster_centres,
    mix_counts,
    neutral_encoding,
)
from whycheck.games.queries import FILLED_AT_ONCE, Queries, QueryLog
from whycheck.models.model import Model, Output
from whycheck.parsing.user_model import UserModel
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Attribute, sum_by_attribute

Made = TypeVar("Made")
Arguments = ParamSpec("Arguments")
_Fact = Callable[Concatenate["Case", Arguments], Made]
CENTRES, SAMPLED_ROWS = 20, 128
MOST_CALLS = 2**17
"""The model calls that exact values for one row are worth."""
MAX_DIFFERING = 20
"""The most attributes in which two rows may differ, if all their mixes are to be held at once."""
_MOST_LOOK_UPS = 2**26
_TYPICAL_ROWS, _FIRST_ROWS = 32, 2**10
_ROWS_PER_THREAD = 4


def _kept_in(store: str) -> Callable[[_Fact[Arguments, Made]], _Fact[Arguments, Made]]:
    def keep(make: _Fact[Arguments, Made]) -> _Fact[Arguments, Made]:
        @wraps(make)
        def kept(case: "Case", /, *given: Arguments.args, **named: Arguments.kwargs) -> Made:
            facts, key = getattr(case, store), (make.__qualname__, *given, *named.items())
            if key not in facts:
                facts[key] = make(case, *given, **named)
            return cast("Made", facts[key])

        return kept

    return keep


def of_background(make: _Fact[Arguments, Made]) -> _Fact[Arguments, Made]:
    """Keep a fact that the explained rows have no say in, for a case and all made from it."""
    return _kept_in("_facts")(make)


def of_outputs(make: _Fact[Arguments, Made]) -> _Fact[Arguments, Made]:
    """Do as `of_background`, for a fact that also holds when the table gains levels."""
    return _kept_in("_summaries")(make)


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
    own_sampler: Sampler | None = None
    """One that knows the model's outputs, or that another case of the same rows has."""
    user: UserModel | None = None
    """The user's own model, if it is that. Its cases get base values and standard errors."""
    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    thinned_from: "Case | None" = None
    """The case of whose background `training` is a random part, if it is not the whole."""
    _cuts: dict[object, object] = field(default_factory=dict)
    _facts: dict[object, object] = field(default_factory=dict)
    _summaries: dict[object, object] = field(default_factory=dict)
    _shared: dict[object, object] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """The model itself, whose calls are neither counted nor cached."""
        return self.queries.model

    @cached_property
    def inputs(self) -> Floats:
        return self.queries.encoding.transform(self.rows)

    @property
    @of_background
    def seen(self) -> list[Codes]:
        """For each attribute, the codes that occur in training."""
        return [np.flatnonzero(np.bincount(each)).astype(np.int32) for each in self.training.T]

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

    @property
    @of_background
    def whole(self) -> Background:
        """Every distinct row of training, weighted by its share."""
        positions, shares = self.sampler.whole
        return Background(self.training[positions], shares)

    @cached_property
    def unweighted(self) -> Codes:
        """The training rows in proportion to their weights, for methods that take no weights."""
        # The sampler gives only positions, since under column players its rows have other codes.
        return self.training[self.sampler.in_proportion]

    def sample(self, size: int, rng: np.random.Generator) -> Background:
        positions, weights = self.sampler.draw(size, rng)
        return Background(self.training.take(positions, axis=0), weights, "sample")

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
        return self.whole if len(self.whole.rows) <= size else self._cut(size, summary, self.seed)

    # Not with the other facts, which would then grow with each request's seed.
    @_kept_in("_cuts")
    def _cut(self, size: int, summary: Summary, seed: int) -> Background:
        if summary == "rows":
            return self.sample(size, np.random.default_rng(seed))
        # A user's own encoding has no say in the clusters.
        neutral = self.user and neutral_encoding(self.user.table, self.training)
        return cluster_centres(self.unweighted, neutral or self.queries.encoding, size, seed)

    def affordable(self, rows: Codes) -> Mask:
        """The rows for which every mix with every background row can be asked about."""
        rows, others = self.levelled(rows), self.whole_levelled.rows
        is_affordable, width = np.full(len(rows), len(others) <= MOST_CALLS), rows.shape[1]
        if width <= MAX_DIFFERING and len(others) << width <= self._most_mixes:
            return is_affordable
        # A few background rows mostly suffice to show that a row is not.
        for some in (others[:_FIRST_ROWS], others):
            if is_affordable.any():
                counts, most = mix_counts(rows[is_affordable], some)
                are_few = (counts <= self._most_mixes) & (most <= MAX_DIFFERING)
                is_affordable[is_affordable] = are_few
        return is_affordable

    @property
    @of_background
    def used(self) -> Mask:
        """The attributes that the model is not known to ignore."""
        return self.model.used

    def levelled(self, rows: Codes) -> Codes:
        """Give the rows one level in each attribute that the model ignores, so that none differ."""
        return np.where(self.used, rows, self.training[0])

    @property
    @of_background
    def whole_levelled(self) -> Background:
        """`whole`, in which rows are merged if they differ only where the model does not look."""
        if self.used.all():
            return self.whole
        first, kinds = distinct_rows(rows := self.levelled(self.whole.rows))
        return Background(rows[first], np.bincount(kinds, self.whole.weights).astype(np.float64))

    @property
    def affords_whole(self) -> bool:
        """Whether the background's own rows are affordable. The explained rows have no say."""
        return self.typical_mixes * len(self.whole.rows) <= self._most_mixes

    @property
    @of_outputs
    def typical_mixes(self) -> float:
        """The mean number of different mixes of two background rows."""
        rows = self.whole.rows
        rng = np.random.default_rng(0)
        some, others = (rng.permutation(rows)[:count] for count in (_TYPICAL_ROWS, 2**12))
        return float(mix_counts(some, others)[0].mean() / len(others))

    @property
    @of_background
    def _most_mixes(self) -> int:
        """The mixes that one row may cost. In a small domain each is only a look-up."""
        is_small = math.prod(map(len, self.seen)) <= FILLED_AT_ONCE
        return _MOST_LOOK_UPS if is_small else MOST_CALLS

    @of_outputs
    def training_outputs(self, output: Output) -> Floats:
        """Training rows x classes. They serve every explainer, so they count as nobody's cost."""
        if output == "probability" and self.sampler.predict:
            return self.sampler.outputs
        return self.model.predict(self.training, output)

    @of_outputs
    def mean_output(self, output: Output) -> Floats:
        """The background's mean output for each class."""
        return np.average(self.training_outputs(output), axis=0, weights=self.sampler.weights)

    def of_rows(self, rows: Codes, targets: Indices) -> "Case":
        """Other rows of the same model, with the same background."""
        return replace(self, rows=rows, targets=targets, own_sampler=self.sampler, _shared={})

    def anew(self, rows: Codes, targets: Indices, seed: int, parallel: ParallelConfig) -> "Case":
        """Make a case that shares only the facts of the background, so that threads can."""
        fresh: dict[str, Any] = {"queries": Queries(self.model), "_cuts": {}, "_shared": {}}
        return replace(self, rows=rows, targets=targets, seed=seed, parallel=parallel, **fresh)

    def summarised_as(self, other: "Case") -> "Case":
        """Take over what another case knows of the same model and background in other codes."""
        return replace(self, own_sampler=other.sampler, _summaries=other._summaries)

    def thinned(self, size: int) -> "Case":
        """Return the same rows against so many of the background's, which are always the same."""
        positions, sampler, summaries = self._pool(size)
        kept: dict[str, Any] = {"_facts": self._pool_facts(size), "_summaries": summaries}
        kept |= {"training": self.training[positions], "_cuts": {}, "_shared": {}}
        return replace(self, own_sampler=sampler, thinned_from=self, **kept)

    @of_outputs
    def _pool(self, size: int) -> tuple[Indices, Sampler, dict[object, object]]:
        every = np.arange(len(self.training))[self.sampler.in_proportion]
        positions = np.random.default_rng(0).choice(every, size, replace=False)
        training = self.sampler.training[positions]
        return positions, replace(self.sampler, training=training, weights=None), {}

    @of_background
    def _pool_facts(self, size: int) -> dict[object, object]:
        return {}

    def among(self, chosen: Mask | Indices | slice) -> "Case":
        return self.of_rows(self.rows[chosen], self.targets[chosen])

    def reseeded(self, seed: int) -> "Case":
        """The same rows, with the samples of the background that this seed gives."""
        return replace(self.of_rows(self.rows, self.targets), seed=seed)

    def for_each_row(self, work: Callable[[Queries, Iterable[int]], None]) -> None:
        """Has `work` deal with the rows at some positions, until it has dealt with all.

        Where the model is compiled and has no cache to share, threads take a few rows each.
        """
        positions, log, ended = range(len(self.rows)), self.queries.log, Event()
        if self.parallel.jobs == 1 or self.model.steps_per_row is None or self.queries.is_cached:
            work(self.queries, self.parallel.tracked(positions, len(positions)))
            return

        def alone(part: slice) -> int:
            work(queries := Queries(self.model, QueryLog(ended)), positions[part])
            return queries.log.count

        parts = list(batches(len(positions), 1, _ROWS_PER_THREAD))
        for count in self.parallel.map(alone, parts, ended):
            log.record_evaluated(count)

    def shared(self, make: Callable[["Case"], Made]) -> Made:
        """`make(self)`, worked out once for all explainers."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast("Made", self._shared[make])

    def by_attribute(self, by_column: Floats) -> Floats:
        """Rows x attributes: the sum of each attribute's encoded columns."""
        return sum_by_attribute(by_column, self.queries.encoding.owners)


def column_case(case: Case) -> Case:
    """The same model and rows, with every column an attribute of its own."""
    encoding = case.model.require_encoding()
    found = [np.unique(each, return_inverse=True) for block in encoding.blocks for each in block.T]

    def split(rows: Codes) -> Codes:
        by_column = zip(found, encoding.owners, strict=True)
        columns = [positions[rows[:, owner]] for (_, positions), owner in by_column]
        return np.stack(columns, axis=1).astype(np.int32)

    blocks = tuple(values[:, None] for values, _ in found)
    attributes = tuple(
        Attribute(name, pd.DataFrame(block, columns=[name]), bool(numeric))
        for name, block, numeric in zip(encoding.columns, blocks, encoding.continuous, strict=True)
    )
    apart = Encoding(blocks, encoding.columns, encoding.continuous)
    queries = Queries(replace(case.model, encoding=apart, by_column=True), case.queries.log)
    rows, training = split(case.rows), split(case.training)
    return Case(
        queries,
        attributes,
        rows,
        case.targets,
        training,
        case.seed,
        case.summary,
        own_sampler=case.sampler,
        parallel=case.parallel,
    )
