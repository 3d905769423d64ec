"""The compiled loops that mix a row with background rows."""

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled


@compiled
def mix(masks: Mask, row: Codes, other: Codes) -> Codes:
    """`np.where(masks, row, other)`"""
    mixed = np.empty(masks.shape, dtype=np.int32)
    for mask in range(len(masks)):
        for player in range(len(row)):
            mixed[mask, player] = other[player] + masks[mask, player] * (
                row[player] - other[player]
            )
    return mixed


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
