"""What is learned of a user's function from a stand-in, against the function on real rows."""

import gc
import math
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer

from whycheck._errors import NotSupported
from whycheck.models.expressions import Expression
from whycheck.parsing.stand_in import trace

pytestmark = pytest.mark.filterwarnings("ignore")
LEVELS = {
    "a": np.array([-np.inf, -7.5, -1, -0.5, 0, 1e-9, 0.3, 1, 2, 1e200, np.inf, np.nan]),
    "b": np.array([-3, -1, 0, 1, 2, 9]),
    "c": np.array([-100, -2, 0, 3, 50, 120], np.int8),
    "d": np.array([0.1, 0.7, 3], np.float32),
}
CODES = np.array(list(product(*(range(len(levels)) for levels in LEVELS.values()))))
TABLE = pd.DataFrame(
    {name: LEVELS[name][codes] for name, codes in zip(LEVELS, CODES.T, strict=True)}
)


def traced(function, table=TABLE):
    columns = [Expression(frozenset([n]), levels) for n, levels in enumerate(LEVELS.values())]
    return trace(FunctionTransformer(function), table[:1], columns)


def in_place(rows):
    rows = rows.copy()
    rows["e"] = rows["a"] * rows["b"]
    rows[["a", "d"]] = rows[["d", "a"]] - 1
    rows.drop(columns="c", inplace=True)
    return rows


def of_either(rows):
    return rows.b / rows.d if isinstance(rows, pd.DataFrame) else rows[:, 0]


KNOWN = [
    lambda r: r.assign(e=r.a / r.b, f=lambda more: more.e + more["d"]).drop("a", axis=1),
    lambda r: (r.a / (r.a + r.b)).to_frame("share"),
    lambda r: (r.a / r.b).replace([np.inf, -np.inf], np.nan).fillna(0).clip(-2, 2),
    lambda r: r.b.div(r.c.replace(0, np.nan)).round(1),
    lambda r: np.where(r.b == 0, -1, np.log1p(r.a * r.d) / r.b),
    lambda r: ((r.a > r.d) & ~(r.b != 2) | r.a.isna()).astype(int) * r.c,
    lambda r: np.column_stack([r.c * r.c + r.b, (r.a - r.d) ** 2, 2**r.d / r.b, np.sin(r.a * r.b)]),
    lambda r: r.c * (r.b > 0).astype("int8") * 2,
    lambda r: (r.iloc[:, 0].to_numpy() / r.loc[:, ["b", "c"]].values[:, 1]).reshape(-1, 1),
    lambda r: abs(r.a - r.b).where(r.d > 0.1, r.c) + np.sqrt(r.a / r.d),
    lambda r: np.maximum(r.a.fillna(r.b), -r.c) ** -1.0,
    in_place,
    of_either,
]


@pytest.mark.parametrize("function", KNOWN)
def test_expressions_give_the_functions_own_values_and_hulls_enclose_them(function):
    real, rng = np.asarray(function(TABLE), float).reshape(len(TABLE), -1), np.random.default_rng(0)
    for column, expected in zip(traced(function), real.T, strict=True):
        np.testing.assert_array_equal(column.at(CODES, {}), expected)
        for _ in range(100):
            ends = [np.sort(rng.integers(len(levels), size=2)) for levels in LEVELS.values()]
            choices = [np.arange(low, high + 1) for low, high in ends]
            inside = expected[np.all([*map(np.isin, CODES.T, choices)], axis=0)]
            if (hull := column.hull(choices)) is not None:
                is_within = (hull[0] <= inside) & (inside <= hull[:2][-1])
                assert (is_within | np.isnan(inside) & np.isnan(hull).any()).all()


def test_the_hull_of_a_ratio_is_its_range():
    [ratio] = traced(lambda r: r.b / r.d)
    hull = ratio.hull([None, np.array([3, 4, 5]), None, np.array([1, 2])])
    assert hull[:2].tolist() == pytest.approx([1 / 3, 9 / 0.7])


def test_what_is_only_known_to_take_each_row_by_itself_keeps_its_parents():
    made = traced(
        lambda r: r[["b", "c"]].assign(
            b=r.b // r.c, c=r[["a", "d"]].sum(axis=1), e=r.b.map({1: 2}) * r.c.isin([3]), f=1
        )
    )
    assert [set(column.parents) for column in made] == [{1, 2}, {0, 3}, {1, 2}, set()]
    assert not any(column.is_known for column in made)


PEEKS = [
    lambda r: r.a.mean(),
    lambda r: r.a.shift(),
    lambda r: r.sum(axis=0),
    lambda r: bool(r.a > 0),
    len,
    list,
    str,
    np.asarray,
    lambda r: f"{r.a}",
    lambda r: pd.isna(r.a),
    lambda r: pd.DataFrame({"a": r.a}),
    lambda r: r.index,
    lambda r: r.shape[0] > 1,
    lambda r: r[r.a > 0],
    lambda r: r[::-1],
    lambda r: r.a[0],
    lambda r: r.iloc[0, 0],
    lambda r: r.values[::-1, 0],
    lambda r: r.values @ np.ones(4),
    lambda r: r.values[:, [0]] + r.values[:, 1],
    lambda r: r.a + np.arange(1),
    lambda r: r.a + [1],  # noqa: RUF005
    lambda r: r.assign(e=TABLE.b),
    lambda r: r.a.fillna(TABLE.b),
    lambda r: r.a.map(lambda value: value / r.b.max()),
    lambda r: r.a.astype("category"),
    lambda r: r.drop(0),
    lambda r: np.add.accumulate(r.a),
    lambda r: np.concatenate([r.values, r.values]),
    lambda r: np.hstack([r.a, r.b]),
    lambda r: r.values.__imul__(2),
    lambda r: r.values.__setitem__((slice(None), 0), 1),
    lambda r: setattr(r, "columns", list("dcba")),
    lambda r: math.log(r.a),
]


@pytest.mark.parametrize("peek", PEEKS)
def test_a_peek_at_values_or_at_other_rows_ends_the_trace_even_if_it_is_caught(peek):
    def function(rows):
        with suppress(BaseException):
            peek(rows)
        return rows

    with pytest.raises(NotSupported, match="cannot be followed"):
        traced(function)


def by_exact_type(rows):
    return rows.a + rows.b if type(rows) is pd.DataFrame else rows.a


def by_table_of_types(rows):
    return {pd.DataFrame: lambda: rows.a + rows.b}.get(type(rows), lambda: rows.a)()


@pytest.mark.parametrize("function", [by_exact_type, by_table_of_types])
def test_a_function_that_treats_the_stand_in_otherwise_is_not_followed(function):
    with pytest.raises(NotSupported, match="`type`"):
        traced(function)


def test_numpys_where_takes_frames_by_position():
    first, second = traced(lambda r: np.where(r[["a", "b"]] == 1, r[["b", "a"]], r[["a", "b"]]))
    assert first.parents == second.parents == {0, 1}


def test_the_garbage_collectors_callbacks_are_not_taken_for_the_functions_code():
    before = gc.get_threshold()
    gc.callbacks.append(lambda *_: None)
    gc.set_threshold(3)
    try:
        assert [column.parents for column in traced(in_place)] == [{3}, {1}, {0}, {0, 1}]
        assert gc.isenabled()
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*before)
