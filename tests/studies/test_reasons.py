"""`reasons` and `depends` as their users meet them."""

import io
from decimal import Decimal
from functools import partial
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc

SAVINGS = ["none", "some", "much"]
LOANS = pd.DataFrame(
    product(range(20, 80, 5), ["f", "m"], range(4, 50, 2), SAVINGS, ["clerk", "chief", "cook"]),
    columns=["age", "sex", "months", "savings", "job"],
).astype({"savings": pd.CategoricalDtype(SAVINGS, ordered=True)})


def decision(rows):
    is_safe = (rows["months"] <= 14) | (rows["age"] >= 75)
    is_backed = (rows["savings"] != "none") & (rows["job"] == "chief")
    return np.where(is_safe | is_backed, "granted", "declined")


def tree_of(table, labels):
    encoders = (OrdinalEncoder(), ["savings"]), (OneHotEncoder(), ["sex", "job"])
    columns = make_column_transformer(*encoders, remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0)).fit(table, labels)


MODEL = tree_of(LOANS, decision(LOANS))
APPLICANT = LOANS.query(
    "age == 20 and sex == 'f' and months == 48 and savings == 'none' and job == 'cook'"
).set_axis(["ann"])


def steps(why):
    return why.changes[["option", "attribute", "old", "new"]].to_numpy().tolist()


def words(found):
    return " ".join(str(found).split())


def test_an_applicant_is_told_the_nearest_changes_in_her_own_terms():
    why = wc.reasons(MODEL, APPLICANT, background=LOANS)
    assert steps(why) == [
        [0, "months", 48, 15],
        [1, "age", 20, 73],
        [2, "savings", "none", "some"],
        [2, "job", "cook", "chief"],
    ]
    assert list(why.changes)[:6] == ["row", "option", "attribute", "old", "new", "becomes"]
    assert why.changes[["low", "high"]].dropna().to_numpy().tolist() == [[4, 15], [73, 75]]
    assert set(why.changes["row"] + why.changes["becomes"]) == {"anngranted"}
    assert why.flip_size.loc["ann"].tolist() == [1, 0, 1, 2, 2]
    assert why.sufficient.loc["ann"].sum() == 3
    for sentence in (
        "Row ann: predicted declined",
        "A smallest change: lower months from 48 to 15 or less. The prediction becomes granted.",
        "Or: raise savings from none to some and change job from cook to chief.",
        "Flip sizes: 1 for age, months; 2 for savings, job; none for sex.",
        "All this is proven by a search of the model's trees",
    ):
        assert sentence in words(why)
        assert sentence.replace("'", "&#x27;") in why._repr_html_()


def test_the_order_of_the_columns_and_the_other_rows_have_no_say():
    rows = LOANS.sample(12, random_state=0)
    usual, columns = wc.reasons(MODEL, rows, background=LOANS), LOANS.columns[::-1]
    other = tree_of(LOANS[columns], decision(LOANS))
    for model in (MODEL, other):
        turned = wc.reasons(model, rows[columns][:6], background=LOANS[columns])
        assert list(turned.sufficient) == list(columns)
        pd.testing.assert_frame_equal(turned.sufficient[LOANS.columns], usual.sufficient[:6])
        assert {*map(tuple, turned.changes.to_numpy())} <= {*map(tuple, usual.changes.to_numpy())}


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"fixed": "age,job"}, [[0, "months", 48, 15]]),
        ({"fixed": {"age", "job"}, "only": {"months": [6, 24]}}, [[0, "months", 48, 6]]),
        (
            {"fixed": {"age": 0, "job": 0}.keys(), "only": {"months": "..13.5"}},
            [[0, "months", 48, 13]],
        ),
        ({"fixed": ["age", "months"], "only": {"savings": "none..none"}}, []),
        ({"fixed": ["job"], "only": {"months": "UP"}}, [[0, "age", 20, 73]]),
        (
            {"fixed": ["age", "months"], "only": {"savings": "much"}},
            [[0, "savings", "none", "much"], [0, "job", "cook", "chief"]],
        ),
        ({"fixed": ["age", "months"], "only": {"job": "clerk, cook"}}, []),
        ({"fixed": "job", "only": {"months": "up, ..60"}}, [[0, "age", 20, 73]]),
        ({"fixed": "job,age", "only": {"months": ("down", "10..12")}}, [[0, "months", 48, 12]]),
        ({"fixed": "job,age", "only": {"months": ["down", 6, 60]}}, [[0, "months", 48, 6]]),
        ({"fixed": "job", "by": {"age": (0, 52), "months": "-50%.."}}, []),
        ({"fixed": "job", "by": {"age": (54, None), "months": "±60%"}}, [[0, "age", 20, 74]]),
        (
            {"fixed": "age,months", "by": {"savings": (2, 2)}},
            [[0, "savings", "none", "much"], [0, "job", "cook", "chief"]],
        ),
        ({"fixed": "job", "require": wc.Rule("months >= 24")}, [[0, "age", 20, 73]]),
        ({"fixed": "age", "require": "age > 60"}, []),
    ],
)
def test_limits_bind_the_changes_alone(limits, expected):
    why = wc.reasons(MODEL, APPLICANT, background=LOANS, **limits)
    assert steps(why) == expected
    assert why.flip_size.loc["ann"].tolist() == [1, 0, 1, 2, 2]
    assert (why.can_change["ann"], why.proven["ann"]) == (bool(expected), True)
    assert ("No change within the limits" in words(why)) == (not expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": ["aeg", "sex"]}, "`fixed` names `aeg`, which is not an attribute"),
        ({"only": {"month": "up"}}, "Did you mean `months`"),
        ({"only": {"job": "up"}}, "`job` cannot go only up, since its levels have no order"),
        ({"only": {"job": ["cheif"]}}, "never is in the background. Did you mean `chief`"),
        ({"only": {"months": "higher"}}, "Give `up` or `down`, a range"),
        ({"only": {"months": (6, 24)}}, 'ambiguous. Write "6..24" for the range'),
        ({"only": {"months": "6.2..6.8"}}, "holds no number that it can take"),
        ({"only": {"job": []}}, "allows `job` no level"),
        ({"fixed": ["age"], "only": {"age": "up"}}, "in both `fixed` and `only`"),
        ({"fixed": list(LOANS)}, "leaves nothing to change"),
        ({"by": {"age": 5}}, "Give the least and the most that a change may add"),
        ({"by": {"age": (5, 0)}}, "allows `age` no move"),
        ({"by": {"age": (0.2, 0.8)}}, "allows `age` no move"),
        ({"by": {"age": ("10%", "-10%")}}, "allows `age` no move"),
        ({"by": {"job": (0, 1)}}, "no number and no ordered category"),
        ({"by": {"savings": "±10%"}}, "moves by whole levels"),
        ({"by": {"age": (0, 5)}, "only": {"age": "down"}}, "opposite directions"),
        ({"by": {"age": (0, 5)}, "fixed": "age"}, "in both `fixed` and `by`"),
        ({"require": "agee > 3"}, "names `agee`.*Did you mean `age`"),
        ({"require": "job == 'cheif'"}, "Did you mean `chief`"),
        ({"require": "age >"}, "the rule ends where it needs"),
        ({"require": ["age > 50", "age < 40"]}, "nothing can meet `require`"),
        ({"require": "age > 80"}, "nothing can meet `require`"),
        ({"only": {"months": "1,000"}}, "Write `1000` for one number, or `1, 000` for a list"),
        ({"only": {"months": "up,0..1,200"}}, "`1,200`, which is ambiguous"),
        ({"toward": "approved"}, "`approved` is not a class"),
        ({"toward": "predicted"}, "`predicted` is not a class"),
        ({"find": "reasons"}, "`find` of reasons cannot be"),
        ({"budget": 0}, "`budget` of reasons cannot be 0"),
    ],
)
def test_a_mistake_gets_one_clear_message(settings, message):
    with pytest.raises(wc.InputError, match=message):
        wc.reasons(MODEL, APPLICANT, background=LOANS, **settings)


def test_a_group_keeps_its_members_order_limits_distances_and_dtypes():
    table = LOANS.assign(share=(LOANS["months"] / 64).astype("float32"))
    model, row = tree_of(table, decision(table)), table.loc[[table.index[22 * 9 + 2]]]
    given = {"background": table, "groups": {"loan": ["months", "share", "job"]}, "find": "changes"}

    def moves(**limits):
        changes = wc.reasons(
            model, row, fixed=["age", *limits.pop("fixed", ())], alternatives=0, **given, **limits
        ).changes
        return dict(changes[["attribute", "new"]].to_numpy())

    assert moves() == {"months": 14, "share": 14 / 64}
    assert [type(value) for value in moves().values()] == [int, float]
    assert (
        moves(only={"months": "..9"})
        == moves(by={"months": (-50, -40)})
        == {"months": 8, "share": 1 / 8}
    )
    assert (
        moves(only={"loan": "up"}) == moves(fixed=["share"]) == {"savings": "some", "job": "chief"}
    )
    assert moves(only={"loan": "up", "job": ["clerk"]}) == {}
    with pytest.raises(wc.InputError, match="Name one of its members: months, share"):
        moves(by={"loan": (0, 1)})


def test_a_number_passes_over_a_spike_to_where_the_class_holds():
    table = pd.DataFrame({"gain": np.arange(0, 20_001, 10)})
    is_granted = table["gain"].between(2_990, 3_100) | table["gain"].between(7_300, 12_000)
    model = DecisionTreeClassifier().fit(table, is_granted | (table["gain"] >= 15_000))

    def advice(**limits):
        why = wc.reasons(model, table[:1], background=table, find="changes", **limits)
        return words(why).partition("gain from 0 to ")[2].partition(". The")[0], *why.changes[
            "has_room"
        ]

    assert advice() == ("between 7,300 and 12,000", True)
    assert (
        advice(room=False)
        == advice(only={"gain": "0..5000"})
        == ("between 3,000 and 3,100 (a narrow move)", False)
    )
    assert advice(by={"gain": (0, 3_050)}) == ("between 3,000 and 3,050", True)
    assert advice(only={"gain": "13000.."}) == ("15,000 or more", True)
    assert advice(require="gain < 7000 or gain > 11000") == ("15,000 or more", True)
    assert advice(require="gain > 11000 and gain <= 30000") == ("between 15,000 and 20,000", True)
    assert advice(only={"gain": "1, 16000"})[0] == "16,000"
    with pytest.raises(wc.InputError, match="`1,500`, which is ambiguous"):
        advice(only={"gain": "1,500"})


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("dtype", [int, float])
def test_a_linear_model_follows_a_range_past_the_background_where_it_has_no_end(side, dtype):
    table = pd.DataFrame({"x": side * np.arange(100)}, dtype=dtype)
    given = {"background": table, "threshold": 750.5, "find": "changes"}
    model = LinearRegression().fit(table, side * table["x"])
    ahead, behind = ("0..", "..0")[::side]
    [new] = wc.reasons(model, table[:1], only={"x": ahead}, **given).changes["new"]
    assert 750.5 < side * new < 825
    assert wc.reasons(model, table[:1], only={"x": behind}, **given).changes.empty


@pytest.mark.parametrize("kind", ["naive", "zoned", "dates"])
def test_a_requirement_on_a_date_is_kept(kind):
    days = pd.Series(pd.date_range("2020-01-01", periods=10, tz="CET" if kind == "zoned" else None))
    table = pd.DataFrame({"day": days.dt.date if kind == "dates" else days})

    def new_day(rule):
        model = lambda rows: np.array([each.day > 5 for each in rows["day"]])  # noqa: E731
        return wc.reasons(model, table[:1], background=table, require=rule).changes["new"][0].day

    assert new_day('day != "2020-01-06"') == 7
    assert new_day('day == "2020-01-08"') == new_day('day > "2020-01-07"') == 8
    assert new_day('day in ["2020-01-02", "2020-01-09 00:00"]') == 9
    for rule in ("day > 5", 'day != "soon"', 'day != "2020-13-01"'):
        with pytest.raises(wc.InputError, match="holds dates"):
            new_day(rule)


def test_a_regressor_needs_a_threshold_and_an_unsteady_model_is_refused():
    table = LOANS[["age", "months"]].drop_duplicates()
    model = LinearRegression().fit(table, table["age"] + 10 * table["months"])
    with pytest.raises(wc.InputError, match="Give the `threshold`"):
        wc.reasons(model, table)
    for call in (wc.reasons, lambda *given: wc.depends(*given, on="age")):
        with pytest.raises(wc.InputError, match="depends on the rows that come with it"):
            call(lambda rows: rows["age"].rank(pct=True), table)
    why = wc.reasons(model, table[:1], background=table, threshold=205)
    assert steps(why) == [[0, "months", 4, 20]]
    assert "becomes 1 (score above 205)" in words(why)


def test_only_the_answers_that_are_asked_for_are_found():
    why = wc.reasons(MODEL, APPLICANT, background=LOANS, find="sufficient")
    assert (why.changes, why.flip_size, why.can_change) == (None, None, None)
    assert list(why.to_frame()) == [
        "row",
        "predicted",
        "proven",
        "attribute",
        "value",
        "sufficient",
        "ranges_over",
    ]


def test_users_text_stays_text_and_a_gap_is_named(tmp_path):
    name, level = "<b>[red]x", "=1+1\x1b[2J"
    table = pd.DataFrame({name: [level, "a", None] * 4, "n": np.arange(12)})

    def model(rows):
        return rows[name].isna().astype(float)

    why, test = wc.reasons(model, table[:1], background=table), wc.depends(model, table, on=name)
    why.to_csv(tmp_path / "why.csv")
    assert "'=1+1\x1b[2J,True,1,(missing),1," in (tmp_path / "why.csv").read_text()
    for each in (why, test):
        assert f"change {name} from =1+1\\x1b[2J to (missing)" in words(each)
        assert "<b>[red]" not in each._repr_html_()
        assert "\x1b" not in each._repr_html_()


def test_depends_gives_the_share_by_level_and_warns_of_proxies():
    test = wc.depends(MODEL, LOANS, on="job")
    expected = (LOANS["months"] > 14) & (LOANS["age"] < 75) & (LOANS["savings"] != "none")
    assert (test.answer, test.rows.tolist()) == ("yes", expected.tolist())
    assert test.by_level["share"].to_dict() == expected.groupby(LOANS["job"]).mean().to_dict()
    assert sorted(MODEL.predict(test.example)) == ["declined", "granted"]
    assert wc.depends(MODEL, LOANS, on="months").by_level["rows"].sum() == len(LOANS)
    none = wc.depends(MODEL, LOANS, on="sex")
    assert (none.answer, none.example, none.rows.any()) == ("no", None, False)
    assert "Proxies are not covered" in words(none)
    with pytest.raises(wc.InputError, match=r"`on` names `Sex`.*Did you mean `sex`"):
        wc.depends(MODEL, LOANS, on="Sex")


def test_the_commands_give_the_same_answers(cli):
    table = LOANS.astype({"savings": str})
    table.to_csv("loans.csv", index=False)
    joblib.dump(tree_of(table, decision(table)), "model.joblib")
    given, row = ["loans.csv", "--model", "model.joblib"], 22 * 9 + 2
    assert table.iloc[row].tolist() == APPLICANT.iloc[0].tolist()
    done = cli(
        "reasons", *given, "--rows", row, "--fixed", "sex,job", "--only", "age=down,months=down"
    )
    assert "within the limits: lower months from 48 to 15" in words(done.out)
    assert "Or:" not in done.out
    assert "Limits on changes: sex and job fixed; age only down; months only down." in words(
        done.out
    )
    done = cli("reasons", *given, "--only", "job=cook,chief,age=up,months=10..20")
    assert "job only cook or chief; age only up; months only 10..20." in words(done.out)
    assert "give --on once" in cli("depends", *given, "--on", "sex", "--on", "age").err
    done = cli(
        "reasons", *given, "--rows", row, "--csv", "--only", "months=6.0,24", "--fixed", "age"
    )
    found = pd.read_csv(io.StringIO(done.out), index_col="attribute")
    assert found["flip_size"].tolist() == [1, 0, 1, 2, 2]
    assert ",48,True,1,6,granted," in done.out
    assert found["new_0"].dropna().to_dict() == {"months": 6}
    assert found["becomes_1"].dropna().to_dict() == {"savings": "granted", "job": "granted"}
    done = cli("reasons", *given, "--only", "months")
    assert (done.status, done.out, "COL=up" in done.err) == (2, "", True)
    assert "No: sex alone cannot change" in cli("depends", *given, "--on", "sex").out
    rows = pd.read_csv(io.StringIO(cli("depends", *given, "--on", "job", "--csv").out))
    assert rows["depends"].tolist() == wc.depends(MODEL, LOANS, on="job").rows.tolist()


def test_the_nearest_level_may_lie_inside_a_bin_that_spans_the_rows_own():
    table = pd.DataFrame({"rooms": range(1, 10)})
    tree = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(table, table["rooms"] == 4)
    why = wc.reasons(tree, table[3:4], background=table, only={"rooms": [1, 2, 7, 9]})
    assert steps(why) == [[0, "rooms", 4, 2]]


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020-01-01", periods=40),
        pd.date_range("2020-01-01", periods=40).date,
        [Decimal(n) / 4 for n in range(40)],
    ],
)
def test_dates_and_decimals_move_no_further_than_they_must(values):
    table = pd.DataFrame({"a": values})
    why = wc.reasons(
        lambda rows: rows["a"] < values[19], table[-1:], background=table, only={"a": "down"}
    )
    assert why.changes["new"].tolist() == [values[18]]
    assert "00:00" not in words(why)


def test_a_table_with_too_few_values_gives_no_empty_proof():
    cooks, black_box = LOANS[LOANS["job"] == "cook"], lambda rows: MODEL.predict_proba(rows)
    with pytest.raises(wc.InputError, match="`job` has only one value in the table"):
        wc.depends(black_box, cooks, on="job")
    everywhere = wc.depends(MODEL, LOANS, on="job").rows
    for test in (
        wc.depends(black_box, cooks, on="job", background=LOANS),
        wc.depends(MODEL, cooks, on="job"),
    ):
        assert test.rows.equals(everywhere[cooks.index])
    declined = LOANS[(LOANS["months"] > 14) & (LOANS["age"] < 75) & (LOANS["savings"] == "none")]
    with pytest.raises(wc.InputError, match="training rows as `background`"):
        wc.depends(black_box, declined, on="job")
    assert wc.depends(black_box, declined, on="job", background=LOANS).answer == "yes"
    assert wc.depends(MODEL, declined, on="job").answer == "yes"


def test_one_hot_columns_are_refused_until_they_are_grouped_or_declared_separate():
    table = pd.get_dummies(LOANS[["months", "job"]].drop_duplicates())
    model = DecisionTreeClassifier().fit(table, table["job_chief"] & (table["months"] < 20))
    for call in (wc.reasons, partial(wc.depends, on="job_cook")):
        with pytest.raises(wc.InputError, match=r"job_chief, job_clerk, job_cook look.*`groups`"):
            call(model, table[:1], background=table)
    why = wc.reasons(model, table[:1], background=table, groups={"job": list(table)[1:]})
    assert (why.notices, steps(why)) == (
        (),
        [[0, "job_chief", False, True], [0, "job_clerk", True, False]],
    )
    assert "change job from job_clerk to job_chief" in words(why)
    apart = {"background": table, "groups": {"job_chief": ["job_chief"]}}
    assert steps(wc.reasons(model, table[:1], **apart)) == [[0, "job_chief", False, True]]
    with pytest.raises(wc.InputError, match="use `groups`"):
        wc.reasons(model, table[:1], fixed=["job"], **apart)


@pytest.mark.parametrize(
    "step", ["+0..+5", "-5..+5", "..+5", "+ 5..", "-5..-0", "+5", ["+5"], "±5"]
)
def test_a_limit_that_looks_like_a_step_is_refused(step):
    table = pd.DataFrame({"age": range(-10, 11)})
    with pytest.raises(wc.InputError, match="looks like a step"):
        wc.reasons(lambda rows: rows["age"] < -3, table[-1:], background=table, only={"age": step})


def test_a_negative_bound_and_a_level_with_a_sign_are_taken_as_they_are():
    grades = pd.Categorical(np.resize(["-1", "0", "+1"], 21), ["-1", "0", "+1"], ordered=True)
    table = pd.DataFrame({"age": range(-10, 11), "grade": grades})

    def model(rows):
        return (rows["age"] < -3) | (rows["grade"] == "+1")

    why = wc.reasons(model, table[-2:-1], background=table, only={"age": "-5..5", "grade": "0..+1"})
    assert sorted(why.changes["new"].tolist(), key=str) == ["+1", -4]


def test_a_requirement_tells_apart_whole_numbers_that_are_one_as_floats():
    start, end = 2**60 + np.indices((4, 4)).reshape(2, -1)
    table = pd.DataFrame({"start": start, "end": end})

    def is_late(rows):
        return 1.0 * (rows["end"] > 2**60 + 2)

    why = wc.reasons(is_late, table[:1], background=table, require="start < end")
    assert why.changes[["attribute", "new"]].to_numpy().tolist() == [["end", 2**60 + 3]]
