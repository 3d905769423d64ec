"""Against captum, shap and lime, on the same network, rows and background."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SMALL,
    boolean_frame,
    explain,
    make_case,
    mixed_frame,
    random_network,
    trained_case,
    without_timings,
)

import whycheck as wc

REASON = "install the `peers` extra"
torch = pytest.importorskip("torch", reason=REASON)
captum = pytest.importorskip("captum.attr", reason=REASON)
shap = pytest.importorskip("shap", reason=REASON)
lime = pytest.importorskip("lime.lime_tabular", reason=REASON)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


@pytest.fixture(scope="module", params=["trained", "numeric with three classes"])
def case(request):
    if request.param == "trained":
        return trained_case("xor_and_xor", rows=60)
    return make_case(random_network(9, classes=3), mixed_frame()[0], slice(0, 60))


def in_torch(network):
    layers = []
    for weights, biases in zip(network.weights, network.biases, strict=True):
        linear = torch.nn.Linear(*weights.shape).double()
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        layers += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def by_captum(method, case, /, **settings):
    inputs = torch.tensor(case.inputs, requires_grad=True)
    attributor = method(in_torch(case.model.require_network()))
    found = attributor.attribute(inputs, target=torch.tensor(case.targets), **settings)
    return found.detach().numpy()


def assert_same_within_sampling_error(ours, theirs):
    """Both are runs x rows x attributes. Their means and their spreads must agree.

    Our errors are shared between rows and do not average out over them, so give ours more runs.
    """
    ours, theirs = np.array(ours), np.array(theirs)
    error = np.sqrt(sum(runs.var(axis=0, ddof=1) / len(runs) for runs in (ours, theirs)))
    gaps = (ours.mean(axis=0) - theirs.mean(axis=0)) / np.maximum(error, 1e-9)
    assert np.sqrt(np.mean(gaps**2)) < 1.6
    assert 0.7 < ours.std(axis=0, ddof=1).mean() / theirs.std(axis=0, ddof=1).mean() < 1.4


@pytest.mark.parametrize(
    ("name", "method", "settings"),
    [
        ("saliency", "Saliency", {}),
        ("gradient_x_input", "InputXGradient", {}),
        (
            "integrated_gradients",
            "IntegratedGradients",
            {"n_steps": 100, "method": "riemann_right"},
        ),
        ("lrp(epsilon=1e-9)", "LRP", {}),
        ("deeplift", "DeepLift", {}),
        ("occlusion", "FeatureAblation", {}),
    ],
)
def test_deterministic_methods_match_captum(case, name, method, settings):
    theirs = by_captum(getattr(captum, method), case, **settings)
    np.testing.assert_allclose(explain(name, case), theirs, rtol=0, atol=1e-5)


def test_shapley_sampling_agrees_with_captum(case):
    torch.manual_seed(0)
    assert_same_within_sampling_error(
        [explain("shapley_sampling", case, seed) for seed in range(60)],
        [by_captum(captum.ShapleyValueSampling, case, n_samples=5) for _ in range(60)],
    )


def test_smoothgrad_agrees_with_captum():
    torch.manual_seed(0)
    case = trained_case("xor", rows=30)

    def tunnel(model):
        return captum.NoiseTunnel(captum.Saliency(model))

    assert_same_within_sampling_error(
        [explain("smoothgrad", case, seed) for seed in range(30)],
        [by_captum(tunnel, case, nt_samples=50, stdevs=0.15 * 2) for _ in range(30)],
    )


@pytest.mark.slow_process
def test_a_function_that_imports_torch_itself_is_seeded_from_the_first_call():
    def noise(model, rows):
        import torch

        return torch.rand(rows.shape)

    here, in_new_workers = (wc.bench(**SMALL | {"jobs": n}, explainers=noise).table for n in (1, 2))
    assert set(here["status"]) == {"ok"}
    assert without_timings(here).equals(without_timings(in_new_workers))


def for_targets(values, case):
    return values[np.arange(len(case.rows)), :, case.targets]


def by_kernel_explainer(case, **settings):
    from shap.utils._legacy import DenseData

    background, encoding = case.background(20), case.queries.encoding
    groups = [np.flatnonzero(encoding.owners == n) for n in range(len(case.attributes))]
    names = [attribute.name for attribute in case.attributes]
    data = DenseData(encoding.transform(background.rows), names, groups, background.weights.copy())
    explainer = shap.KernelExplainer(case.model.require_network().probabilities, data)
    # One row at a time, since the batch call cannot return a value for each group.
    values = [explainer.explain(row[None], l1_reg=False, **settings) for row in case.inputs]
    return for_targets(np.array(values), case)


def test_exact_shapley_and_enumerated_kernel_shap_match_shaps_kernel_explainer():
    frame, groups = mixed_frame()
    grouped = make_case(random_network(9, classes=3), frame, slice(0, 10), groups=groups)
    for case in (grouped, trained_case("xor_and_xor", rows=6)):
        theirs = by_kernel_explainer(case, nsamples=4096)
        for name in ("exact_shapley", "kernel_shap(samples=4096)"):
            np.testing.assert_allclose(explain(name, case), theirs, rtol=0, atol=1e-5)


def test_exact_shapley_matches_shaps_exact_explainer():
    network = random_network(10)
    case = make_case(network, boolean_frame(10), slice(3, 1024, 200), training=slice(0, 1024, 59))
    masker = shap.maskers.Independent(case.queries.encoding.transform(case.training))
    theirs = for_targets(
        shap.ExactExplainer(network.probabilities, masker)(case.inputs).values, case
    )
    np.testing.assert_allclose(explain("exact_shapley", case), theirs, rtol=0, atol=1e-5)


def test_sampled_kernel_shap_agrees_with_shap():
    np.random.seed(0)  # noqa: NPY002
    case = trained_case("flow_rule", rows=4)
    assert_same_within_sampling_error(
        [explain("kernel_shap", case, seed) for seed in range(40)],
        [by_kernel_explainer(case) for _ in range(15)],
    )


def by_lime(case, categorical, seed):
    training = case.queries.encoding.transform(case.training)
    count = training.shape[1]
    # lime wants categories to be whole numbers from 0.
    shift = np.isin(np.arange(count), categorical)
    explainer = lime.LimeTabularExplainer(
        training + shift, categorical_features=categorical, random_state=seed
    )
    rows = []
    for row, target in zip(case.inputs, case.targets, strict=True):
        found = explainer.explain_instance(
            row + shift,
            lambda inputs: case.model.require_network().probabilities(inputs - shift),
            labels=[target],
            num_features=count,
        )
        rows.append([weight for _, weight in sorted(found.local_exp[target])])
    return rows


def test_lime_agrees_with_lime_on_categories():
    case = trained_case("flow_rule", rows=5)
    assert_same_within_sampling_error(
        [explain("lime", case, seed) for seed in range(150)],
        [by_lime(case, list(range(12)), seed) for seed in range(20)],
    )


def test_lime_agrees_with_lime_on_binned_numbers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((4000, 6))).add_prefix("x")
    frame[["x4", "x5"]] = frame[["x4", "x5"]] < [0.8, 0.3]
    case = make_case(random_network(6, seed=1), frame, slice(0, 5))
    assert_same_within_sampling_error(
        [explain("lime", case, seed) for seed in range(150)],
        [by_lime(case, [4, 5], seed) for seed in range(20)],
    )
