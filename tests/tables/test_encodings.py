import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

import whycheck as wc
from whycheck.tables.encoders import ENCODINGS, resolve_encoders, unseen_levels
from whycheck.tables.table import Table

SIZES = pd.CategoricalDtype(["low", "medium", "high"], ordered=True)


def make_frame(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "colour": pd.Categorical(rng.choice(list("rgbyk"), rows)),
            "size": pd.Series(rng.choice(SIZES.categories, rows), dtype=SIZES),
            "age": rng.normal(40, 10, rows),
        }
    )


def fit(spec, frame, training=slice(None), labels=None):
    table = Table.from_frame(frame)
    labels = np.arange(len(frame)) % 2 if labels is None else labels
    [encoder] = resolve_encoders([spec], allows_native=True)
    encoding, inputs = encoder.fit(table, table.codes[training], labels[training], 0)
    return table, encoding, inputs


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("onehot", OneHotEncoder(sparse_output=False)),
        ("dummy", OneHotEncoder(drop="first", sparse_output=False)),
        ("ordinal", OrdinalEncoder()),
    ],
)
def test_an_encoding_equals_scikit_learns(name, peer):
    frame = make_frame()
    peer.set_params(categories=[list("bgkry"), list(SIZES.categories)])
    both = ColumnTransformer([("c", peer, ["colour", "size"]), ("n", StandardScaler(), ["age"])])
    _, encoding, inputs = fit(name, frame)
    np.testing.assert_allclose(inputs, both.fit_transform(frame), atol=1e-12)
    assert encoding.continuous.tolist() == [False] * (inputs.shape[1] - 1) + [True]


def test_binary_digits_spell_the_levels_number():
    frame = make_frame()
    _, encoding, inputs = fit("binary", frame)
    numbers = inputs[:, encoding.owners == 0] @ [4, 2, 1]
    np.testing.assert_array_equal(numbers, frame["colour"].cat.codes + 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_target_encoding_equals_scikit_learns(classes):
    frame = make_frame()[["colour", "size"]]
    labels = np.random.default_rng(1).integers(classes, size=len(frame))
    table, encoding, _ = fit("target", frame, labels=labels)
    expected = TargetEncoder().fit(frame, labels).transform(frame)
    np.testing.assert_allclose(encoding.transform(table.codes), expected)


@pytest.mark.parametrize("spec", ["target", TargetEncoder()])
def test_target_encoding_does_not_show_a_row_its_own_label(spec):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": pd.Categorical(rng.integers(500, size=2000))})
    labels = rng.integers(2, size=2000)
    table, encoding, inputs = fit(spec, frame, labels=labels)
    assert np.corrcoef(encoding.transform(table.codes)[:, 0], labels)[0, 1] > 0.4
    assert abs(np.corrcoef(inputs[:, 0], labels)[0, 1]) < 0.1


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([*ENCODINGS, OneHotEncoder()]))
def test_test_rows_do_not_change_how_training_rows_are_encoded(seed, spec):
    frame = make_frame(60, seed)
    other = frame.assign(
        colour=frame["colour"]
        .cat.add_categories("a")
        .cat.reorder_categories(["a", *frame["colour"].cat.categories])
    )
    other.loc[50:, ["colour", "age"]] = "a", 1e6
    np.testing.assert_allclose(fit(spec, frame, slice(50))[2], fit(spec, other, slice(50))[2])


@pytest.mark.parametrize("spec", [*ENCODINGS, OneHotEncoder(drop="first")])
def test_an_unseen_level_is_named_and_never_passes_for_a_seen_one(spec):
    frame = pd.DataFrame({"ward": pd.Categorical(list("abcabcaad"))})
    table, encoding, _ = fit(spec, frame, slice(8), np.array([1, 0, 1, 1, 0, 1, 1, 0, 0]))
    *seen, unseen = encoding.blocks[0]
    assert not np.isclose(seen, unseen).all(axis=1).any()
    assert unseen_levels(table, table.codes[:8], table.codes[8:]) == "ward=d"


def test_missing_values_are_a_level_and_a_missing_number_sets_a_flag():
    frame = pd.DataFrame({"ward": pd.Categorical(["a", None, "b", "a"]), "age": [1, 3, None, 8]})
    _, encoding, inputs = fit("onehot", frame)
    assert encoding.columns == ("ward=a", "ward=b", "ward=(missing)", "age", "age=(missing)")
    assert inputs[:, [2, 4]].tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]
    assert inputs[2, 3] == inputs[1, 3]


def test_a_transformers_columns_are_traced_to_their_attributes_in_any_order():
    frame = make_frame()
    own = ColumnTransformer(
        [("n", MinMaxScaler(), ["age"]), ("c", OneHotEncoder(), ["colour"])], sparse_threshold=1
    )
    table, encoding, inputs = fit(own, frame)
    assert encoding.owners.tolist() == [0] * 5 + [1, 2]
    expected = own.fit_transform(frame).toarray()
    np.testing.assert_allclose(inputs[:, [6, 0, 1, 2, 3, 4]], expected)
    np.testing.assert_allclose(encoding.transform(table.codes), inputs)
    assert not inputs[:, 5].any()


def test_a_transformer_that_mixes_attributes_is_declined():
    with pytest.raises(wc.NotSupported, match="mixes attributes"):
        fit(make_pipeline(OneHotEncoder(sparse_output=False), PCA(3)), make_frame())


@pytest.mark.parametrize("name", ENCODINGS)
def test_impossible_rows_are_those_that_no_levels_encode_to(name):
    table, encoding, _ = fit(name, make_frame()[["colour", "size"]])
    inputs = encoding.transform(table.codes)
    rng = np.random.default_rng(0)
    mixed = np.where(rng.random(inputs.shape) < 0.5, inputs, inputs[::-1])
    mixed[:20] *= 0.77
    possible = set(map(tuple, encoding.transform(np.indices((5, 3)).reshape(2, -1).T)))
    assert encoding.impossible(mixed).tolist() == [tuple(row) not in possible for row in mixed]


def test_an_encoding_that_would_not_fit_in_memory_is_declined():
    frame = pd.DataFrame({"code": pd.Categorical(np.arange(20_000) // 2)})
    with pytest.raises(wc.NotSupported, match="10,000 columns"):
        fit("onehot", frame)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("one-hot", "Did you mean `onehot`"), ("dummy(a=1)", "no settings"), (len, "needs `fit`")],
)
def test_a_bad_encoding_is_refused(spec, message):
    with pytest.raises(wc.InputError, match=message):
        resolve_encoders([spec])
