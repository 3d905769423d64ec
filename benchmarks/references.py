"""Exact Shapley values for a whole background, worked out without whycheck."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, Mask


def by_definition(
    predict: Callable[[pd.DataFrame], Floats], rows: pd.DataFrame, background: pd.DataFrame
) -> Floats:
    """Asks the model about every coalition with every background row."""
    width, values = rows.shape[1], np.zeros(rows.shape)
    masks = (np.arange(2**width)[:, None] >> np.arange(width)) & 1 == 1
    weights = np.append(joining_weights(width)[width], 0)
    sizes = masks.sum(axis=1, keepdims=True)
    coefficients = np.where(masks, weights[sizes - 1], -weights[sizes])
    for position in range(len(rows)):
        own = rows.iloc[[position] * len(background)].set_axis(background.index)
        mixes = [background.assign(**own.loc[:, mask]) for mask in masks]
        outputs = predict(pd.concat(mixes, ignore_index=True))
        values[position] = outputs.reshape(len(masks), -1).mean(axis=1) @ coefficients
    return values


def joining_weights(most: int) -> Floats:
    """Players x k: the weight of joining k others."""
    weights = np.zeros((most + 1, most))
    for players in range(1, most + 1):
        weights[players, :players] = [
            1 / (players * math.comb(players - 1, size)) for size in range(players)
        ]
    return weights


def of_lightgbm(model: Any, positions: Indices, table: pd.DataFrame) -> Floats:
    """The values of a two-class model's probability, for these rows of a table with no gaps.

    Every coalition is visited for every row of the table, but its log-odds come from the trees,
    since `predict_proba` would take minutes a row on adult.
    """
    nodes = model.booster_.trees_to_dataframe()
    numbers = table.apply(lambda each: each.cat.codes if each.dtype == "category" else each)
    place = pd.Series(nodes.index, nodes["node_index"])
    children = nodes[["left_child", "right_child"]].apply(lambda each: each.map(place))
    attributes = table.columns.get_indexer(nodes["split_feature"])
    goes_left = np.zeros((len(table), len(nodes)), dtype=bool)
    for node in nodes[attributes >= 0].itertuples():
        column = numbers[node.split_feature].to_numpy()
        goes_left[:, node.Index] = (
            np.isin(column, [int(code) for code in str(node.threshold).split("||")])
            if node.decision_type == "=="
            else column <= node.threshold
        )
    trees = (
        np.flatnonzero(nodes["node_depth"] == 1),
        children.fillna(-1).to_numpy(np.int64),
        attributes,
        nodes["value"].to_numpy(),
    )
    cells, weights = numbers.to_numpy(np.float64), joining_weights(table.shape[1])
    values = np.array([_of_row(each, cells, goes_left, *trees, weights) for each in positions])
    outputs = model.predict_proba(table)[:, 1]
    # A misread tree would not add up to the model's own probabilities.
    np.testing.assert_allclose(values.sum(axis=1), outputs[positions] - outputs.mean(), atol=1e-9)
    return values


@numba.njit
def _of_row(
    row: int,
    cells: Floats,
    goes_left: Mask,
    roots: Indices,
    children: Indices,
    attributes: Indices,
    leaves: Floats,
    weights: Floats,
) -> Floats:
    values, bits = np.zeros(cells.shape[1]), np.zeros(cells.shape[1], dtype=np.int64)
    for other in range(len(cells)):
        players = np.flatnonzero(cells[row] != cells[other])
        bits[players] = 1 << np.arange(len(players))
        # First the log-odds as a polynomial in the players' presence, then its every value.
        worth = np.zeros(1 << len(players))
        pending = [(root, 0, 0) for root in roots]
        while pending:
            node, present, absent = pending.pop()
            if attributes[node] < 0:
                _add_leaf(worth, leaves[node], present, absent)
                continue
            own = children[node, 0 if goes_left[row, node] else 1]
            theirs = children[node, 0 if goes_left[other, node] else 1]
            bit = 0 if own == theirs else bits[attributes[node]]
            if not absent & bit:
                pending.append((own, present | bit, absent))
            if bit and not present & bit:
                pending.append((theirs, present, absent | bit))
        for bit in bits[players]:
            for coalition in range(len(worth)):
                if coalition & bit:
                    worth[coalition] += worth[coalition ^ bit]
        worth, sizes = 1 / (1 + np.exp(-worth)), np.zeros(len(worth), dtype=np.int64)
        for coalition in range(1, len(worth)):
            sizes[coalition] = sizes[coalition >> 1] + (coalition & 1)
            weight = weights[len(players), sizes[coalition] - 1]
            for player in players:
                values[player] += weight * (worth[coalition] - worth[coalition & ~bits[player]])
    return values / len(cells)


@numba.njit
def _add_leaf(terms: Floats, value: float, present: int, absent: int) -> None:
    """Adds `value` times the product of x over `present`, and of 1 - x over `absent`."""
    subset = absent
    while True:
        sign, rest = 1, subset
        while rest:
            sign, rest = -sign, rest & (rest - 1)
        terms[present | subset] += sign * value
        if not subset:
            return
        subset = (subset - 1) & absent
