"""The query layer: the one way from an explainer to the model."""

import math
from functools import partial
from typing import Literal

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled, distinct_rows, packed
from whycheck._errors import NotSupported
from whycheck.explainers.memory import MAX_STATES, Memory
from whycheck.models.network import Network, Slope, relu_slope
from whycheck.models.protocol import Model
from whycheck.tables.encoding import Encoding

Output = Literal["probability", "logit"]

_CELLS_PER_BATCH = 2**17
_KEYS_PER_BATCH = 2**18
# Up to this many states, asking about all of them costs less than finding out which are needed.
_FILLED_AT_ONCE = 2**16


class Queries:
    """Answers questions about rows, asking the model about each distinct row once where it can."""

    def __init__(self, model: Model, encoding: Encoding, classes: int) -> None:
        self._model, self._classes = model, classes
        self.encoding = encoding
        self.sizes = np.array([len(block) for block in encoding.blocks], dtype=np.int64)
        self.states = math.prod(self.sizes.tolist())
        self.asked = 0
        """Rows that explainers have asked about, repeats included."""
        self._memories: dict[Output, Memory] = {}

    def at(self, rows: Codes, output: Output = "probability") -> Floats:
        """Rows x classes."""
        self.asked += len(rows)
        memory = self._memory(output)
        return memory.look_up(rows @ memory.strides) if memory else self._predict(output, rows)

    def at_inputs(self, inputs: Floats, output: Output) -> Floats:
        """Rows x classes, for encoded points that need not stand for any row."""
        self.asked += len(inputs)
        return self._ask(inputs, output)

    def gradient(self, inputs: Floats, targets: Indices, slope: Slope = relu_slope) -> Floats:
        self.asked += len(inputs)
        return self.network.gradient(inputs, targets, slope)

    @property
    def network(self) -> Network:
        if not isinstance(self._model, Network):
            raise NotSupported("the model has no gradients")
        return self._model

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
        asked = len(rows) * len(masks) * len(background)
        self.asked += asked
        memory = self._memory(output)
        if memory is None:
            return self._mixed_by_pair(rows, targets, masks, background, weights, output)
        # A row's number in the domain is a sum over attributes, so it splits into two parts.
        kept = _masked_sums(rows * memory.strides, masks)
        filled = np.ascontiguousarray(_masked_sums(background * memory.strides, ~masks).T)
        if memory.dense and memory.states <= min(asked, _FILLED_AT_ONCE):
            table = np.ascontiguousarray(memory.whole_table().T)
            return _weighted_look_up(table, targets, kept, filled, weights)
        values = np.empty(kept.shape)
        for batch in batches(len(rows), filled.size, _KEYS_PER_BATCH):
            keys = kept[batch, :, None] + filled
            outputs = memory.look_up(keys.ravel()).reshape(*keys.shape, -1)
            values[batch] = outputs[np.arange(len(keys)), :, :, targets[batch]] @ weights
        return values

    def _mixed_by_pair(
        self,
        rows: Codes,
        targets: Indices,
        masks: Mask,
        background: Codes,
        weights: Floats,
        output: Output,
    ) -> Floats:
        """Rows hardly repeat here, but masks that differ only where two rows agree still do."""
        values = np.zeros((len(rows), len(masks)))
        differs = (rows[:, None] != background).reshape(-1, rows.shape[1])
        first_pairs, patterns = distinct_rows(differs)
        mask_words = packed(masks)
        for pattern, words in enumerate(packed(differs[first_pairs])):
            first_masks, kinds = distinct_rows(mask_words & words)
            distinct_masks = masks[first_masks]
            for pair in np.flatnonzero(patterns == pattern):
                row, other = divmod(pair, len(background))
                outputs = self._predict(output, _mix(distinct_masks, rows[row], background[other]))
                values[row] += (weights[other] * outputs[:, targets[row]]).take(kinds)
        return values

    def _memory(self, output: Output) -> Memory | None:
        if output not in self._memories and self.states < MAX_STATES:
            predict = partial(self._predict, output)
            self._memories[output] = Memory(predict, self.sizes, self._classes)
        return self._memories.get(output)

    def _predict(self, output: Output, rows: Codes) -> Floats:
        outputs = np.empty((len(rows), self._classes))
        for batch in batches(len(rows), len(self.encoding.columns), _CELLS_PER_BATCH):
            outputs[batch] = self._ask(self.encoding.transform(rows[batch]), output)
        return outputs

    def _ask(self, inputs: Floats, output: Output) -> Floats:
        model = self._model
        return model.logits(inputs) if output == "logit" else model.probabilities(inputs)


@compiled
def _mix(masks: Mask, row: Codes, other: Codes) -> Codes:
    """`np.where(masks, row, other)`"""
    mixed = np.empty(masks.shape, dtype=np.int32)
    for mask in range(len(masks)):
        for player in range(len(row)):
            mixed[mask, player] = other[player] + masks[mask, player] * (
                row[player] - other[player]
            )
    return mixed


@compiled
def _masked_sums(terms: Indices, masks: Mask) -> Indices:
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
def _weighted_look_up(
    table: Floats, targets: Indices, kept: Indices, filled: Indices, weights: Floats
) -> Floats:
    """`table[targets[:, None, None], kept[:, :, None] + filled] @ weights`"""
    values = np.empty(kept.shape)
    for row in range(kept.shape[0]):
        outputs = table[targets[row]]
        for mask in range(kept.shape[1]):
            total = 0.0
            for other in range(len(weights)):
                # An unsigned index spares the check for a negative one.
                total += weights[other] * outputs[np.uint64(kept[row, mask] + filled[mask, other])]
            values[row, mask] = total
    return values
