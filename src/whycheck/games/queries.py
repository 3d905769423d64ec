"""The query layer: how explainers ask a model, and the log of what they asked."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property, partial
from threading import Event
from typing import TypeVar

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled, distinct_words, packed
from whycheck.games.cache import MAX_STATES, PredictionCache
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.mixes import pays_to_share_paths, sum_mixes
from whycheck.models.model import Model, Output
from whycheck.models.network import Slope
from whycheck.models.sums import SumModel
from whycheck.tables.encoding import Encoding

SAMPLE_SIZE = 4_096
Tag = TypeVar("Tag")
_Answered = tuple[tuple[Indices, Indices], Floats]
"""Some pairs of rows, and for each of their masks a place in the outputs that follow."""
_ROWS_PER_CALL = 2**15
_KEYS_PER_BATCH, _MIXES_PER_BATCH = 2**18, 2**22
# Up to this many states, asking about all of them costs less than finding out which are needed.
FILLED_AT_ONCE = 2**16


class QueryLog:
    """Counts the rows that an explainer sends to the model, and keeps a sample of them.

    Every row is kept with one probability, which halves whenever the sample grows too large.
    Once `ended` is set, the next query raises, which stops a thread whose work nobody awaits.
    """

    def __init__(self, ended: Event | None = None) -> None:
        self._is_paused, self._ended = False, ended
        self.clear()

    def clear(self) -> None:
        self.count = 0
        """Repeats included."""
        self.evaluated = 0
        """Those that the model itself had to work out."""
        self._rate, self._all_seen = 1.0, True
        self._kept: list[Floats] = []
        self._is_doubtful = [np.zeros(0, dtype=bool)]
        """For each sampled row, whether it may be impossible. Only those rows are kept."""
        self._rng = np.random.default_rng(0)

    def record(self, count: int, inputs_at: Callable[[Indices], Floats] | None) -> None:
        """Counts rows. `inputs_at` encodes those at some positions, unless all are possible."""
        if self._is_paused:
            return
        self._add(count)
        while self.count * self._rate > SAMPLE_SIZE:
            self._rate /= 2
            is_doubtful = np.concatenate(self._is_doubtful)
            stays = self._rng.random(len(is_doubtful)) < 0.5
            self._is_doubtful = [is_doubtful[stays]]
            self._kept = self._kept and [np.concatenate(self._kept)[stays[is_doubtful]]]
        chosen = np.arange(count if self._rate == 1 else 0)
        if self._rate < 1 and (drawn := self._rng.binomial(count, self._rate)):
            chosen = self._rng.integers(count, size=drawn)
        self._is_doubtful.append(np.full(len(chosen), inputs_at is not None))
        if inputs_at and len(chosen):
            self._kept.append(inputs_at(chosen))

    def record_inputs(self, inputs: Floats) -> None:
        """Encoded rows that the model works out, each of them."""
        self.record(len(inputs), inputs.__getitem__)
        self.evaluated += len(inputs)

    def record_evaluated(self, count: int) -> None:
        """Count mixes of whole attributes that the model works out, each of them."""
        self._add(count)
        self.evaluated += count

    def _add(self, count: int) -> None:
        if self._ended and self._ended.is_set():
            raise CancelledError
        self.count += count

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops recording, for a shortcut to queries that are recorded already."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def count_unseen(self, count: int) -> None:
        """Rows that reach the model in a form other than encoded columns."""
        self.count += count
        self.evaluated += count
        self._all_seen = False

    def impossible_share(self, encoding: Encoding) -> float | None:
        if not self._all_seen:
            return None
        if not self._kept:
            return 0.0
        impossible = encoding.impossible(np.concatenate(self._kept))
        return float(impossible.sum() / sum(map(len, self._is_doubtful)))


class Queries:
    """Answers questions about rows, asking the model about each distinct row once where it can."""

    def __init__(self, model: Model, log: QueryLog | None = None) -> None:
        self.model, self.log, self.sizes = model, log or QueryLog(), model.sizes
        self.states = math.prod(self.sizes.tolist())
        self._caches: dict[Output, PredictionCache] = {}

    @cached_property
    def encoding(self) -> Encoding:
        """The model's columns; or, where those are unknown, a column of codes an attribute."""
        return self.model.encoding or _codes_as_columns(self.sizes)

    @property
    def tabulated(self) -> bool:
        """Whether the domain is small enough to ask about all of it."""
        return self.states <= FILLED_AT_ONCE

    @property
    def is_cached(self) -> bool:
        return self.states < min(self.model.max_cached_states, MAX_STATES)

    def at(self, rows: Codes, output: Output = "probability") -> Floats:
        """Rows x classes."""
        self.record(len(rows), rows.__getitem__)
        cached = self._cache(output)
        if cached:
            return cached.look_up(rows @ cached.strides)
        return _predict(self.model, self.log, output, rows)

    @cached_property
    def deciding(self) -> "Queries":
        """The layer over `model.deciding`, with the same log."""
        model = self.model.deciding
        return self if model is self.model else Queries(model, self.log)

    def at_each(
        self, requests: Iterable[tuple[Tag, Codes]], output: Output
    ) -> Iterator[tuple[Tag, Floats]]:
        """`at` for many small requests, which reach the model in few calls."""
        return _gathered(requests, partial(self.at, output=output))

    def whole_table(self, output: Output) -> tuple[Floats, Indices]:
        """Classes x states, and the strides that give a row's state. Only if `tabulated`."""
        cached = self._cache(output)
        assert cached is not None
        return np.ascontiguousarray(cached.whole_table().T), cached.strides

    def at_inputs(self, inputs: Floats, output: Output) -> Floats:
        """Rows x classes, for encoded points that need not stand for any row."""
        self.log.record_inputs(inputs)
        return self.model.at_inputs(inputs, output)

    def gradient(self, inputs: Floats, targets: Indices, slope: Slope | None = None) -> Floats:
        """The gradient of each row's target logit; with a `slope`, that of LRP or DeepLIFT."""
        self.log.record_inputs(inputs)
        if slope is None:
            return self.model.gradient(inputs, targets)
        return self.model.require_network().gradient(inputs, targets, slope)

    def mixed(
        self,
        rows: Codes,
        targets: Indices,
        masks: Mask,
        background: Codes,
        weights: Floats,
        output: Output,
    ) -> Floats:
        """Rows x masks: `sum(w * f(where(mask, row, other))[target])` over the background."""
        if self.tabulated and self.states <= len(rows) * len(masks) * len(background):
            self._record_mixes(rows, masks, background)
            table, strides = self.whole_table(output)
            own, others = (
                np.ascontiguousarray((each * strides).T, dtype=np.int32)
                for each in (rows, background)
            )
            return weighted_look_up(table, targets, own, masks, others, weights).T
        values = np.zeros((len(rows), len(masks)))
        for some, part, outputs in self.mixes(rows, targets, masks, background, output):
            values[some] += weights[part] @ outputs
        return values

    def mixes(
        self, rows: Codes, targets: Indices, masks: Mask, background: Codes, output: Output
    ) -> Iterator[tuple[slice, slice, Floats]]:
        """`f(where(mask, row, other))[target]`, in pieces of rows x background rows x masks.

        Each piece comes with its rows and its background rows.
        """
        self._record_mixes(rows, masks, background)
        cached = self._cache(output)
        cost, budget = len(masks), _KEYS_PER_BATCH
        if not cached:
            cost, budget = max(masks.shape), _MIXES_PER_BATCH
        for others in batches(len(background), cost, budget):
            chosen = background[others]
            # A row's number in the domain is a sum over attributes, so it splits into two parts.
            filled = masked_sums(chosen * cached.strides, ~masks) if cached else None
            for some in batches(len(rows), len(chosen) * cost, budget):
                own, toward = rows[some], targets[some]
                if cached is None or filled is None:
                    yield some, others, self._mixed_by_pair(own, toward, masks, chosen, output)
                    continue
                keys = masked_sums(own * cached.strides, masks)[:, None] + filled
                outputs = cached.look_up(keys.ravel()).reshape(*keys.shape, -1)
                yield some, others, outputs[np.arange(len(keys)), :, :, toward]

    def record(self, count: int, rows_at: Callable[[Indices], Codes]) -> None:
        """Logs queries about rows of codes, which `rows_at` gives at some of the positions."""
        if self.model.by_column:
            self.log.record(count, lambda chosen: self.encoding.transform(rows_at(chosen)))
        else:
            # Any mix of whole attributes is possible, so it need not be encoded to find out.
            self.log.record(count, None)

    def _record_mixes(self, rows: Codes, masks: Mask, background: Codes) -> None:
        def rows_at(chosen: Indices) -> Codes:
            row, mask, other = np.unravel_index(chosen, (len(rows), len(masks), len(background)))
            return np.where(masks[mask], rows[row], background[other])

        self.record(len(rows) * len(masks) * len(background), rows_at)

    def _mixed_by_pair(
        self, rows: Codes, targets: Indices, masks: Mask, background: Codes, output: Output
    ) -> Floats:
        """Rows hardly repeat here, but masks that differ only where two rows agree still do."""
        own, other = np.divmod(np.arange(len(rows) * len(background)), len(background))
        values, words = np.empty((len(own), len(masks))), packed(masks).view(np.int64)
        differs = packed((rows[:, None] != background).reshape(len(own), -1)).view(np.int64)
        order = np.argsort(distinct_words(differs)[1], kind="stable")
        parts = [order[some] for some in batches(len(own), len(masks), _ROWS_PER_CALL)]

        def requests() -> Iterator[tuple[tuple[Indices, Indices], Codes]]:
            for pairs in parts:
                firsts, seconds = rows[own[pairs]], background[other[pairs]]
                mixes, places = distinct_mixes(masks, words, firsts, seconds, differs[pairs])
                yield (pairs, places), mixes

        def along_shared_paths(model: SumModel, trees: TreeEnsemble) -> Iterator[_Answered]:
            for pairs in parts:
                sums = sum_mixes(trees, rows[own[pairs]], background[other[pairs]], masks)
                self.log.evaluated += sum(len(distinct_words(words & differs[n])[0]) for n in pairs)
                places = np.arange(len(sums)).reshape(len(pairs), -1)
                yield (pairs, places), model.from_sums(sums, output)

        model = self.model
        answers = _gathered(requests(), partial(_predict, model, self.log, output))
        if (
            isinstance(model, SumModel)
            and model.steps_per_row
            and isinstance(model.parts, TreeEnsemble)
            and pays_to_share_paths(model.parts, len(masks))
        ):
            answers = along_shared_paths(model, model.parts)
        for (pairs, places), outputs in answers:
            values[pairs] = outputs.T.take(places + len(outputs) * targets[own[pairs], None])
        return values.reshape(len(rows), len(background), len(masks))

    def _cache(self, output: Output) -> PredictionCache | None:
        if output not in self._caches and self.is_cached:
            # Not a method, whose cycle would keep the cache's memory until a collection.
            predict = partial(_predict, self.model, self.log, output)
            self._caches[output] = PredictionCache(
                predict, self.sizes, len(self.model.outputs.classes)
            )
        return self._caches.get(output)


def _predict(model: Model, log: QueryLog, output: Output, rows: Codes) -> Floats:
    log.evaluated += len(rows)
    return model.predict(rows, output)


def _codes_as_columns(sizes: Indices) -> Encoding:
    blocks = tuple(np.arange(size, dtype=np.float64)[:, None] for size in sizes)
    return Encoding(blocks, ("",) * len(sizes), np.zeros(len(sizes), dtype=bool))


def _gathered(
    requests: Iterable[tuple[Tag, Codes]], answer: Callable[[Codes], Floats]
) -> Iterator[tuple[Tag, Floats]]:
    """A call to a forest or a Pipeline costs milliseconds, however few rows it is about."""
    pending = iter(requests)
    while True:
        tags, pieces, ends = [], [], [0]
        for tag, rows in pending:
            tags.append(tag)
            pieces.append(rows)
            ends.append(ends[-1] + len(rows))
            # A large request gains less from company than it costs to copy.
            if ends[-1] >= _ROWS_PER_CALL or len(rows) >= _ROWS_PER_CALL // 2:
                break
        if not tags:
            return
        gathered = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
        yield from zip(tags, np.split(answer(gathered), ends[1:-1]), strict=True)


@compiled
def distinct_mixes(
    masks: Mask, words: Indices, rows: Codes, others: Codes, differs: Indices
) -> tuple[Codes, Indices]:
    """Mixes and places, where `mixes[places[n]] == np.where(masks, rows[n], others[n])`.

    No pair has the same mix twice. `words` is the masks, and `differs` is `rows != others`, packed.
    It is quickest where pairs that differ in the same attributes follow one another.
    """
    mixes = np.empty((len(rows) * len(masks), rows.shape[1]), dtype=np.int32)
    places, count = np.empty((len(rows), len(masks)), dtype=np.int64), 0
    for pair in range(len(rows)):
        row, other = rows[pair], others[pair]
        if not pair or (differs[pair] != differs[pair - 1]).any():
            first, kinds = distinct_words(words & differs[pair])
        places[pair] = count + kinds
        for mask in first:
            for n in range(len(row)):
                mixes[count, n] = other[n] + masks[mask, n] * (row[n] - other[n])
            count += 1
    return mixes[:count], places


@compiled
def masked_sums(terms: Indices, masks: Mask) -> Indices:
    """`terms @ masks.T`, for which NumPy has no fast integer routine."""
    sums = np.zeros((len(terms), len(masks)), dtype=np.int64)
    by_player = np.ascontiguousarray(masks.T)
    for row in range(len(terms)):
        for player in range(len(by_player)):
            term = terms[row, player]
            if term:
                for mask in range(len(masks)):
                    sums[row, mask] += term if by_player[player, mask] else 0
    return sums


@compiled
def weighted_look_up(
    table: Floats, targets: Indices, rows: Codes, masks: Mask, others: Codes, weights: Floats
) -> Floats:
    """Masks x rows: `sum(w * table[target, where(mask, row, other).sum()])` over the others.

    `rows` and `others` are attributes x rows, and a column's sum is its place in the table. Under
    one mask, rows that agree inside it share their answer, and others that agree outside it merge.
    """
    values, flat = np.empty((len(masks), len(targets))), table.ravel()
    merged, known, known_for = np.zeros(table.shape[1]), np.zeros(len(flat)), np.full(len(flat), -1)
    # A line for each number of attributes kept so far, which serves all masks that start alike.
    lines, width = masks.shape[1] + 1, len(weights) + 1
    kept, counts = np.empty((lines, len(targets)), np.int32), np.full(lines, len(weights))
    places, members = np.empty((2, lines, width), np.uint32)
    shares, distinct = np.empty((lines, width)), np.empty(len(targets) + 1, np.uint32)
    # The members of a merged group agree in all that is still to come, so one stands for them.
    kept[0], shares[0, :-1] = targets * table.shape[1], weights
    places[0, :-1], members[0] = others.sum(axis=0), np.arange(width)
    for mask in range(len(masks)):
        line, is_alike, needed = 0, mask > 0, 0
        for attribute in range(masks.shape[1]):
            is_alike &= masks[mask, attribute] == masks[mask - 1, attribute]
            line += masks[mask, attribute]
            if masks[mask, attribute] and not is_alike:
                for row in range(len(targets)):
                    kept[line, row] = kept[line - 1, row] + rows[attribute, row]
                before, count = line - 1, 0
                for other in range(counts[before]):
                    term = others[attribute, members[before, other]]
                    places[line, other] = places[before, other] - term
                    merged[places[line, other]] += shares[before, other]
                for other in range(counts[before]):
                    place, at = places[line, other], np.uint64(count)
                    places[line, at], members[line, at] = place, members[before, other]
                    shares[line, at] = merged[place]
                    count, merged[place] = count + (merged[place] > 0), 0
                counts[line] = count
        # Listed without a branch, which the processor could not foresee. An unsigned index spares
        # the check for a negative one.
        for place in kept[line].view(np.uint32):
            distinct[needed] = place
            needed, known_for[place] = needed + (known_for[place] != mask), mask
        for place in distinct[:needed]:
            total, own = 0.0, flat[place:]
            for other in range(counts[line]):
                total += shares[line, other] * own[places[line, other]]
            known[place] = total
        for row, place in enumerate(kept[line].view(np.uint32)):
            values[mask, row] = known[place]
    return values
