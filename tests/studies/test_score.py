import io

import numpy as np
import pandas as pd
import pytest
from helpers import boolean_frame
from scipy import stats

import whycheck as wc

FRAME = boolean_frame(4)
RULE = wc.Rule("f1 and f2")
PERFECT = RULE.relevance(FRAME).astype(float)
# Wrong in the first four rows, where both inputs are 0.
PARTLY = PERFECT.assign(f2=PERFECT["f2"].where(FRAME.index >= 4, 0))


@pytest.fixture
def score(cli, tmp_path):
    cli("generate", "--rule", RULE, "--features", 4, "--out", "gold.csv")

    def score(content, *flags):
        (tmp_path / "found.csv").write_text(content)
        return cli("score", "gold.csv", "found.csv", *flags)

    return score


def exact_match(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), index_col="metric").loc["exact_match", "mean"]


SAVED = {
    "plain": PARTLY.to_csv(index=False),
    "pandas index": PARTLY.to_csv(),
    "write.csv2": PARTLY.set_axis(range(1, 17)).to_csv(sep=";", decimal=",", quoting=2),
    "columns reordered": PARTLY.iloc[:, ::-1].to_csv(index=False),
    "capitals": PARTLY.rename(columns=str.upper).to_csv(index=False),
    "base value": PARTLY.assign(BIAS=9).to_csv(index=False),
    "no header": PARTLY.to_csv(index=False, header=False, sep=" "),
    "savetxt": "# " + PARTLY.to_csv(index=False, sep=" "),
    "rows from 0": PARTLY[::-1].to_csv(index_label="row"),
    "rows from 1": PARTLY.set_axis(range(1, 17))[::-1].to_csv(index_label="row"),
}


@pytest.mark.parametrize("form", SAVED)
def test_attributions_score_the_same_however_they_were_saved(score, form):
    assert exact_match(score(SAVED[form], "--csv")) == 0.75


def test_the_table_gives_the_exact_binomial_interval_and_chance(score):
    shown = " ".join(score(SAVED["plain"]).out.split())
    low, high = stats.binomtest(12, 16).proportion_ci()
    assert f"exact_match 75.00 {100 * low:.2f} to {100 * high:.2f}" in shown
    assert f"Scored 16 rows. Chance of an exact match: {(1 / 4 + 1 / 6) / 2:.2%}" in shown


def test_a_few_perfect_rows_leave_a_margin_in_every_score(score):
    outcome = score(PERFECT[:4].to_csv(index_label="row"), "--csv")
    lows = pd.read_csv(io.StringIO(outcome.out))["low"]
    assert lows.tolist() == pytest.approx([stats.binomtest(4, 4).proportion_ci().low] * 5)


def test_row_numbers_that_could_start_at_0_or_1_must_be_settled(score):
    some = PARTLY[4:8].to_csv(index_label="row")
    assert "--first-row" in score(some).err
    assert exact_match(score(some, "--csv", "--first-row", 0)) == 1
    assert exact_match(score(some, "--csv", "--first-row", 1)) == 0.75


def test_attributions_toward_class_1_are_refused_until_their_class_is_named(score):
    toward_one = PERFECT.mul(np.where(RULE.evaluate(FRAME), 1, -1), axis=0).to_csv(index=False)
    as_given = score(toward_one, "--csv")
    assert (as_given.status, as_given.out) == (2, "")
    assert exact_match(score(toward_one, "--csv", "--toward", "predicted")) == 0.25
    assert "--toward 1" in as_given.err
    assert exact_match(score(toward_one, "--csv", "--toward", 1)) == 1
    assert exact_match(score(toward_one, "--csv", "--ranking", "absolute")) == 1


def test_the_supported_class_is_named_whichever_way_the_labels_sort(cli, score, tmp_path):
    gold = pd.read_csv(tmp_path / "gold.csv")
    gold.assign(y=np.where(gold["y"], "fraud", "legit")).to_csv(tmp_path / "gold.csv", index=False)
    toward_fraud = PERFECT.mul(2 * gold["y"] - 1, axis=0).to_csv(index=False)
    assert "--toward fraud" in score(toward_fraud).err
    assert exact_match(score(toward_fraud, "--csv", "--toward", "fraud")) == 1
    assert "Choose from: fraud, legit" in score(toward_fraud, "--toward", 1).err


def test_a_group_is_scored_by_its_signed_sum_or_its_own_column(score):
    for found in (PERFECT.assign(f3=5, f4=-5), PERFECT[["f1", "f2"]].assign(rest=0)):
        assert exact_match(score(found.to_csv(index=False), "--csv", "--group", "rest=f3,f4")) == 1


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (PERFECT[:5].to_csv(), "has 5 rows, but gold.csv has 16"),
        (PERFECT[::-1].to_csv(), "not in counting order"),
        (PERFECT[::-1].reset_index().to_csv(index=False), "`index` of found.csv looks like row"),
        (PERFECT.drop(columns="f3").to_csv(), "no column for `f3`"),
        (PERFECT.add_prefix("V").to_csv(index=False), "needs a header"),
        (PERFECT.set_axis(range(4), axis=1)[1:].to_csv(index=False), "numbers for column names"),
        (PERFECT.assign(f3=np.nan).to_csv(na_rep="NA"), "line 2, column `f3`: `NA`"),
        (PERFECT.assign(row=0).to_csv(index=False), "line 3: row 0 is given twice"),
        (PERFECT.assign(row=range(2, 18)).to_csv(index=False), "no gold row 17"),
    ],
)
def test_attributions_that_cannot_be_lined_up_are_refused(score, content, says):
    outcome = score(content)
    assert (outcome.status, outcome.out) == (2, "")
    assert says in outcome.err
