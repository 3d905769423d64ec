from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FunctionModel,
    boolean_frame,
    interactions_by_definition,
    make_case,
    mixed_frame,
    random_network,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import whycheck as wc
from whycheck.explainers.base import apply_explainer
from whycheck.explainers.registry import resolve_explainers


def run(spec, case, players="attribute"):
    [explainer] = resolve_explainers([spec])
    return apply_explainer(explainer, case, players, np.random.default_rng(0))


def assert_equals_the_definition(found, case, position):
    width, background = case.rows.shape[1], found.background

    def worth(present):
        rows = np.where([n in present for n in range(width)], case.rows[position], background.rows)
        return background.weights @ case.model.predict(rows)[:, case.targets[position]]

    expected = interactions_by_definition(worth, width)
    np.testing.assert_allclose(found.pairs[position], expected, atol=1e-12)


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from(["", "background=9"]))
def test_pairs_equal_the_definition_beside_the_values_of_exact_shapley(seed, options):
    frame, groups = mixed_frame(seed=seed)
    case = make_case(random_network(9, classes=3, seed=seed), frame, [0, 1], groups=groups)
    found, cost = run(f"exact_interactions({options})", case)
    alone, cost_alone = run(f"exact_shapley(summary=rows, {options})", case)
    assert_equals_the_definition(found, case, 1)
    np.testing.assert_allclose(found.values, alone.values, atol=1e-12)
    assert cost["queries"] == cost_alone["queries"]


@pytest.mark.parametrize("rows", [[37], slice(None)], ids=["by mix", "by coalition"])
def test_pairs_of_a_small_table_equal_the_definition(rows):
    # The first flag is 1 in the whole background.
    case = make_case(random_network(6), boolean_frame(6), rows, training=slice(32, 61))
    case = replace(case, summary="rows")
    found, cost = run("exact_interactions", case)
    assert found.exact
    assert not found.pairs[-1, :5].any()
    assert cost["queries"] == run("exact_shapley", case)[1]["queries"]
    for position in (0, -1):
        assert_equals_the_definition(found, case, position)


def test_pairs_of_columns_add_up_to_their_attributes_pair():
    frame = pd.DataFrame([[0.0] * 5, [1.0] * 5], columns=[*"abcde"])
    groups = {"ab": ["a", "b"], "de": ["d", "e"]}
    weights = dict(zip(combinations(range(5), 2), 2.0 ** np.arange(10), strict=True))
    model = FunctionModel(
        lambda x: sum(w * (x[:, pair] > 0).all(axis=1) for pair, w in weights.items())
    )
    case = make_case(model, frame, [1], groups=groups, training=[0, 1], targets=1)
    found, _ = run("exact_interactions", case, "column")
    owners = case.queries.encoding.owners
    expected = [
        sum(w for (i, j), w in weights.items() if (owners[i], owners[j]) == pair) / 2
        for pair in combinations(range(3), 2)
    ]
    np.testing.assert_allclose(found.pairs, [expected])


@pytest.mark.parametrize(
    ("width", "rows", "reason"),
    [(30, 1, "differ in more than 20 players"), (500, 99, "use at most 80 rows")],
)
def test_too_many_coalitions_or_pairs_are_refused(width, rows, reason):
    frame = pd.DataFrame(np.random.default_rng(0).random((99, width))).add_prefix("f")
    case = make_case(FunctionModel(lambda x: x[:, 0]), frame, slice(rows))
    with pytest.raises(wc.NotSupported, match=reason):
        run("exact_interactions", case)
