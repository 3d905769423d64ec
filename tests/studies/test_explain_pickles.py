"""A result holds its own rows, and neither the model nor the background."""

import pickle

import numpy as np
import pandas as pd
import pytest

import whycheck as wc

MARKER, NUMBER = "Marker-of-another-row", 987_654.321


def model(rows):
    is_near = (rows["town"] == "Ayr").to_numpy(bool) & (rows["x"] > 0)
    return 0.1 + 0.6 * (rows["income"] > 50) + 0.2 * is_near


def table_of(count, dtype="category", index=None):
    """Every row after the fourth has text and numbers of its own."""
    others = [f"{MARKER} {n}" for n in range(count - 4)]
    table = pd.DataFrame(
        {
            "income": [10.0, 60, 30, 70, *(NUMBER + np.arange(count - 4))],
            "town": pd.Series(["Ayr", "Bath", "Ayr", "Bath", *others]),
            "x": [1.0, 0, 2, 3, *(NUMBER + np.arange(count - 4))],
            "street": ["High", "Low", "High", "Low", *others],
        }
    )
    if dtype == "arrow":
        arrow = pytest.importorskip("pyarrow")
        dtype = pd.ArrowDtype(arrow.string())
    labels = pd.Index(["ann", "bob", "cy", "di", *others])
    indexes = {
        None: table.index,
        "text": labels,
        "categories": pd.CategoricalIndex(labels),
        "levels": pd.MultiIndex.from_arrays([pd.CategoricalIndex(labels), table["x"]]),
    }
    return table.astype({"town": dtype}).set_axis(indexes[index])


def asked(kind, table):
    given = {
        "background": table,
        "groups": {"place": ["town", "street"]} if "group" in kind else {},
    }
    unpicklable, rows = lambda rows: model(rows), table[:2]
    if kind == "depends":
        return wc.depends(unpicklable, rows, on="income", **given)
    if "reasons" in kind:
        return wc.reasons(unpicklable, rows, only={"income": "..70"}, fixed="x", **given)
    method = "minimal_flips" if kind == "flips" else None
    return wc.explain(unpicklable, rows, method=method, interactions=kind == "pairs", **given)


KINDS = ["values", "grouped values", "pairs", "flips", "reasons", "grouped reasons", "depends"]


def assert_no_other_row(result):
    stored = pickle.dumps(result)
    assert MARKER.encode() not in stored
    assert np.float64(NUMBER + 1).tobytes() not in stored
    return stored


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_result_does_not_grow_with_the_background_and_prints_as_before(kind):
    small, large = (asked(kind, table_of(count)) for count in (20, 400))
    stored = assert_no_other_row(large)
    assert len(stored) < min(len(pickle.dumps(small)) + 1_000, 20_000)
    loaded = pickle.loads(stored)
    assert (repr(loaded), loaded._repr_html_()) == (repr(large), large._repr_html_())
    for name in ("values", "interactions", "changes", "sufficient", "by_level"):
        if (frame := getattr(large, name, None)) is not None:
            pd.testing.assert_frame_equal(getattr(loaded, name), frame)


@pytest.mark.parametrize("kind", ["values", "reasons", "depends"])
@pytest.mark.parametrize(
    ("dtype", "index"),
    [(object, "text"), ("string", "categories"), ("arrow", None), ("category", "levels")],
)
def test_no_dtype_or_index_carries_other_rows_into_a_result(kind, dtype, index):
    table = table_of(20, dtype, index)
    result = asked(kind, table)
    assert_no_other_row(result)
    by_row = result.rows if kind == "depends" else result.predicted
    assert by_row.index.tolist() == table.index[:2].tolist()


def test_a_loaded_explanation_is_drawn_and_exported():
    pytest.importorskip("shap")
    table = table_of(20)
    loaded = pickle.loads(pickle.dumps(asked("pairs", table)))
    for kind in ("bar", "beeswarm", "effect", "interactions"):
        loaded.plot(kind=kind)
    assert loaded.plot(1).axes[0].get_yticklabels()[1].get_text() == "income = 60"
    exported = loaded.to_shap()
    np.testing.assert_array_equal(exported.values, loaded.values)
    assert exported.data[:, 0].tolist() == [10, 60]
    assert exported.display_data[:, 1].tolist() == ["Ayr", "Bath"]


def test_the_example_of_a_dependence_keeps_the_models_dtypes_until_it_is_pickled():
    table = table_of(20)
    test = asked("depends", table)
    loaded = pickle.loads(pickle.dumps(test))
    assert test.example.dtypes.equals(table.dtypes)
    assert (model(loaded.example) > 0.5).tolist() == [False, True]
