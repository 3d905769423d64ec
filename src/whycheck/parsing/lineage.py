"""Follows a model's steps, to learn which attributes each of the estimator's inputs is made of."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from whycheck._errors import NotSupported
from whycheck.models.expressions import Expression, cast, replaced, unknown
from whycheck.parsing.composite import ParsedFormula
from whycheck.parsing.known import look_up
from whycheck.parsing.libraries import ParsedSum
from whycheck.parsing.stand_in import trace
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.unwrapping import Unwrapped, branches, quietly
from whycheck.parsing.user_model import UserModel

_ADVICE = "give it only the columns that it needs, in a branch of a `ColumnTransformer`"
_DOUBLE = np.dtype(np.float64)


def joint_columns(parsed: ParsedFormula, user: UserModel) -> dict[int, Expression]:
    """Return those columns that the sums read and that a step makes of several attributes.

    It raises `NotSupported` if a step that cannot be followed gets all the attributes.
    """
    steps = [member.transformers for member in parsed.members]
    if not any(Unwrapped(own).mixing for own in (user.steps.transformers, *steps)):
        return {}
    joint, everything = dict[int, Expression](), frozenset(range(len(user.sizes)))
    shared = _through_all(user.steps.transformers, *_inputs_of(user), everything)
    for member, places in zip(parsed.members, parsed.places, strict=True):
        numbers = _as_seen_by(
            member.parsed, *_through_all(member.transformers, *shared, everything)
        )
        joint |= {places[n]: column for n, column in enumerate(numbers) if n in places}
    return {n: column for n, column in joint.items() if column.is_joint}


def _as_seen_by(parsed: ParsedSum, example: Any, columns: list[Expression]) -> list[Expression]:
    """Do to the columns of an estimator's inputs what its `numbers` does."""
    if not isinstance(parsed, ParsedTrees):
        return [cast(column, _DOUBLE) for column in columns]
    # A library may take the zeros that a sparse matrix leaves out for missing.
    if hasattr(example, "toarray") and np.isnan(parsed.numbers(type(example)(example.shape))).any():
        columns = [replaced(column, 0, np.nan) for column in columns]
    is_plain = not parsed.missing_numbers and getattr(example, "dtype", _DOUBLE).kind == "f"
    dtype, categories = np.dtype("f4" if parsed.is_single else "f8"), parsed.categories(example)
    return [
        cast(columns[n], dtype if is_plain and n not in categories else None)
        for n in (range(len(columns)) if parsed.positions is None else parsed.positions)
    ]


def _inputs_of(user: UserModel) -> tuple[Any, list[Expression]]:
    """Return a row as the model's first step takes it, and what each of its columns is."""
    table, frame = user.table, user.frame(user.table.codes[:1])
    columns = []
    arrays = (levels for attribute in table.attributes for levels in attribute.arrays)
    for owner, levels in zip(table.owners.tolist(), arrays, strict=True):
        is_number = isinstance(levels, np.ndarray) and levels.dtype.kind in "biuf"
        columns.append(Expression(frozenset([owner]), levels if is_number else None))
    columns = [columns[position] for position in np.argsort(user.order)]
    example = frame.to_numpy() if user.call.takes_array else frame
    return example, _as_in(example, columns)


def _through_all(
    steps: Any, example: Any, columns: list[Expression], everything: frozenset[int]
) -> tuple[Any, list[Expression]]:
    """Take a table and its columns through these steps.

    A function may change the table that it is given, and so what another branch or member reads.
    Both arguments are then changed too.
    """
    for step in steps:
        if not isinstance(step, str):
            before, example = copy(example), quietly(step.transform, example)
            columns = _as_in(example, _through(step, before, example, columns, everything))
    return example, columns


def _as_in(example: Any, columns: list[Expression]) -> list[Expression]:
    """Give the columns the dtype of their array. A frame's each keep their own."""
    if _width(example) != len(columns):
        raise NotSupported("a step of its Pipeline makes other columns than were followed")
    if isinstance(example, pd.DataFrame | pd.Series):
        return columns
    return [cast(column, getattr(example, "dtype", None)) for column in columns]


def _width(table: Any) -> int:
    return int(np.prod(np.shape(table)[1:]))


def _through(
    step: Any, example: Any, made: Any, columns: list[Expression], everything: frozenset[int]
) -> list[Expression]:
    role, reason = look_up(step).role, Unwrapped((step,)).mixing
    if role in ("pipeline", "frozen"):
        return _through_all([inner for inner, _ in branches(step)], example, columns, everything)[1]
    if role in ("union", "column transformer"):
        return _through_branches(step, example, columns, everything)
    if hasattr(example, "toarray"):
        # Whether it stores a 0 can matter to the estimator.
        columns = [unknown(column) for column in columns]
    if role == "function transformer":
        if step.validate and not hasattr(example, "toarray"):
            columns = _as_in(example := np.asarray(example), columns)
        try:
            return trace(step, example, columns) if step.func else columns
        except NotSupported as cause:
            reason = reason and f"a step of its Pipeline may combine columns ({cause})"
            if reason:
                columns[:] = [unknown(*columns)] * len(columns)
    elif role in ("columnwise", "polynomial"):
        dtypes = made.dtypes if isinstance(made, pd.DataFrame) else [getattr(made, "dtype", None)]
        doubles = [cast(column, _DOUBLE if {*dtypes} == {_DOUBLE} else None) for column in columns]
        found = look_up(step).expressions(step, doubles)
        if hasattr(step, "get_support"):
            found = [columns[position] for position in step.get_support(indices=True)]
        if found and len(found) == _width(made):
            return found
    whole = unknown(*columns)
    if reason and whole.is_joint and whole.parents == everything:
        raise NotSupported(f"{reason}; {_ADVICE}")
    is_apart = whole.is_apart or not (reason or any(column.is_joint for column in columns))
    return [Expression(whole.parents, is_apart=is_apart)] * _width(made)


def _through_branches(
    step: Any, example: Any, columns: list[Expression], everything: frozenset[int]
) -> list[Expression]:
    given = [(inner, example, columns) for _, inner in getattr(step, "transformer_list", ())]
    for name, inner, choice in getattr(step, "transformers_", ()):
        # Only this private attribute has every kind of choice of columns as positions.
        if chosen := [columns[position] for position in step._transformer_to_input_indices[name]]:
            given.append((inner, _safe_indexing(example, choice, axis=1), chosen))
    made = [
        _through_all([inner], table, own, everything)[1]
        for inner, table, own in given
        if inner != "drop"
    ]
    return [
        unknown(column) if step.transformer_weights else column for own in made for column in own
    ]
