"""A torch module as a model. torch is never imported here: a module's owner already has."""

import sys
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, NotSupported, listed
from whycheck.models.network import Network, softmax

_TINY = 1e-30
_SHAPING = {"AccumulateGrad", "ReshapeAlias", "Squeeze", "T", "ToCopy", "UnsafeView", "View"}
_OF_A_STACK = {"Addmm", "Clamp", "ClampMin", "LogSoftmax", "Mm", "Relu", "Sigmoid", "Softmax"}


def is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


class TorchModule:
    """A copy of the module, on the CPU, in evaluation mode, and in double precision if it can be.

    It may give logits or probabilities: one for each class, or one for the second of two.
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
        outputs = self._first_call(module, inputs)
        self._single = outputs.shape[1] == 1
        self.classes = max(2, outputs.shape[1])
        in_range = outputs.min() >= 0 and outputs.max() <= 1
        self._sums_to_one = (
            in_range and not self._single and np.allclose(outputs.sum(1), 1, atol=1e-4)
        )
        self._gives_probabilities = self._sums_to_one or (in_range and self._is_squashed(inputs))

    def _is_squashed(self, inputs: Floats) -> bool:
        """Whether its outputs must lie in [0, 1], or only happen to on these rows."""
        if self._operations(inputs)[:1] == ["Sigmoid"]:
            return True
        far = (
            1e4
            * (1 + np.abs(inputs).max(axis=0))
            * np.random.default_rng(0).normal(size=(64, inputs.shape[1]))
        )
        try:
            outputs = self._outputs(self.tensor(far)).detach()
        except Exception:
            return False
        return bool(((outputs >= 0) & (outputs <= 1)).all())

    def _operations(self, inputs: Floats) -> list[str]:
        """What autograd records of a call, from the output back, but for changes of shape."""
        with import_module("torch").enable_grad():
            tensor = self.tensor(inputs[:2]).requires_grad_(self._dtype != "int64")
            pending = [self._outputs(tensor).grad_fn]
        seen = set()
        for node in pending:
            if node is not None and node not in seen:
                seen.add(node)
                pending += [each for each, _ in node.next_functions]
        names = (type(node).__name__.partition("Backward")[0] for node in pending if node)
        return [name for name in names if name not in _SHAPING]

    def _first_call(self, module: Any, inputs: Floats) -> Floats:
        whole = bool((inputs % 1 == 0).all())
        failures = []
        for weights in ("float64", "float32"):
            # Embeddings take integers.
            for self._dtype in (weights, "int64") if whole else (weights,):
                try:
                    self.module = (
                        deepcopy(module).cpu().eval().to(self._type(weights)).requires_grad_()
                    )
                    with import_module("torch").no_grad():
                        return np.asarray(self._outputs(self.tensor(inputs)).double().numpy())
                except (RuntimeError, TypeError, IndexError) as error:
                    failures.append(error)
        raise failures[-2 if whole else -1]

    @staticmethod
    def _type(name: str) -> Any:
        return getattr(import_module("torch"), name)

    def tensor(self, inputs: Floats) -> Any:
        if self._dtype == "int64" and (inputs % 1).any():
            raise NotSupported("the module takes whole numbers only")
        return import_module("torch").tensor(inputs, dtype=self._type(self._dtype))

    def _outputs(self, tensor: Any) -> Any:
        return self.module(tensor).reshape(len(tensor), -1)

    def logits_of(self, tensor: Any) -> Any:
        """With one output, each class's logit is its log-odds."""
        outputs = self._outputs(tensor)
        if self._gives_probabilities:
            against = 0 if self._sums_to_one else (1 - outputs).clamp_min(_TINY).log()
            outputs = outputs.clamp_min(_TINY).log() - against
        return import_module("torch").cat([-outputs, outputs], 1) if self._single else outputs

    def logits(self, inputs: Any) -> Floats:
        with import_module("torch").no_grad():
            tensor = self.tensor(np.asarray(inputs, dtype=np.float64))
            return np.asarray(self.logits_of(tensor).double().numpy())

    def probabilities(self, inputs: Any) -> Floats:
        logits = self.logits(inputs)
        if self._gives_probabilities and not (self._single or self._sums_to_one):
            return np.asarray(expit(logits))  # A sigmoid for each class.
        return softmax(logits, 2 if self._single else 1)

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        torch = import_module("torch")
        with torch.enable_grad():
            tensor = self.tensor(inputs).requires_grad_()
            chosen = self.logits_of(tensor)[torch.arange(len(inputs)), torch.tensor(targets)]
            [gradients] = torch.autograd.grad(chosen.sum(), tensor, materialize_grads=True)
        return np.asarray(gradients.double().numpy())

    def is_differentiable(self, inputs: Floats) -> bool:
        """False if a column matters yet has no gradient, as one that is cast to an index does."""
        if self._dtype == "int64" or "Embedding" in self._operations(inputs):
            return False
        flat = ~self.gradient(inputs, np.ones(len(inputs), dtype=np.int64)).any(axis=0)
        moved = np.where(flat, np.roll(inputs, 1, axis=0), inputs)
        return bool(np.allclose(self.logits(moved), self.logits(inputs)))

    def stack(self, inputs: Floats) -> Network | None:
        """Its linear layers in the order of use, with ReLU between: a guess, to be checked."""
        torch, used = import_module("torch"), []
        if self._dtype == "int64" or isinstance(self.module, torch.jit.ScriptModule):
            return None
        if not set(self._operations(inputs)) <= _OF_A_STACK:
            return None
        hooks = [
            each.register_forward_hook(lambda layer, *_: used.append(layer))
            for each in self.module.modules()
            if isinstance(each, torch.nn.Linear)
        ]
        self.logits(inputs[:2])
        for hook in hooks:
            hook.remove()
        widths = [inputs.shape[1], *(layer.out_features for layer in used)]
        if not used or widths[:-1] != [layer.in_features for layer in used]:
            return None
        weights = [np.array(each.weight.detach().double().numpy().T, order="C") for each in used]
        biases = [
            np.zeros(each.out_features)
            if each.bias is None
            else each.bias.detach().double().numpy()
            for each in used
        ]
        return Network.of(weights, biases)
