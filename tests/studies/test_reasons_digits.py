"""Every number that is printed for a change, typed back in, gives the real model another class."""

import re
from html import unescape
from io import StringIO
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import whycheck as wc

NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"
SHARES = pd.DataFrame({"x": np.arange(1, 602) / 601})
COLUMNS = {
    "float64": lambda rng: rng.normal(size=60),
    "float32": lambda rng: rng.normal(size=60).astype(np.float32),
    "nullable float32": lambda rng: pd.array(rng.normal(size=60), "Float32"),
    "neighbouring floats": lambda rng: 1 + rng.permutation(60) * 2.0**-52,
    "tiny": lambda rng: rng.normal(size=60) * 1e-300,
    "huge": lambda rng: rng.normal(size=60) * 1e150,
    "large integers": lambda rng: 2**62 + rng.permutation(60),
    "categories of floats": lambda rng: pd.Categorical(rng.normal(size=60), ordered=True),
}


def typed(text):
    return int(text) if re.fullmatch(r"-?\d+", text) else float(text)


def in_sentences(text):
    return re.findall(rf"x from ({NUMBER}) to ({NUMBER})", " ".join(text.split()))


def in_csv(text):
    return pd.read_csv(StringIO(text), dtype=str)[["value", "new_0"]].dropna().to_numpy().tolist()


def printed_changes(model, row, table, folder):
    """Gives the old and the new value of `x`, as text, from each place that shows them."""
    why = wc.reasons(model, row, background=table)
    flips = wc.explain(model, row, background=table, method="minimal_flips")
    for result in (why, flips, wc.depends(model, row, background=table, on="x")):
        yield from (in_sentences(repr(result)), in_sentences(unescape(result._repr_html_())))
    for frame in (why.changes, flips.changes, why.to_frame()):
        shown = frame.filter(["old", "value", "new", "new_0"])
        yield [repr(shown).split()[-2:]]
        yield [re.findall("<td>(.*)</td>", shown._repr_html_())]
    why.to_csv(folder / "why.csv")
    yield in_csv((folder / "why.csv").read_text())


def test_a_change_to_the_very_threshold_of_a_booster_flips_it(cli):
    model = HistGradientBoostingClassifier(max_iter=5).fit(SHARES, SHARES["x"] > 0.5)
    SHARES.assign(label=SHARES["x"] > 0.5).to_csv("rows.csv", index=False)
    joblib.dump(model, "model.joblib")
    given = ["rows.csv", "--model", "model.joblib"]
    for [(old, new)] in (
        *printed_changes(model, SHARES[-1:], SHARES, Path()),
        in_sentences(cli("reasons", *given, "--rows", 600).out),
        in_sentences(cli("explain", *given, "--rows", 600, "--method", "minimal_flips").out),
        in_csv(cli("reasons", *given, "--rows", 600, "--csv").out),
    ):
        rows = pd.DataFrame({"x": [float(old), float(new)]})
        assert model.predict(rows).tolist() == [True, False]
    [(old, new)] = in_sentences(cli("depends", *given, "--on", "x").out)
    assert model.predict(pd.DataFrame({"x": [float(old), float(new)]})).tolist() == [False, True]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", COLUMNS)
def test_printed_numbers_are_those_that_the_model_was_asked_about(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": COLUMNS[kind](rng)})
    ordered = sorted(table["x"].astype(object).tolist())
    cut, is_rising = ordered[rng.integers(10, 50)], bool(seed % 2)

    def model(rows):
        # In Python's own numbers, so that the last bit decides in any dtype.
        values = rows["x"].astype(object)
        return np.array([value >= cut if is_rising else value <= cut for value in values])

    start = ordered[0 if is_rising else -1]
    row = table[table["x"].astype(object) == start]
    for [(old, new)] in printed_changes(model, row, table, tmp_path):
        assert (typed(old), typed(new)) == (start, cut)
        assert model(pd.DataFrame({"x": [typed(old), typed(new)]})).tolist() == [False, True]
    limits = {"x": new}, {"x": f"{new}..{new}"}, {"x": "up" if is_rising else "down"}
    for only in limits:
        assert wc.reasons(model, row, background=table, only=only).changes["new"].tolist() == [cut]


def test_a_sufficient_value_and_a_group_of_numbers_are_printed_in_full():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)) / 1e5, columns=list("abcdx"))

    def model(rows):
        return rows["a"] == table["a"][7]

    text = " ".join(repr(wc.reasons(model, table[7:8], background=table)).split())
    assert float(re.search(rf"enough that a = ({NUMBER})", text)[1]) == table["a"][7]
    why = wc.reasons(model, table[:1], background=table, groups={"g": list("abcd")})
    printed = re.findall(rf"[a-d] from {NUMBER} to ({NUMBER})", " ".join(repr(why).split()))
    assert list(map(float, printed)) == why.changes["new"].tolist() == table.iloc[7, :4].tolist()


def test_a_direction_finds_a_neighbour_that_no_float_tells_apart():
    table = pd.DataFrame({"x": [0, 2**62, 2**62 + 1]})
    why = wc.reasons(lambda rows: rows["x"] > 2**62, table[1:2], background=table, only={"x": "up"})
    assert why.changes["new"].tolist() == [2**62 + 1]
