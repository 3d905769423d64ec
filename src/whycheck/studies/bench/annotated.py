"""A data set whose truth is written in its file."""

import math
from dataclasses import replace

import numpy as np

from whycheck._arrays import Indices, distinct_rows
from whycheck._errors import InputError, counted, listed
from whycheck.rules.inputs import Inputs
from whycheck.rules.truth_table import MAX_TRUTH_TABLE
from whycheck.studies.bench.dataset import Dataset
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.gold import Gold
from whycheck.tables.reading.grid import Grid


def from_gold(name: str, grid: Grid, gold: Gold) -> Dataset:
    first, kinds = distinct_rows(gold.table.codes)
    conflicts = np.flatnonzero(gold.labels != gold.labels[first][kinds])
    if len(conflicts):
        twin = grid.cells.index[first[kinds[conflicts[0]]]]
        raise InputError(
            f"{grid.place(conflicts[0])} has the same features as {grid.unit} {twin} but another "
            "label, so no model can reach the 100% that the benchmark requires."
        )
    notices = _relevant_zeros(gold)
    if repeats := len(kinds) - len(first):
        notice = (
            f"{grid.source} repeats {counted(repeats, 'row')}, so some test rows are also "
            "training rows, and the gate is easier to pass."
        )
        notices.append(notice)
    gold = replace(gold, notices=(*gold.notices, *notices))
    positions = np.flatnonzero(gold.relevant.any(axis=0))
    kinds_apart = tuple(np.arange(size) for size in gold.table.sizes[positions])
    inputs = Inputs(positions, kinds_apart, _observed_truth_table(gold, positions))
    return Dataset(name, "file", gold, inputs)


def _relevant_zeros(gold: Gold) -> list[str]:
    blocks = signed_encoding(gold.table, gold.table.codes).blocks
    at_zero = [
        ~block[codes].any(axis=1) for block, codes in zip(blocks, gold.table.codes.T, strict=True)
    ]
    shares = (np.transpose(at_zero) & gold.relevant).mean(axis=0)
    # Scaling puts some row of every numeric column at 0, which is not worth a notice.
    names = [name for name, share in zip(gold.table.names, shares, strict=True) if share > 0.01]
    notice = (
        f"{listed(names)}: relevant in rows where it enters the network as 0. A zero baseline "
        "can never credit that value. If it is a category, make it one-hot and group it."
    )
    return [notice] if names else []


def _observed_truth_table(gold: Gold, inputs: Indices) -> Indices | None:
    """Known only if the rows hold every combination of the inputs, each with a single label."""
    sizes = gold.table.sizes[inputs].tolist()
    numeric = any(gold.table.attributes[position].numeric for position in inputs)
    if numeric or not 0 < len(sizes) <= 32 or math.prod(sizes) > MAX_TRUTH_TABLE:
        return None
    states = tuple(gold.table.codes[:, inputs].T)
    classes = np.full(sizes, -1, dtype=np.int64)
    classes[states] = gold.labels
    return classes if classes.min() >= 0 and (classes[states] == gold.labels).all() else None
