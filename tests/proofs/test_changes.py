"""Changes within limits and links, against the class of every possible row."""

import os
from itertools import product

import numpy as np
import pandas as pd
import pytest
from loans import KINDS, NAMES, VALUES, allowed, along, among, fitted, minimal_sets, place_of, table

import whycheck as wc

RULES = {
    "not (term > 2 and income < 30)": lambda term, income, **_: ~((term > 2) & (income < 30)),
    "income <= 40 or job == 'judge'": lambda income, job, **_: (income <= 40) | (job == "judge"),
    "debt >= term": lambda debt, term, **_: debt >= term,
    "(income > 20) xor (debt in [0, 3, 4])": lambda income, debt, **_: (
        (income > 20) ^ np.isin(debt, [0, 3, 4])
    ),
    "years != debt and income != 33": lambda years, debt, income, **_: (
        (years != debt) & (income != 33)
    ),
}


def draw_limits(rng, classes):
    def some(choices):
        return choices[rng.integers(len(choices))]

    fixed = some([[], [], ["income"], ["job", "debt"], ["years"], ["income", "debt"]])
    only = some(
        [{}, {"years": ["up"]}, {"income": ["up", "10..45"]}, {"debt": ["down"], "term": ["2..4"]}]
    )
    by = some([{}, {}, {"income": (-5, 14)}, {"income": ("-50%", "100%"), "debt": (-3, -1)}])
    return {
        "fixed": fixed,
        "only": {name: limit for name, limit in only.items() if name not in fixed},
        "by": {name: step for name, step in by.items() if name not in fixed},
        "require": some([None, None, *RULES]),
        "toward": some([None, *range(classes)]),
        "plausible": bool(rng.random() < 0.8),
    }


def has_room(row, changed, numbers, is_failing, extra=0):
    """Tell whether no allowed row fails, up to a quarter of each move further."""
    is_ahead = is_failing
    for name in NAMES:
        ends = sorted([changed[name]] * 2)
        if name in numbers:
            move = changed[name] - row[name]
            ends = sorted([changed[name], changed[name] + move / 4 + extra * np.sign(move)])
        is_ahead = is_ahead & (ends[0] <= along(name)) & (along(name) <= ends[1])
    return not is_ahead.any()


def assert_change_is_right(row, change, classes, is_allowed, is_change):
    changed = dict(row) | dict(zip(change["attribute"], change["new"], strict=True))
    [becomes] = set(change["becomes"])
    assert change["old"].tolist() == row[change["attribute"]].tolist()
    assert is_change[place_of(changed)]
    assert classes[place_of(changed)] == becomes

    box = [[n] for n in place_of(changed)]
    for name, low, high in change.dropna(subset="low")[["attribute", "low", "high"]].to_numpy():
        assert changed[name] in (low, high)
        box[NAMES.index(name)] = np.flatnonzero((low <= VALUES[name]) & (VALUES[name] <= high))
    assert (classes[np.ix_(*box)] == becomes).all()
    assert is_allowed[np.ix_(*box)].all()

    numbers = change.dropna(subset="has_room")["attribute"].tolist()
    is_failing, names = is_allowed & (classes != becomes), change["attribute"].tolist()
    if is_roomy := change["has_room"].all():
        assert has_room(row, changed, numbers, is_failing)
    if is_roomy and len(names) > 1:
        return
    # A round number may lie one past the nearest.
    is_option = np.zeros_like(is_change)
    is_option[among(row, names)] = (is_change & (classes == becomes))[among(row, names)]
    for place in np.argwhere(is_option):
        other = {name: VALUES[name][n] for name, n in zip(NAMES, place, strict=True)}
        is_nearer = all(abs(other[n] - row[n]) < abs(changed[n] - row[n]) - 1 for n in numbers)
        if numbers and (is_nearer or not is_roomy):
            assert not has_room(row, other, numbers, is_failing, extra=1.25)


@pytest.mark.parametrize(("kind", "count"), [*product(KINDS, [2, 3])])
@pytest.mark.parametrize("seed", range(int(os.environ.get("WHYCHECK_SEEDS", "1"))))
def test_each_change_is_a_smallest_within_its_limits_and_holds_in_its_intervals(kind, count, seed):
    (model, classes), background = fitted(kind, count, seed), table(seed)
    explainer, rng = (
        wc.Explainer(model, background, prepare=False),
        np.random.default_rng([seed, KINDS.index(kind), count]),
    )
    sizes, widths = set(), []
    for _ in range(8):
        limits = draw_limits(rng, count)
        rows = background.sample(4, random_state=rng).reset_index(drop=True)
        # A row may break the links itself.
        rows.loc[0, ["job", "term"]], rows.loc[1, "years"] = ["cook", 4], 10
        why = explainer.reasons(rows, find="changes", **limits)
        assert why.proven.all()
        for label, row in rows.iterrows():
            own, toward = classes[place_of(row)], limits["toward"]
            is_allowed = allowed(row, **limits | {"require": RULES.get(limits["require"])})
            is_change = is_allowed & (classes != own) & (toward is None or classes == toward)
            sets, found = minimal_sets(row, is_change, limits["plausible"]), []
            assert why.can_change[label] == bool(sets)
            for _, change in why.changes[why.changes["row"] == label].groupby("option"):
                found += [each for each in sets if each[0] == set(change["attribute"])]
                assert_change_is_right(row, change, classes, is_allowed, is_change)
            assert [size for _, size in found] == [size for _, size in sets][:3]
            assert len({frozenset(names) for names, _ in found}) == len(found)
            sizes |= {size for _, size in found}
        widths += (why.changes["high"] - why.changes["low"]).dropna().tolist()
    assert sizes >= {1, 2}
    assert (max(widths) > 0) == (kind not in ("vote", "function"))


def test_the_links_are_those_that_were_planted():
    why = wc.reasons(fitted("booster", 2, 0)[0], table(0)[:1], background=table(0), find="changes")
    lines = {tuple(line) for line in why.links.iloc[:, :5].to_numpy()}
    assert lines == {
        ("degree", None, "determines", "years", None),
        ("degree", "none", "excludes", "job", "judge"),
        ("degree", "school", "excludes", "job", "judge"),
        ("years", 8, "excludes", "job", "judge"),
        ("years", 10, "excludes", "job", "judge"),
        ("term", 4, "excludes", "job", "cook"),
    }
    pair = why.links.iloc[-1]
    shares = [
        (table(0)[pair[name]] == pair[level]).mean()
        for name, level in (("attribute", "level"), ("other", "other_level"))
    ]
    assert (pair["rows"], pair["expected"]) == (0, pytest.approx(np.prod(shares) * len(table(0))))


@pytest.mark.parametrize("count", [30, 100, 300, 3_000])
def test_independent_attributes_have_no_links(count):
    rng = np.random.default_rng(count)
    columns = {f"a{n}": rng.integers(n, size=count) for n in (2, 3, 5, 12, 30, 50)}
    rows = pd.DataFrame(columns | {"rare": np.arange(count) < 1 + count // 200})
    assert wc.reasons(
        lambda rows: rows["a2"] > 0, rows[:1], background=rows, find="changes"
    ).links.empty
