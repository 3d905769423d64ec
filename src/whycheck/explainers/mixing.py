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
def mix_counts(rows: Codes, others: Codes) -> tuple[Floats, Indices]:
    """For each row, `(2.0 ** (row != others).sum(axis=1)).sum()`, and the largest exponent."""
    counts, most = np.zeros(len(rows)), np.zeros(len(rows), dtype=np.int64)
    by_attribute, differing = np.ascontiguousarray(others.T), np.empty(len(others), dtype=np.int32)
    # Capped, since past this the count only needs to be too large.
    powers = 2.0 ** np.minimum(np.arange(rows.shape[1] + 1), 100)
    for row in range(len(rows)):
        differing[:] = 0
        for attribute in range(rows.shape[1]):
            for other in range(len(others)):
                differing[other] += by_attribute[attribute, other] != rows[row, attribute]
        for count in differing:
            counts[row], most[row] = counts[row] + powers[count], max(most[row], count)
    return counts, most


@compiled
def weighted_look_up(
    table: Floats, targets: Indices, rows: Codes, masks: Mask, others: Codes, weights: Floats
) -> Floats:
    """Masks x rows: `sum(w * table[target, where(mask, row, other).sum()])` over the others.

    `rows` and `others` are attributes x rows, and a column's sum is its place in the table. Under
    one mask, rows that agree inside it share their answer, and others that agree outside it merge.
    """
    values = np.empty((len(masks), len(targets)))
    kept, filled = np.empty(len(targets), np.int32), np.empty(len(weights), np.int32)
    merged, known = np.zeros(table.shape[1]), np.zeros(table.shape)
    known_for = np.full(table.shape, -1)
    places, shares = np.empty(len(weights) + 1, np.uint32), np.empty(len(weights) + 1)
    for mask in range(len(masks)):
        kept[:], filled[:], count = 0, 0, 0
        for attribute in range(masks.shape[1]):
            sums, terms = (kept, rows) if masks[mask, attribute] else (filled, others)
            for each in range(len(sums)):
                sums[each] += terms[attribute, each]
        # An unsigned index spares the check for a negative one.
        for other, place in enumerate(filled.view(np.uint32)):
            merged[place] += weights[other]
        for place in filled.view(np.uint32):
            places[count], shares[count] = place, merged[place]
            count, merged[place] = count + (merged[place] > 0), 0
        for row, place in enumerate(kept.view(np.uint32)):
            target = np.uint32(targets[row])
            if known_for[target, place] != mask:
                total = 0.0
                for other in range(count):
                    total += shares[other] * table[target, place + places[other]]
                known[target, place], known_for[target, place] = total, mask
            values[mask, row] = known[target, place]
    return values
