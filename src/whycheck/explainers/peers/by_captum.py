import inspect
from importlib import import_module
from typing import Any

import numpy as np

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.explainers.case import Case, Explanation
from whycheck.models.network import Network

PERTURBING = (
    "FeatureAblation",
    "KernelShap",
    "Lime",
    "ShapleyValueSampling",
    "ShapleyValues",
)
_NEED_LAYERS = ("DeepLift", "DeepLiftShap", "Deconvolution", "GuidedBackprop", "LRP")
_NEED_BACKGROUND = ("DeepLiftShap", "GradientShap")
_PLAIN = ("InputXGradient", "IntegratedGradients", "Saliency")
CLASSES = sorted({*PERTURBING, *_NEED_LAYERS, *_NEED_BACKGROUND, *_PLAIN})
FROM_ZERO = set(CLASSES) - {*_NEED_BACKGROUND, "Deconvolution", "GuidedBackprop", "Saliency"}
_MOST_ENUMERATED, _BASELINES = 8, 100


def attribute(name: str, case: Case, defaults: bool, settings: dict[str, Any]) -> Explanation:
    """captum's class of that name, on the predicted class's logit, with columns grouped."""
    torch, encoding = import_module("torch"), case.queries.encoding
    method = getattr(import_module("captum.attr"), name)(_forward(name, case))
    inputs = torch.tensor(case.inputs, requires_grad=name not in PERTURBING)
    given: dict[str, Any] = {"target": torch.tensor(case.targets)}
    grouped = not defaults and "feature_mask" in inspect.signature(method.attribute).parameters
    if grouped:
        given["feature_mask"] = torch.tensor(encoding.owners)[None]
    if (
        name == "ShapleyValues"
        and (len(case.attributes) if grouped else inputs.shape[1]) > _MOST_ENUMERATED
    ):
        raise NotSupported(f"it would visit every order of more than {_MOST_ENUMERATED} players")
    base = None
    if name in _NEED_BACKGROUND:
        # captum takes no weights, so these are plain training rows, not cluster centres.
        sample = np.random.default_rng(case.seed).permutation(case.training)[:_BASELINES]
        given["baselines"] = torch.tensor(encoding.transform(sample))
        base = case.queries.at(sample, "logit").mean(axis=0)[case.targets]
    values = method.attribute(inputs, **{**given, **settings}).detach().double().numpy()
    # Every column of a group is given the group's whole value.
    shares = np.bincount(encoding.owners)[encoding.owners] if grouped else 1
    return Explanation(case.by_attribute(values / shares).values, base=base)


def _forward(name: str, case: Case) -> Any:
    torch, queries = import_module("torch"), case.queries
    if name in PERTURBING:
        return lambda x: torch.tensor(queries.at_inputs(x.double().numpy(), "logit"))
    if name in _NEED_LAYERS or isinstance(queries.model, Network):
        # Rebuilt with a module for each ReLU: captum overlooks a functional one in silence.
        module = sequential(queries.network)

        def record(_: Any, arguments: tuple[Any]) -> None:
            seen: Floats = arguments[0].detach().numpy()
            queries.traffic.record(len(seen), seen.__getitem__)
            queries.traffic.evaluated += len(seen)

        module[0].register_forward_pre_hook(record)
        return module
    queries.gradient(case.inputs[:1], case.targets[:1])  # Declines a model without gradients.
    native: Any = queries.native
    own, order = native.module, np.argsort(native.order)

    def forward(tensor: Any) -> Any:
        queries.traffic.record(len(tensor), tensor.detach().numpy().__getitem__)
        queries.traffic.evaluated += len(tensor)
        return own.logits_of(tensor[:, order].to(own.tensor(np.zeros(1)).dtype)).double()

    return forward


def sequential(network: Network) -> Any:
    torch, layers = import_module("torch"), []
    for weights, biases in zip(network.weights, network.biases, strict=True):
        linear = torch.nn.Linear(*weights.shape, dtype=torch.float64)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        layers += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])
