from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FunctionModel,
    boolean_frame,
    explain,
    flip_scores_by_definition,
    make_case,
    mixed_frame,
    random_network,
    shapley_by_definition,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import whycheck as wc
from whycheck.explainers.lime import local_ridge
from whycheck.explainers.registry import METHODS, resolve_explainers
from whycheck.explainers.shapley_sampling import coalitions
from whycheck.models.network import Network


def mixed_case(seed=0, rows=slice(0, 6)):
    frame, groups = mixed_frame(seed=seed)
    return make_case(random_network(9, classes=3, seed=seed), frame, rows, groups=groups)


def target_logits(case, inputs):
    return case.model.require_network().logits(inputs)[np.arange(len(inputs)), case.targets]


@pytest.mark.parametrize(
    "name",
    [
        "exact_shapley",
        "kernel_shap",
        "kernel_shap(samples=100)",
        "shapley_sampling(baseline=background)",
        "occlusion(baseline=background)",
    ],
)
def test_shapley_values_of_an_additive_model_are_its_terms(name):
    model = FunctionModel(lambda x: (x + 1) / 2 @ np.arange(1, 13))
    case = make_case(model, boolean_frame(12), [-1], training=[0], targets=1)
    np.testing.assert_allclose(explain(name, case), [np.arange(1, 13)])


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_exact_and_enumerated_kernel_shap_equal_the_definition(seed):
    case = mixed_case(seed, rows=[0])
    background = case.background(20)

    def worth(present):
        rows = np.where([n in present for n in range(6)], case.rows, background.rows)
        outputs = case.model.require_network().probabilities(case.queries.encoding.transform(rows))
        return background.weights @ outputs[:, case.targets[0]]

    expected = [shapley_by_definition(worth, 6)]
    for name in ("exact_shapley", "kernel_shap"):
        np.testing.assert_allclose(explain(name, case), expected, atol=1e-12)


def test_an_attribute_that_never_varies_gets_exactly_zero():
    frame = boolean_frame(12).assign(constant=1)
    case = make_case(random_network(13), frame, slice(0, 4000, 500))
    assert not explain("kernel_shap(samples=200)", case)[:, -1].any()


@given(st.integers(2, 30), st.integers(2, 600))
def test_coalitions_are_distinct_complementary_pairs_that_use_the_budget(players, budget):
    masks, weights, _ = coalitions(players, budget, np.random.default_rng(0))
    assert len(np.unique(masks, axis=0)) == len(masks) == min(budget // 2 * 2, 2**players - 2)
    np.testing.assert_array_equal(masks[: len(masks) // 2], ~masks[len(masks) // 2 :])
    assert (weights > 0).all()


@pytest.mark.parametrize(
    ("sampled", "exact"),
    [
        ("kernel_shap", "exact_shapley"),
        (
            "shapley_sampling(permutations=50, baseline=background, output=probability)",
            "exact_shapley",
        ),
    ],
)
def test_sampled_estimates_centre_on_exact_values(sampled, exact):
    case = make_case(random_network(12), boolean_frame(12), slice(0, 4000, 800))
    runs = np.array([explain(sampled, case, seed) for seed in range(60)])
    errors = (runs.mean(axis=0) - explain(exact, case)) / (runs.std(axis=0) / np.sqrt(60))
    assert np.sqrt(np.mean(errors**2)) < 1.5


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("deeplift", 1e-9), ("shapley_sampling", 1e-9), ("integrated_gradients(steps=5000)", 5e-3)],
)
def test_attributions_sum_to_the_rise_from_the_zero_baseline(name, tolerance):
    case = mixed_case()
    rise = target_logits(case, case.inputs) - target_logits(case, 0 * case.inputs)
    np.testing.assert_allclose(explain(name, case).sum(axis=1), rise, atol=tolerance)


@pytest.mark.parametrize(
    "name", ["gradient_x_input", "integrated_gradients", "lrp", "deeplift", "occlusion"]
)
def test_a_linear_model_gives_weight_times_input_summed_by_attribute(name):
    frame, groups = mixed_frame()
    weights = np.random.default_rng(0).normal(size=(9, 2))
    case = make_case(Network((weights,), (np.ones(2),)), frame, slice(0, 8), groups=groups)
    terms = case.inputs * weights.T[case.targets]
    expected = np.column_stack([terms[:, :3].sum(1), terms[:, 3:5].sum(1), terms[:, 5:]])
    np.testing.assert_allclose(explain(name, case), expected)


def test_lrp_equals_the_epsilon_rule_applied_layer_by_layer():
    network = random_network(6)
    case = make_case(network, boolean_frame(6), slice(None))
    layers = network.preactivations(case.inputs)
    below = [case.inputs, *(np.maximum(layer, 0) for layer in layers[:-1])]
    relevance = below[-1] * network.weights[-1].T[case.targets]
    for n in (2, 1, 0):
        shares = relevance / (layers[n] + 0.1 * np.sign(layers[n]))
        relevance = below[n] * (shares @ network.weights[n].T)
    np.testing.assert_allclose(explain("lrp(epsilon=0.1)", case), relevance, atol=1e-12)


def test_deeplift_takes_the_derivative_where_a_unit_does_not_move():
    weights = (np.array([[1.0], [-1.0]]), np.array([[0.0, 3.0]]))
    case = make_case(Network(weights, (np.ones(1), np.zeros(2))), boolean_frame(2), [3], targets=1)
    np.testing.assert_array_equal(explain("deeplift", case), [[3, -3]])


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([1, 4, 9, 10, 13]))
def test_limes_kernels_equal_scikit_learns_ridge(seed, players):
    rng = np.random.default_rng(seed)
    rows, neighbours = (rng.integers(3, size=(n, players), dtype=np.int32) for n in (3, 200))
    targets, own, outputs = rng.integers(2, size=3), rng.random(3), rng.random((200, 2))
    kernel = np.exp(-np.arange(players + 1) / 2)
    found = local_ridge(rows, targets, own, neighbours, outputs, kernel, 0.7)
    for n, row in enumerate(rows):
        same = np.vstack([row, neighbours]) == row
        wanted = np.append(own[n], outputs[:, targets[n]])
        ridge = Ridge(0.7).fit(same, wanted, sample_weight=kernel[(~same).sum(axis=1)])
        np.testing.assert_allclose(found[n], ridge.coef_, atol=1e-10)


@pytest.mark.parametrize("name", ["minimal_flips", "minimal_flips(max_states=1)"])
@pytest.mark.parametrize("seed", range(3))
def test_minimal_flips_by_table_and_by_search_equal_the_definition(name, seed):
    network, frame = random_network(5, classes=3, seed=seed + 3), boolean_frame(5)
    case = make_case(network, frame, slice(None))
    classes = case.targets.reshape((2,) * 5)
    expected = [flip_scores_by_definition(classes, row) for row in case.rows]
    assert np.any(expected)
    np.testing.assert_array_equal(explain(name, case), expected)


def test_a_search_that_stops_early_or_tries_few_numbers_says_so():
    [explainer] = resolve_explainers(["minimal_flips(budget=300)"])
    note = explainer.explain(mixed_case(), np.random.default_rng(0)).note
    assert "partial: searched flip sets of up to 2 attributes" in note
    assert "approximate" in note


@pytest.mark.parametrize("name", METHODS)
def test_a_rows_attributions_do_not_depend_on_its_batch(name):
    case = mixed_case()
    together = explain(name, case)
    for chosen in ([4], [5, 0, 3]):
        apart = replace(case, rows=case.rows[chosen], targets=case.targets[chosen])
        np.testing.assert_allclose(explain(name, apart), together[chosen], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("saliency", "no gradients"),
        ("deeplift", "no gradients"),
        ("exact_shapley(budget=1000)", "more than max_players=14 players"),
        ("kernel_shap(samples=10)", "raise `samples`"),
    ],
)
def test_an_explainer_declines_with_a_reason(name, reason):
    frame = pd.DataFrame(np.random.default_rng(0).random((99, 20)) < 0.5).add_prefix("f")
    with pytest.raises(wc.NotSupported, match=reason):
        explain(name, make_case(FunctionModel(lambda x: x[:, 0]), frame, [0]))


def test_labels_show_only_changed_settings():
    text = "lime(samples=500, alpha=1), lime(samples=5000),lime, occlusion(output='probability')"
    labels = [explainer.label for explainer in resolve_explainers([text])]
    assert labels == ["lime(samples=500)", "lime", "occlusion(output=probability)"]
    assert [explainer.label for explainer in resolve_explainers(labels)] == labels
