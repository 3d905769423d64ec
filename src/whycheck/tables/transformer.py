"""Turns a user's scikit-learn transformer into an encoding, by watching what it does."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from whycheck._arrays import Codes, Floats, Indices, Labels
from whycheck._errors import NotSupported
from whycheck.plugins.host import seeded_globals
from whycheck.plugins.specs import seeded
from whycheck.tables.encoding import Block, require_room
from whycheck.tables.table import Table

_ROWS_CHECKED = 2_000

Apply = Callable[[Codes], Floats]
Moving = tuple[Indices, Floats]
"""The output columns that move with an attribute, and their values at its levels."""


def chooses_columns(transformer: Any) -> bool:
    parts = [transformer, *transformer.get_params().values()]
    return any(isinstance(part, ColumnTransformer) for part in parts)


def transformer_blocks(
    prototype: Any, table: Table, training: Codes, labels: Labels, seed: int, chosen: list[int]
) -> tuple[dict[int, Block], dict[int, Floats]]:
    """Return each chosen attribute's block, and what `fit_transform` made of training."""
    if not chosen:
        return {}, {}
    given = Table(tuple(table.attributes[n] for n in chosen), training[:, chosen])
    transformer = seeded(prototype, seed)
    with seeded_globals(seed), warnings.catch_warnings():
        # Unseen levels are named by whycheck, and only where rows hold them.
        warnings.filterwarnings("ignore", "Found unknown categories")
        if hasattr(transformer, "fit_transform"):
            fitted = as_dense(transformer.fit_transform(given.to_frame(), labels))
        else:
            fitted = as_dense(transformer.fit(given.to_frame(), labels).transform(given.to_frame()))
        blocks, columns = traced_blocks(
            lambda rows: as_dense(transformer.transform(given.to_frame(rows))), given, transformer
        )
    cross_fitted = {
        n: fitted[:, each] for n, each in zip(chosen, columns, strict=True) if len(each)
    }
    return dict(zip(chosen, blocks, strict=True)), cross_fitted


def traced_blocks(
    apply: Apply, table: Table, transformer: Any, found: list[Moving] | None = None
) -> tuple[list[Block], list[Indices]]:
    """Each attribute's block, and the positions of its columns in the transformer's output.

    `found` is what moves with each attribute, if the caller has watched that already.
    """
    # A call costs milliseconds however few its rows, so attributes with few levels share one.
    calls = table.sizes.cumsum() // _ROWS_CHECKED
    found = found or [
        each
        for call in np.unique(calls)
        for each in _watch(apply, table, np.flatnonzero(calls == call))
    ]
    outputs = _checked_outputs(apply, table, found)
    names = _column_names(transformer, len(outputs))
    for position, extra in _constants_by_name(table, names, found).items():
        columns, values = found[position]
        order = np.argsort([*columns, *extra])
        constant = np.tile(outputs[extra], (len(values), 1))
        found[position] = np.append(columns, extra)[order], np.hstack([values, constant])[:, order]
    blocks = []
    for attribute, (columns, values) in zip(table.attributes, found, strict=True):
        # Bins and flags made from a number are not measurements.
        measured = attribute.numeric and not np.isin(values, (0, 1)).all()
        blocks.append(Block(values, [names[n] for n in columns], measured * len(columns)))
    return blocks, [columns for columns, _ in found]


def _watch(apply: Apply, table: Table, positions: Indices) -> list[Moving]:
    """What moves with each of these attributes."""
    sizes = table.sizes[positions]
    rows = np.repeat(table.codes[:1], sizes.sum(), axis=0)
    rows[np.arange(len(rows)), np.repeat(positions, sizes)] = np.concatenate(
        [*map(np.arange, sizes)]
    )
    seen = [np.unique(table.codes[:, position], return_counts=True) for position in positions]
    try:
        by_attribute = np.split(apply(rows), sizes.cumsum()[:-1])
    except ValueError:
        if len(positions) > 1:
            return [each for position in positions for each in _watch(apply, table, position[None])]
        # It refuses unseen levels, which then take the training mean.
        [(levels, counts)] = seen
        known = apply(rows[levels])
        by_attribute = [np.tile(np.average(known, axis=0, weights=counts), (len(rows), 1))]
        by_attribute[0][levels] = known
    return [moving(each, levels) for each, (levels, _) in zip(by_attribute, seen, strict=True)]


def moving(outputs: Floats, seen: Codes) -> Moving:
    """Of the outputs at each level, the columns that differ among the levels that are seen."""
    still = np.isclose(outputs[seen], outputs[seen[0]], 1e-9, 1e-12).all(axis=0)
    return np.flatnonzero(~still), outputs[:, ~still]


def _constants_by_name(table: Table, names: list[str], found: list[Moving]) -> dict[int, list[int]]:
    """Columns that these rows never move, such as an absent level's, go by their names."""
    owned = {column for columns, _ in found for column in columns.tolist()}
    owners = sorted(
        zip(table.columns, table.owners.tolist(), strict=True), key=lambda c: -len(c[0])
    )
    claimed: dict[int, list[int]] = {}
    for position in sorted(set(range(len(names))) - owned):
        for column, owner in owners:
            if re.search(f"(^|__){re.escape(column)}(_|$)", names[position]):
                claimed.setdefault(owner, []).append(position)
                break
    return claimed


def _checked_outputs(apply: Apply, table: Table, found: list[Moving]) -> Floats:
    """The first row's output. Declines unless the blocks together rebuild every row's."""
    rows = table.codes[:_ROWS_CHECKED]
    outputs = apply(rows)
    rebuilt = np.repeat(outputs[:1], len(rows), axis=0)
    for (columns, values), codes in zip(found, rows.T, strict=True):
        rebuilt[:, columns] = values[codes]
    owned = np.concatenate([columns for columns, _ in found])
    if len(np.unique(owned)) < len(owned) or not np.allclose(rebuilt, outputs):
        raise NotSupported(
            "the transformer mixes attributes in one column, so its columns cannot be traced "
            "back to them; put that step in a Pipeline with the model"
        )
    return np.asarray(outputs[0])


def as_dense(outputs: Any) -> Floats:
    require_room(outputs.shape[1], outputs.shape[0])
    try:
        values = pd.DataFrame(
            outputs.toarray() if hasattr(outputs, "toarray") else outputs
        ).to_numpy(float)
    except (TypeError, ValueError):
        raise NotSupported("the transformer leaves text in its output") from None
    if not np.isfinite(values).all():
        raise NotSupported("the transformer leaves missing values in its output")
    return values


def _column_names(transformer: Any, count: int) -> list[str]:
    try:
        names = [str(name) for name in transformer.get_feature_names_out()]
    except (AttributeError, TypeError, ValueError):
        names = []
    return names if len(names) == count else [f"column {number}" for number in range(count)]
