"""polars frames and Arrow tables, held to the same table in pandas."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck import _errors

pl, pa, pc = map(pytest.importorskip, ["polars", "pyarrow", "pyarrow.compute"])
pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

SIZES = pl.Enum(["small", "large", "unused"])
TABLE = pl.DataFrame(
    {
        "ward": pl.Series(["b", "a", None, "c"] * 6, dtype=pl.Categorical),
        "size": pl.Series(["large", "small", "small"] * 8, dtype=SIZES),
        "rooms": pl.Series([1, None, 3, 4, 2, 2] * 4, dtype=pl.Int16),
        "garden": [True, False, None, True, True, False, False, True] * 3,
        "age": [np.nan, *range(23)],
    },
    strict=False,
)
TERMS = TABLE.select(
    ward=(pl.col("ward") == "a").fill_null(False) * 2.0,
    size=(pl.col("size") == "large") * 3.0,
    rooms=pl.col("rooms").fill_null(-5).cast(pl.Float64),
    garden=pl.col("garden").is_null() * 7.0,
    age=pl.col("age").fill_nan(40),
).to_pandas()


def price(rows):
    assert rows.schema == TABLE.schema
    return (
        (rows["ward"] == "a").fill_null(False) * 2.0
        + (rows["size"] == "large") * 3.0
        + rows["rooms"].fill_null(-5)
        + rows["garden"].is_null() * 7.0
        + rows["age"].fill_nan(40)
    )


def assert_additive(found, terms):
    np.testing.assert_allclose(found.values, (terms - terms.mean())[: len(found.values)], atol=1e-9)


@pytest.mark.parametrize("background", [TABLE, TABLE.lazy()], ids=["eager", "lazy"])
def test_a_function_of_polars_frames_gets_their_dtypes_nulls_and_nan(background):
    assert_additive(wc.explain(price, TABLE[:3], background=background), TERMS)


def test_a_function_of_arrow_tables_gets_their_schema():
    table = TABLE.to_arrow()

    def arrow_price(rows):
        assert rows.schema.types == table.schema.types
        return pc.add(
            pc.fill_null(rows["rooms"], -5), pc.multiply(pc.is_null(rows["garden"]).cast("int8"), 7)
        )

    found = wc.explain(arrow_price, table[:3], background=table)
    assert_additive(found, TERMS.assign(ward=0, size=0, age=0))


def test_a_function_that_runs_on_both_but_differs_gets_the_users_kind():
    def gap(rows):
        return 10.0 * np.array([each is None for each in rows["rooms"].to_list()])

    assert wc.explain(gap, TABLE[:2], background=TABLE).output.tolist() == [0, 10]


def test_a_function_of_polars_frames_gets_them_from_pandas_too():
    def by_polars(rows):
        return rows.select(low=1 - pl.col("age") / 40, high=pl.col("age") / 40)

    found = wc.explain(by_polars, TERMS[:2], background=TERMS, target="high")
    np.testing.assert_allclose(found.output, TERMS["age"][:2] / 40)


@pytest.mark.parametrize("table", [TABLE, pa.table(TABLE.to_pandas())], ids=["polars", "arrow"])
def test_a_pipeline_fitted_on_polars_is_explained_and_audited(table):
    if isinstance(table, pa.Table) and sklearn.__version__.startswith("1.6."):
        pytest.skip("scikit-learn takes Arrow tables from 1.7 on")
    columns = make_column_transformer((OneHotEncoder(), ["ward", "size"]))
    amounts = TERMS["ward"] + TERMS["size"]
    model = make_pipeline(columns, LinearRegression()).fit(TABLE.select("ward", "size"), amounts)
    assert_additive(wc.explain(model, table[:3], background=table), TERMS[["ward", "size"]])
    labelled = pl.DataFrame(table).with_columns(price=amounts.to_numpy())
    result = wc.audit(model, labelled, target="price", explainers="occlusion", jobs=1)
    assert result.table.query("metric == 'r2'")["value"].item() == pytest.approx(1)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow], ids=["polars", "arrow"])
@pytest.mark.parametrize(("age", "expected"), [(np.nan, 100), (None, -100), (2.5, 2.5)])
def test_rows_keep_gaps_and_fractions_that_the_background_lacks(convert, age, expected):
    rows, background = pl.DataFrame({"age": [age, 1.0]}), pl.DataFrame({"age": [1, 2, 6]})

    def model(rows):
        assert not isinstance(rows, pd.DataFrame)
        return pl.DataFrame(rows)["age"].cast(pl.Float64).fill_nan(100).fill_null(-100)

    found = wc.explain(model, convert(rows), background=convert(background))
    np.testing.assert_allclose(found.values["age"], [expected - 3, 1 - 3])


def test_nan_beside_null_is_refused_only_if_the_model_is_given_polars():
    rows, background = pl.DataFrame({"age": [np.nan]}), pl.DataFrame({"age": [1.0, None]})
    with pytest.raises(wc.InputError, match=r"NaN and null occur in age.*fill_nan"):
        wc.explain(lambda rows: rows["age"].fill_null(0).fill_nan(1), rows, background=background)
    of_pandas = wc.explain(lambda rows: rows["age"].fillna(0), rows, background=background)
    assert of_pandas.output.item() == 0


@pytest.mark.parametrize("library", ["catboost", "lightgbm", "xgboost"])
@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow], ids=["polars", "arrow"])
def test_boosted_trees_fitted_on_pandas_take_the_same_table_in_another_form(library, convert):
    name, settings = {
        "catboost": ("CatBoost", {"cat_features": [0], "verbose": 0, "allow_writing_files": False}),
        "lightgbm": ("LGBM", {"min_child_samples": 1, "min_data_per_group": 1, "verbose": -1}),
        "xgboost": ("XGB", {"enable_categorical": True}),
    }[library]
    model = getattr(pytest.importorskip(library), f"{name}Regressor")(n_estimators=5, **settings)
    table = TABLE.select("ward", "rooms").drop_nulls()
    frame = table.to_pandas().astype({"ward": str}).astype({"ward": "category"})
    model.fit(frame, 5 * (frame["ward"] == "a") + frame["rooms"])
    found = wc.explain(model, convert(table), background=convert(table))
    np.testing.assert_allclose(found.output, model.predict(frame))
    np.testing.assert_allclose(
        found.values, wc.explain(model, frame, background=frame).values, atol=1e-6
    )


def test_what_lightgbm_refuses_in_pandas_is_not_tried_in_polars():
    model = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=2, verbose=-1)
    model.fit(TERMS[["ward", "size"]], TERMS["age"])
    kinds = set()

    def wrapped(rows):
        kinds.add(type(rows))
        return model.predict(rows)

    with pytest.raises(wc.InputError, match="the model cannot predict these rows"):
        wc.explain(wrapped, TABLE.select("ward", "size"), background=TABLE.select("ward", "size"))
    assert kinds == {pd.DataFrame}


def test_a_polars_frame_is_read_as_its_pandas_twin(monkeypatch):
    pd.testing.assert_frame_equal(wc.read_table(TABLE.lazy()), wc.read_table(TABLE.to_pandas()))
    monkeypatch.setattr(_errors, "find_spec", lambda name: None)
    with pytest.raises(wc.InputError, match="pip install pyarrow"):
        wc.explain(price, TABLE)
