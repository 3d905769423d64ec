"""Attributes that mix text and numbers, and levels that would print alike."""

from decimal import Decimal
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG = np.random.default_rng(0)
YEARS = RNG.integers(1, 13, 240)
PEOPLE = pd.DataFrame(
    {
        "education": pd.Categorical([f"school {years // 2}" for years in YEARS]),
        "sex": pd.Categorical(RNG.choice(["f", "m"], 240)),
        "education-num": YEARS,
        "owner": RNG.integers(0, 2, 240),
    }
)
RICH = (YEARS + 3 * PEOPLE["owner"] + 2 * (PEOPLE["sex"] == "m") > 9).astype(int)
GROUPS = {"schooling": ["education", "education-num"]}
COLUMNS = {**GROUPS, "sex": ["sex"], "owner": ["owner"]}


def one_hot(estimator):
    columns = (OneHotEncoder(sparse_output=False), ["education", "sex"])
    return make_pipeline(make_column_transformer(columns, remainder="passthrough"), estimator)


MODELS = {
    "linear": lambda: one_hot(LogisticRegression(max_iter=500)),
    "forest": lambda: one_hot(RandomForestClassifier(5, random_state=0)),
    "native categories": lambda: HistGradientBoostingClassifier(max_iter=10),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]().fit(PEOPLE, RICH)


def held_at(row, attributes, others):
    """`others`, with these attributes as the person at position `row` has them."""
    mixed = others.copy()
    for column in (column for name in attributes for column in COLUMNS[name]):
        mixed.loc[:, column] = PEOPLE[column].iloc[row]
    return mixed


def test_a_group_of_text_and_numbers_is_one_player(model):
    def worth(attributes):
        return model.predict_proba(held_at(0, attributes, PEOPLE))[:, 1].mean()

    expected = dict.fromkeys(COLUMNS, 0.0)
    for order in permutations(COLUMNS):
        for place, name in enumerate(order):
            expected[name] += (worth(order[: place + 1]) - worth(order[:place])) / 6
    explanation = wc.explain(model, PEOPLE[:1], background=PEOPLE, groups=GROUPS, target=1)
    assert explanation.values.iloc[0].to_dict() == pytest.approx(expected, abs=1e-9)


def test_a_group_of_text_and_numbers_changes_as_one_in_reasons(model):
    possible = PEOPLE[GROUPS["schooling"]].drop_duplicates()
    for column in ("sex", "owner"):
        possible = possible.merge(PEOPLE[[column]].drop_duplicates(), how="cross")
    possible = possible[PEOPLE.columns]
    why = wc.reasons(model, PEOPLE[:6], background=PEOPLE, groups=GROUPS)
    for row, predicted in enumerate(model.predict(PEOPLE[:6])):
        sufficient = {
            frozenset(held)
            for size in range(4)
            for held in combinations(COLUMNS, size)
            if (model.predict(held_at(row, held, possible)) == predicted).all()
        }
        reason = frozenset(why.sufficient.columns[why.sufficient.iloc[row]])
        assert reason in sufficient
        assert not any(other < reason for other in sufficient)


def test_a_group_of_text_and_numbers_is_audited():
    model = MODELS["forest"]().fit(PEOPLE, RICH)
    result = wc.audit(
        model, PEOPLE, groups=GROUPS, explainers="lime,occlusion", max_rows=8, planted=False, jobs=1
    )
    ours = result.table.query("explainer in ['lime', 'occlusion']")
    assert set(ours["status"]) == {"ok"}


@pytest.mark.parametrize("other", [["a", "b", "a"], pd.to_datetime(["2020", "2021", "2020"])])
def test_a_mixed_group_has_a_level_for_each_combination(other):
    frame = pd.DataFrame({"other": other, "amount": [0.5, np.nan, 2.5]})
    table = Table.from_frame(frame, {"both": ["other", "amount"]})
    assert (table.sizes.tolist(), table.attributes[0].numeric) == ([3], False)
    pd.testing.assert_frame_equal(table.to_frame(), frame)


def test_none_and_nan_are_told_apart_in_print():
    frame = pd.DataFrame({"a": pd.Series(["x", None, np.nan], dtype=object)})
    names = Table.from_frame(frame).to_names(Table.from_frame(frame).codes)[:, 0]
    assert names.tolist() == ["x", "(missing: None)", "(missing: nan)"]
    assert Table.from_frame(frame[:2]).attributes[0].level_names() == ["x", "(missing)"]


ALIKE = [None, np.nan, pd.NA, pd.NaT, "(missing)", "(missing: None)", 1, "1", 1.0, "'1'", " 1"]
ALIKE += [True, "True", Decimal("2.5"), "2.5", 0.3, 0.1 + 0.2]


@given(st.lists(st.sampled_from(range(len(ALIKE))), min_size=1, unique=True))
def test_no_two_levels_print_alike(picks):
    table = Table.from_frame(
        pd.DataFrame({"a": pd.Series([ALIKE[n] for n in picks], dtype=object)})
    )
    names = table.to_names(table.codes)[:, 0]
    assert len({name.strip() for name in names}) == len(picks)
    assert table.to_names(table.codes[:1])[0, 0] == names[0]


@pytest.mark.parametrize(
    "columns", [{"a": [0.3, 0.1 + 0.2, 7.0]}, {"a": ["x/y", "x", "z"], "b": ["z", "y/z", "z"]}]
)
def test_close_numbers_and_joined_texts_are_told_apart_one_row_at_a_time(columns):
    table = Table.from_frame(pd.DataFrame(columns), {"a": list(columns)})
    assert len({table.to_names(row[None])[0, 0] for row in table.codes}) == 3


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_change_to_a_gap_says_which_kind_flips_the_class(gap):
    table = pd.DataFrame({"a": pd.Series(["x", None, np.nan], dtype=object)})

    def model(rows):
        return [1.0 * (repr(cell) == repr(gap)) for cell in rows["a"]]

    why = wc.reasons(model, table[:1], background=table, only={"a": [gap]})
    assert f"to (missing: {gap})" in " ".join(str(why).split())
    assert why.to_frame()["new_0"].tolist() == [f"(missing: {gap})"]
