"""A torch module as a model. torch is never imported here: a module's owner already has."""

import sys
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, NotSupported, listed
from whycheck.models.network import Network, softmax

_TINY = 1e-30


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
        sums_to_one = self._single or np.allclose(outputs.sum(axis=1), 1, atol=1e-4)
        self._gives_probabilities = in_range and sums_to_one

    def _first_call(self, module: Any, inputs: Floats) -> Floats:
        whole = bool((inputs % 1 == 0).all())
        failures = []
        for weights in ("float64", "float32"):
            # Embeddings take integers.
            for self._dtype in (weights, "int64") if whole else (weights,):
                try:
                    self.module = deepcopy(module).cpu().eval().to(self._type(weights))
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
            logs = outputs.clamp_min(_TINY).log()
            outputs = logs - (1 - outputs).clamp_min(_TINY).log() if self._single else logs
        return import_module("torch").cat([-outputs, outputs], 1) if self._single else outputs

    def logits(self, inputs: Any) -> Floats:
        with import_module("torch").no_grad():
            tensor = self.tensor(np.asarray(inputs, dtype=np.float64))
            return np.asarray(self.logits_of(tensor).double().numpy())

    def probabilities(self, inputs: Any) -> Floats:
        return softmax(self.logits(inputs), 2 if self._single else 1)

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        torch = import_module("torch")
        if self._dtype == "int64":
            raise NotSupported("the module takes whole numbers, so it has no gradients")
        with torch.enable_grad():
            tensor = self.tensor(inputs).requires_grad_()
            chosen = self.logits_of(tensor)[torch.arange(len(inputs)), torch.tensor(targets)]
            # A column that is cast to an index, as for an embedding, has no gradient at all.
            if not chosen.requires_grad or self._has_embedding():
                raise NotSupported("the module looks its inputs up, so it has no gradients")
            [gradients] = torch.autograd.grad(chosen.sum(), tensor, allow_unused=True)
        if gradients is None:
            raise NotSupported("the module's output has no gradient with respect to its input")
        return np.asarray(gradients.double().numpy())

    def _has_embedding(self) -> bool:
        nn = import_module("torch").nn
        return any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self.module.modules())

    def stack(self, inputs: Floats) -> Network | None:
        """Its linear layers in the order of use, with ReLU between: a guess, to be checked."""
        torch, used = import_module("torch"), []
        if self._dtype == "int64" or isinstance(self.module, torch.jit.ScriptModule):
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
