"""A torch module as a model. torch is never imported here: a module's owner already has."""

import re
import sys
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, NotSupported, listed
from whycheck.models.links import softmax
from whycheck.models.model import Model, Output
from whycheck.models.network import Network
from whycheck.parsing.user_model import UserModel

_TINY = 1e-30
_SHAPING = {"AccumulateGrad", "ReshapeAlias", "Squeeze", "T", "ToCopy", "UnsafeView", "View"}
_LAYERS = {"Addmm", "Bmm", "Convolution", "Embedding", "Mm", "Mv"}
_SQUASHING = {"Clamp", "ClampMin", "Exp", "LogSigmoid", "LogSoftmax", "Relu", "Sigmoid", "Softmax"}
_BOUNDING = _SQUASHING | {"Abs", "Hardtanh", "Log", "Softplus", "Sqrt", "Tanh"}
# A logit past this is a probability that rounds to 0 or 1.
_LARGEST_LOGIT = 40
# Code often adds a little to a probability before it takes the logarithm.
_SLACK = 1e-3
_AS_A_FUNCTION = "Pass a function that calls the module and gives its probabilities or its score."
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


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _copy_of(module: Any) -> Any:
    """Pruning and weight norm leave computed weights on a layer, which `deepcopy` refuses."""
    torch = import_module("torch")
    computed = {
        id(each): each.detach().clone()
        for layer in module.modules()
        for each in vars(layer).values()
        if torch.is_tensor(each) and not each.is_leaf
    }
    # Or a scripted module's copies of its weights would be computed ones too.
    with torch.no_grad():
        return deepcopy(module, computed)


def _sum_to_one(outputs: Floats) -> bool:
    is_wide = outputs.shape[1] > 1
    return bool(is_wide and outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-4))


class TorchModule:
    """A copy of the module, on the CPU, in evaluation mode, and in double precision if it can be.

    It may give logits, probabilities or their logarithms: one for each class, or one for the
    second of two.
    """

    def __init__(self, module: Any, rows: pd.DataFrame) -> None:
        try:
            inputs = rows.to_numpy(dtype=np.float64)
        except (TypeError, ValueError):
            text = listed(rows.select_dtypes(exclude=["number", "bool"]).columns)
            raise InputError(
                f"a torch module takes numbers, but these columns hold text: {text}. Encode them "
                "and name their `groups`, or pass a function that encodes and calls the module."
            ) from None
        self._in_logs = False
        outputs = self._first_call(module, inputs)
        self._single = outputs.shape[1] == 1
        self.classes = max(2, outputs.shape[1])
        # Outputs may lie in a range because they must, or only happen to on these rows.
        ending = self._operations(inputs, until=_LAYERS)
        is_bounded, far = bool(_BOUNDING.intersection(ending)), self._far_outputs(inputs)
        reached = outputs if far is None else np.append(outputs, far[~np.isnan(far)])
        are_logs = is_bounded and reached.max() <= _SLACK and reached.min() < 0
        if are_logs and not _sum_to_one(np.exp(outputs)):
            self._in_logs, outputs, reached = True, np.exp(outputs), np.exp(reached)
        self._sums_to_one = _sum_to_one(outputs)
        in_range = reached.min() >= 0 and reached.max() <= (np.exp(_SLACK) if self._in_logs else 1)
        self._gives_probabilities = self._sums_to_one or (
            in_range and (far is not None or is_bounded)
        )
        if self._gives_probabilities:
            return
        # The logits of several classes may well come out of a ReLU, but a single one cannot.
        if is_bounded and ((self._single and reached.min() >= 0) or np.abs(reached).max() <= 1):
            last = next(name for name in ending if name in _BOUNDING)
            raise InputError(
                f"the module ends in {last}, so its output is neither a logit nor a probability. "
                + _AS_A_FUNCTION
            )
        if outputs.min() > _LARGEST_LOGIT or outputs.max() < -_LARGEST_LOGIT:
            raise InputError(
                f"the module gives numbers such as {outputs[0, 0]:,.0f}, which cannot be logits. "
                + _AS_A_FUNCTION
            )

    def _far_outputs(self, inputs: Floats) -> Floats | None:
        """Its outputs far outside the table, unless it takes no such inputs."""
        noise = np.random.default_rng(0).normal(size=(64, inputs.shape[1]))
        with suppress(Exception):
            far = self.tensor(1e4 * (1 + np.abs(inputs).max(axis=0)) * noise)
            return np.asarray(self._outputs(far).detach().double().numpy())
        return None

    def _operations(self, inputs: Floats, until: Collection[str] = ()) -> list[str]:
        """What autograd records of a call, from the output back, but for changes of shape."""
        pending, seen, names = [], set(), []
        # A module that goes through NumPy refuses to be recorded.
        with import_module("torch").enable_grad(), suppress(RuntimeError):
            tensor = self.tensor(inputs[:2]).requires_grad_(self._dtype != "int64")
            pending.append(self._outputs(tensor).grad_fn)
        for node in pending:
            name = type(node).__name__.partition("Backward")[0]
            if node is not None and node not in seen and name not in until:
                seen.add(node)
                names.append(name)
                pending += [each for each, _ in node.next_functions]
        return [name for name in names if name not in _SHAPING]

    def _first_call(self, module: Any, inputs: Floats) -> Floats:
        """Settles the precision: double, if the module runs in it and gives what it does itself."""
        whole, torch = bool((inputs % 1 == 0).all()), import_module("torch")
        is_double = any(each.dtype == torch.float64 for each in module.parameters())
        working, failures = [], []
        for weights in ("float64",) if is_double else ("float64", "float32"):
            # Embeddings take integers.
            for self._dtype in (weights, "int64") if whole else (weights,):
                try:
                    self.module = _copy_of(module).cpu().eval().to(getattr(torch, weights))
                    for parameter in self.module.parameters():
                        parameter.requires_grad_(parameter.is_floating_point())
                    with torch.no_grad():
                        outputs = np.asarray(self._outputs(self.tensor(inputs)).double().numpy())
                except (RuntimeError, TypeError, IndexError) as error:
                    failures.append(error)
                else:
                    working.append((self.module, self._dtype, outputs))
                    break
        if not working:
            raise failures[-2 if whole else -1]
        finest, own = working[0][2], working[-1][2]
        agree = np.allclose(finest, own, rtol=0, atol=1e-4 * np.abs(own).max(initial=1))
        self.module, self._dtype, outputs = working[0 if agree else -1]
        return outputs

    def tensor(self, inputs: Floats) -> Any:
        if self._dtype == "int64" and (inputs % 1).any():
            raise NotSupported("the module takes whole numbers only")
        torch = import_module("torch")
        return torch.tensor(inputs, dtype=getattr(torch, self._dtype))

    def _outputs(self, tensor: Any) -> Any:
        outputs = self.module(tensor).reshape(len(tensor), -1)
        return outputs.exp() if self._in_logs else outputs

    def logits_of(self, tensor: Any) -> Any:
        """The logits, as a tensor. With one output, each class's logit is its log-odds."""
        outputs = self._outputs(tensor)
        if self._gives_probabilities:
            against = 0 if self._sums_to_one else (1 - outputs).clamp_min(_TINY).log()
            outputs = outputs.clamp_min(_TINY).log() - against
        return import_module("torch").cat([-outputs, outputs], 1) if self._single else outputs

    def logits(self, inputs: Any) -> Floats:
        with import_module("torch").no_grad():
            tensor = self.tensor(np.asarray(inputs, dtype=np.float64))
            return np.asarray(self.logits_of(tensor).double().numpy())

    @property
    def is_softmax(self) -> bool:
        """Whether its probabilities are a softmax of its logits, and not a sigmoid of each."""
        return not self._single and (self._sums_to_one or not self._gives_probabilities)

    def require_logits(self, probabilities: Floats) -> None:
        """Refuse one unbounded number, as a regressor gives too, unless it takes both signs."""
        is_one_sided = probabilities.min() > 0.5 or probabilities.max() <= 0.5
        if self._single and not self._gives_probabilities and is_one_sided:
            raise InputError(
                "the module's output has one sign in all the rows, so it may be a quantity and not "
                "a logit. For a logit, give `threshold=0.5`. For a quantity, pass a function that "
                "calls the module."
            )

    def probabilities(self, inputs: Any) -> Floats:
        logits = self.logits(inputs)
        return softmax(logits) if self.is_softmax else np.asarray(expit(logits))

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        torch = import_module("torch")
        with torch.enable_grad():
            tensor = self.tensor(inputs).requires_grad_()
            chosen = self.logits_of(tensor)[torch.arange(len(inputs)), torch.tensor(targets)]
            [gradients] = torch.autograd.grad(chosen.sum(), tensor, materialize_grads=True)
        return np.asarray(gradients.double().numpy())

    def is_differentiable(self, inputs: Floats) -> bool:
        """False if a column matters yet has no gradient, as one that is cast to an index does."""
        operations = self._operations(inputs)
        if self._dtype == "int64" or not operations or "Embedding" in operations:
            return False
        flat = ~self.gradient(inputs, np.ones(len(inputs), dtype=np.int64)).any(axis=0)
        moved = np.where(flat, np.roll(inputs, 1, axis=0), inputs)
        return bool(np.allclose(self.logits(moved), self.logits(inputs)))


@dataclass(frozen=True, eq=False, kw_only=True)
class TorchModel(UserModel):
    """A torch module, which offers its own logits and gradients."""

    module: TorchModule
    gives_log_odds: bool = False
    """Whether the two logits of a softmax are turned into log-odds."""

    def with_log_odds(self) -> Self:
        return replace(self, gives_log_odds=self.module.is_softmax and self.module.classes == 2)

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        if output != "probability" and self.encoding:
            return Model.predict(self, rows, output)
        return super().predict(rows, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        if output != "probability" and self.encoding:
            logits = self.module.logits(inputs[:, np.argsort(self.order)])
            return logits - logits[:, ::-1] if self.gives_log_odds else logits
        return super().at_inputs(inputs, output)

    def require_network(self) -> Network:
        raise NotSupported("the module is not a plain stack of Linear layers and ReLUs")

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        if self.encoding is None:
            raise NotSupported("the model has no gradients")
        if not self._is_differentiable:
            raise NotSupported(
                "the module looks some inputs up or leaves torch, so it has no gradients for them"
            )
        return self.module.gradient(inputs[:, np.argsort(self.order)], targets)[:, self.order]

    @cached_property
    def _is_differentiable(self) -> bool:
        sample = np.random.default_rng(0).permutation(self.table.codes)[:200]
        return self.module.is_differentiable(self.frame(sample).to_numpy(float))

    def torch_logits(self, tensor: Any) -> Any:
        dtype = self.module.tensor(np.zeros(1)).dtype
        return self.module.logits_of(tensor[:, np.argsort(self.order)].to(dtype)).double()

    def inner_network(self) -> Network | None:
        return _parse_stack(self.module.module)

    def agrees_between_rows(self, reading: Model, rows: Codes) -> bool:
        """Gradient methods also visit zero and the way there, and see what saturation hides."""
        points = self.require_encoding().transform(rows) * np.linspace(0, 1, len(rows))[:, None]
        found, expected = reading.at_inputs(points, "logit"), self.at_inputs(points, "logit")
        # Past this, a module that ends in a sigmoid or softmax has rounded its logits away.
        clear = np.ptp(expected, axis=1) < 12
        differences = (found - found[:, :1]) - (expected - expected[:, :1])
        return bool(clear.any() and np.abs(differences[clear]).max() < 1e-3)


def _parse_stack(module: Any) -> Network | None:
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
    aside = {_name(n, traced) for n in nodes if n not in chain and n.op != "placeholder"}
    if getattr(node, "op", "") != "placeholder" or aside.difference(_ABOUT_SHAPE):
        return None
    names = [_name(node, traced) for node in reversed(chain)]
    if not _STACK.fullmatch("".join(_LETTERS.get(name, "?") for name in names)):
        return None
    linear = [node for node in reversed(chain) if _name(node, traced) == "Linear"]
    layers = [traced.get_submodule(node.target) for node in linear]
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
