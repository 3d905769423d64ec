"""Parses a torch module that is a plain stack of Linear layers and ReLUs."""

import re
from importlib import import_module
from typing import Any

import numpy as np

from whycheck.models.network import Network

_LETTERS = {
    **dict.fromkeys(("ReLU", "relu", "relu_"), "R"),
    **dict.fromkeys(("Sigmoid", "sigmoid", "LogSigmoid", "log_sigmoid"), "P"),
    **dict.fromkeys(("Softmax", "softmax", "LogSoftmax", "log_softmax"), "P"),
    **dict.fromkeys(("Identity", "Dropout", "dropout", "Flatten", "flatten"), ""),
    **dict.fromkeys(("view", "reshape", "squeeze", "unsqueeze", "contiguous"), ""),
    **dict.fromkeys(("float", "double", "to"), ""),
    "Linear": "L",
}
"""A letter for each known operation. `P` gives probabilities or their logarithms."""
_ABOUT_SHAPE = ("size", "getattr", "getitem")
_STACK = re.compile(r"(LR)*LP?")


def parse_stack(module: Any) -> Network | None:
    """Return the module's network, or None if its `forward` may do anything else.

    torch's tracer follows the code without data, so it refuses any branch on a row's values.
    """
    if any(map(_has_own_code, module.modules())):
        return None
    torch = import_module("torch")
    try:
        traced = torch.fx.symbolic_trace(torch.nn.Sequential(module))
    except Exception:
        return None
    *nodes, output = traced.graph.nodes
    chain: list[Any] = []
    while getattr(node := (chain[-1] if chain else output).args[0], "args", None):
        chain.append(node)
    # Whatever else it computes could change a tensor in place.
    aside = [node for node in nodes if node not in chain and node.op != "placeholder"]
    if getattr(node, "op", "") != "placeholder" or any(
        _name(node, traced) not in _ABOUT_SHAPE for node in aside
    ):
        return None
    names = [_name(node, traced) for node in reversed(chain)]
    if not _STACK.fullmatch("".join(_LETTERS.get(name, "?") for name in names)):
        return None
    layers = [
        traced.get_submodule(node.target)
        for node, name in zip(reversed(chain), names, strict=True)
        if name == "Linear"
    ]
    weights = [layer.weight.detach().double().numpy().T for layer in layers]
    biases = [
        np.zeros(layer.out_features) if layer.bias is None else layer.bias.detach().double().numpy()
        for layer in layers
    ]
    return Network.of(weights, biases)


def _has_own_code(layer: Any) -> bool:
    """Tell whether a hook or a patch runs with the layer, which the tracer would not see."""
    hooks = [*layer._forward_hooks.values(), *layer._forward_pre_hooks.values()]
    # Those of pruning and weight norm only set the weights, and have done so by now.
    is_foreign = any(not type(hook).__module__.startswith("torch.nn.utils.") for hook in hooks)
    return is_foreign or "forward" in vars(layer)


def _name(node: Any, traced: Any) -> str:
    if node.op != "call_module":
        return str(getattr(node.target, "__name__", node.target))
    name = type(traced.get_submodule(node.target)).__name__
    return name.removeprefix("Parametrized")
