"""One fold of the benchmark done the usual way, with torch, shap, lime and captum."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import captum.attr
import numpy as np
import shap
import torch
from lime.lime_tabular import LimeTabularExplainer

from whycheck._arrays import Floats, Indices
from whycheck.explainers.peers import sequential
from whycheck.fitting.training import BATCH_SIZE, HIDDEN, LEARNING_RATE
from whycheck.models.network import Network

Explain = Callable[[Floats, Indices], Floats]

warnings.filterwarnings("ignore", module="captum")


def train(inputs: Floats, labels: Indices, epochs: int) -> torch.nn.Module:
    torch.manual_seed(0)
    layers: list[torch.nn.Module] = []
    for shape in pairwise((inputs.shape[1], *HIDDEN, 2)):
        linear = torch.nn.Linear(*shape)
        torch.nn.init.xavier_uniform_(linear.weight)
        torch.nn.init.zeros_(linear.bias)
        layers += [linear, torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1])
    optimiser = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    rows, wanted = torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(BATCH_SIZE):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(rows[batch]), wanted[batch]).backward()
            optimiser.step()
    return network


def as_module(network: Network) -> torch.nn.Module:
    return sequential(network).float()


def probabilities(network: torch.nn.Module, inputs: Floats) -> Floats:
    with torch.inference_mode():
        return network(torch.tensor(inputs, dtype=torch.float32)).softmax(dim=1).numpy()


def by_shap(network: torch.nn.Module, training: Floats, rows: Floats, targets: Indices) -> Floats:
    # Class 0's values are the negatives of class 1's, so one regression a row is enough.
    explainer = shap.KernelExplainer(
        lambda inputs: probabilities(network, inputs)[:, 1], shap.kmeans(training, 20)
    )
    return explainer.shap_values(rows, l1_reg=False, silent=True) * (2 * targets[:, None] - 1)


def by_lime(network: torch.nn.Module, training: Floats, rows: Floats, targets: Indices) -> Floats:
    count = rows.shape[1]
    # lime wants categories to be whole numbers from 0.
    explainer = LimeTabularExplainer(
        (training + 1) / 2, categorical_features=range(count), random_state=0
    )
    values = np.empty(rows.shape)
    for position, target in enumerate(targets):
        found = explainer.explain_instance(
            (rows[position] + 1) / 2,
            lambda flags: probabilities(network, 2 * flags - 1),
            labels=[target],
            num_features=count,
        )
        values[position] = [weight for _, weight in sorted(found.local_exp[target])]
    return values


def by_captum(
    attributor: captum.attr.Attribution, rows: Floats, targets: Indices, **settings: object
) -> Floats:
    precision = next(attributor.forward_func.parameters()).dtype
    inputs = torch.tensor(rows, dtype=precision, requires_grad=True)
    return attributor.attribute(inputs, target=torch.tensor(targets), **settings).detach().numpy()


def explainers(network: torch.nn.Module, training: Floats) -> dict[str, Explain]:
    """The paper's eight, at whycheck's default budgets."""
    return {
        "lime": partial(by_lime, network, training),
        "shapley_sampling": partial(
            by_captum, captum.attr.ShapleyValueSampling(network), n_samples=5
        ),
        "kernel_shap": partial(by_shap, network, training),
        "saliency": partial(by_captum, captum.attr.Saliency(network)),
        "gradient_x_input": partial(by_captum, captum.attr.InputXGradient(network)),
        "integrated_gradients": partial(
            by_captum, captum.attr.IntegratedGradients(network), n_steps=100, method="riemann_right"
        ),
        "lrp": partial(by_captum, captum.attr.LRP(network)),
        "deeplift": partial(by_captum, captum.attr.DeepLift(network)),
    }
