"""Reason codes, against Shapley values by their definition and changes by enumeration."""

import io
import math
import pickle
from functools import cache
from itertools import combinations
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from loans import KINDS, allowed, among, fitted, place_of, table
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression

import whycheck as wc

CODES = {"Money": ["income", "debt", "term"], "Schooling": ["years", "job"]}
PLAYERS = CODES | {"degree": ["degree"]}
UNITS = {"booster": "log-odds", "linear": "log-odds", "ratio": "log-odds"}


def shapley_values(score, row, background):
    """By the definition, with each code as one player."""

    @cache
    def worth(codes):
        held = [name for code in codes for name in PLAYERS[code]]
        return score(background.assign(**{name: row[name] for name in held})).mean()

    values, count = dict.fromkeys(PLAYERS, 0), len(PLAYERS)
    for code in PLAYERS:
        for size in range(count):
            for others in combinations(PLAYERS.keys() - {code}, size):
                gain = worth(frozenset([*others, code])) - worth(frozenset(others))
                values[code] += gain / (count * math.comb(count - 1, size))
    return pd.Series(values)


def scoring(model, unit, own):
    def score(rows):
        shares = getattr(model, "predict_proba", model)(rows)
        if unit == "raw score":
            return model.decision_function(rows)[:, own]
        return (
            shares[:, own] if unit == "probability" else np.log(shares[:, own] / shares[:, 1 - own])
        )

    return score


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize(
    ("kind", "count"), [*((kind, 2) for kind in KINDS), ("linear", 3), ("forest", 3)]
)
def test_values_and_can_change_equal_brute_force(kind, count):
    (model, classes), background = fitted(kind, count, 1), table(1)
    rows, limits = (
        background.sample(6, random_state=0),
        {"fixed": ["job"], "by": {"income": (-9, 9)}},
    )
    found = wc.reason_codes(model, rows, background=background, codes=CODES, top=2, **limits)
    [unit] = set(found["unit"])
    assert unit == (
        UNITS.get(kind, "probability")
        if count == 2
        else {"linear": "raw score"}.get(kind, "probability")
    )
    for label, row in rows.iterrows():
        lines, own = found[found["row"] == label], classes[place_of(row)]
        values = shapley_values(scoring(model, unit, own), row, background)
        expected = values[values > 1e-9].nlargest(2)
        assert lines["code"].tolist() == expected.index.tolist()
        assert lines["value"].tolist() == pytest.approx(expected.tolist(), abs=1e-7)
        assert lines["rank"].tolist() == [1, 2][: len(lines)]
        assert (lines["predicted"] == own).all()
        is_change = allowed(row, **limits) & (classes != own)
        for code, can_change, change in lines[["code", "can_change", "change"]].to_numpy():
            # A degree and its years move together.
            free = PLAYERS[code] + ["degree", "years"] * (code != "Money")
            assert can_change == is_change[among(row, free)].any() == pd.notna(change)
    assert set(found["can_change"]) == {True, False}


@pytest.mark.parametrize("kind", ["booster", "function"])
def test_the_background_near_the_cut_off_has_as_many_rows_on_either_side(kind):
    model, rows = fitted(kind, 2, 1)[0], table(1)[:5]
    # Rows with one score would leave it open which of them are nearest.
    scores = scoring(model, "probability", 1)(table(1))
    background = table(1).iloc[np.unique(scores.round(9), return_index=True)[1]]
    cut, half = (np.unique(scores.round(9)) < 0.5).sum(), round(0.1 * len(background))
    near, shuffled = background[cut - half : cut + half], background.sample(frac=1, random_state=0)
    found = wc.reason_codes(
        model, rows, background=shuffled, codes=CODES, near=0.2, can_change=False
    )
    assert len(found) >= len(rows)
    for label, code, value, own, unit in found[
        ["row", "code", "value", "predicted", "unit"]
    ].to_numpy():
        expected = shapley_values(scoring(model, unit, own), rows.loc[label], near)[code]
        assert value == pytest.approx(expected, abs=1e-7)


def test_an_explainer_gives_the_same_for_other_codes_and_after_them():
    model, rows = fitted("booster", 2, 1)[0], table(1)[:9]
    explainer = wc.Explainer(model, table(1))
    for codes in (CODES, None, CODES):
        expected = wc.reason_codes(model, rows, background=table(1), codes=codes)
        pd.testing.assert_frame_equal(explainer.reason_codes(rows, codes=codes), expected)
    alone = pickle.loads(pickle.dumps(explainer)).reason_codes(rows.iloc[3].to_dict(), codes=CODES)
    assert alone["change"].tolist() == expected[expected["row"] == rows.index[3]]["change"].tolist()


def test_a_sum_that_falls_as_the_prediction_rises_is_not_the_unit():
    rows = table(1)[["income", "debt"]]
    model = TransformedTargetRegressor(
        LinearRegression(), func=lambda y: -np.log(y), inverse_func=lambda z: np.exp(-z)
    )
    model.fit(rows, np.exp(rows["income"] / 20 + rows["debt"] / 50))
    applicant = {"income": 50, "debt": 0}
    assert wc.reason_codes(model, applicant, background=rows, threshold=5)["code"].tolist() == [
        "income"
    ]


def test_rows_that_have_the_wanted_class_get_no_lines_and_one_without_a_reason_is_named():
    rows = pd.DataFrame({"income": range(100)})
    model = LinearRegression().fit(rows, rows["income"])
    given = {"background": rows, "threshold": 80.5, "toward": 1}
    with pytest.warns(wc.Notice, match=r"No reason is given for 1 row \(70\).*`near`"):
        found = wc.reason_codes(model, rows.iloc[[10, 70, 90]], **given)
    assert found[["row", "value"]].to_numpy().tolist() == [[10, pytest.approx(39.5)]]
    assert wc.reason_codes(model, rows.iloc[[10, 70, 90]], near=0.2, **given)["row"].tolist() == [
        10,
        70,
    ]
    assert list(wc.reason_codes(model, rows[90:], **given)) == list(found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codes": {"A": ["incom"]}}, "code `A` names `incom`, which is not a column.*`income`"),
        ({"codes": {"A": ["debt"], "B": "debt"}}, "`debt` is in the code `A` and in `B`"),
        ({"codes": {"A": []}}, "has no attributes"),
        ({"codes": {"A": {"atributes": ["debt"]}}}, "Did you mean `attributes`"),
        ({"codes": {"A": {"attributes": "debt", "text": 5}}}, "must be text"),
        ({"codes": {"A": {"attributes": "debt", "text": ""}}}, "not blank"),
        ({"codes": {"job": ["debt"]}}, "has the name of an attribute outside it"),
        ({"codes": ["debt"]}, "must give each code its attributes"),
        (
            {"codes": {"A": ["years"]}, "groups": {"school": ["degree", "years"]}},
            "part of the group",
        ),
        ({"top": 0}, "`top` of reason_codes cannot be 0"),
        ({"near": 0.001}, "^`near` keeps .* Give a larger share"),
        ({"fixed": ["dept"], "can_change": False}, "Did you mean `debt`"),
        ({"toward": "yes"}, "`yes` is not a class"),
    ],
)
def test_a_mistake_gets_one_clear_message(settings, message):
    with pytest.raises(wc.InputError, match=message):
        wc.reason_codes(fitted("linear", 2, 1)[0], table(1)[:1], background=table(1), **settings)


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_one_command_writes_what_notices_need(cli):
    model, rows = fitted("booster", 2, 1)[0], table(1)[:30].reset_index(drop=True)
    joblib.dump(model, "model.joblib")
    table(1).to_csv("train.csv", index=False)
    rows.assign(applicant=[f"00{n}" for n in rows.index]).to_csv("new.csv", index=False)
    Path("codes.toml").write_text(
        'Schooling = ["years", "job"]\n'
        '[Money]\ntext = "=Trop endetté"\nattributes = ["income", "debt", "term"]\n',
        encoding="utf-8-sig",
    )
    given = ["reason-codes", "new.csv", "--model", "model.joblib", "--background", "train.csv"]
    given += ["--codes", "codes.toml", "--toward", "1", "--fixed", "job", "--by", "income=-9..9"]
    given += ["--key", "applicant", "--require", "term < 4 or debt < 9"]
    limits = {"fixed": ["job"], "by": {"income": (-9, 9)}, "require": "term < 4 or debt < 9"}
    expected = wc.reason_codes(model, rows, background=table(1), codes=CODES, toward=1, **limits)

    done = cli(*given, "--out", "codes.parquet")
    assert (done.status, "`applicant`" in done.err) == (0, False)
    assert "Left out as an id: `applicant`" in cli(*given, "--key", "job", "--rows", "0").err
    stored = pd.read_parquet("codes.parquet")
    printed = pd.read_csv(io.StringIO(cli(*given).out), dtype={"applicant": str})
    for found, text in ((stored, "=Trop endetté"), (printed, "'=Trop endetté")):
        for name in ("row", "rank", "code", "can_change", "change"):
            assert found[name].dropna().tolist() == expected[name].dropna().tolist()
        assert found["value"].tolist() == pytest.approx(expected["value"].tolist())
        assert found["applicant"].tolist() == [f"00{n}" for n in found["row"]]
        assert set(found["text"]) == {text, "Schooling", "degree"}
    assert not model.predict(rows.loc[expected["row"]]).any()

    before = Path("new.csv").read_bytes()
    Path("codes.toml").write_text("Money = [income]")
    for more, message in (
        ([], "codes.toml is not valid TOML"),
        (["--out", "new.csv"], "would overwrite"),
        (["--out", "codes.xlsx"], ".csv or .parquet"),
    ):
        done = cli(*given, *more)
        assert (done.status, done.out, message in done.err) == (2, "", True)
    assert Path("new.csv").read_bytes() == before
    # The model's file is gone, so it cannot have been loaded first.
    Path("model.joblib").unlink()
    Path("codes.toml").write_text('Money = ["income"]')
    assert "Did you mean `applicant`" in cli(*given, "--key", "aplicant").err
    Path("codes.toml").write_text("")
    assert "has no codes" in cli(*given).err


def test_a_requirement_that_only_a_later_row_can_meet_is_not_refused():
    rows = pd.DataFrame({"income": range(100), "age": np.arange(100) % 50 + 20})
    model = LinearRegression().fit(rows, rows["income"])
    found = wc.reason_codes(
        model,
        [{"income": 10, "age": 30}, {"income": 10, "age": 90}],
        background=rows,
        threshold=80.5,
        fixed=["age"],
        require="age > 80",
    )
    assert found["can_change"].tolist() == [False, True]
