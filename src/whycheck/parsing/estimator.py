"""A fitted scikit-learn-style estimator of encoded rows, as a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whycheck._arrays import Codes, Floats
from whycheck.models.model import EstimatorInputs, Model, Output, Outputs, by_class
from whycheck.models.network import Network, NetworkModel
from whycheck.parsing.composite import parse_formula
from whycheck.parsing.known import as_native, look_up, why_failed
from whycheck.tables.encoding import Encoding

_PROBES = 500
_QUANTITY = Outputs((0, 1), "score", has_classes=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorModel(Model):
    estimator: Any
    """Fitted on the classes 0, 1, ..., each of which it has seen; or on a quantity."""
    encoding: Encoding
    container: Callable[[Floats], Any] = np.asarray
    """Puts encoded rows in the form that the estimator was fitted on."""

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        if not self.outputs.has_classes:
            predictions = np.asarray(self.estimator.predict(self.container(inputs)), np.float64)
            return by_class(predictions.reshape(len(inputs), 1), "score")
        probabilities = self.estimator.predict_proba(self.container(inputs))
        return self.outputs.rescaled(np.asarray(probabilities, dtype=np.float64), output)

    def trees(self, rows: Codes) -> EstimatorInputs:
        return EstimatorInputs(self.estimator, self.inputs_of(rows), self.encoding.owners)

    def inputs_of(self, rows: Codes) -> Any:
        return self.container(self.encoding.transform(rows))


def as_model(
    estimator: Any,
    encoding: Encoding,
    classes: int,
    container: Callable[[Floats], Any] = np.asarray,
    *,
    read: bool = True,
) -> Model:
    """Make a model of the estimator, which is a regressor if it has 0 `classes`.

    Reading its trees pays only if it will be asked about many rows.
    """
    if classes and (network := as_network(estimator)):
        return NetworkModel.of(network, encoding)
    outputs = Outputs.of_classes(classes) if classes else _QUANTITY
    fast = as_native(estimator).accelerated()
    model = EstimatorModel(estimator=fast, encoding=encoding, outputs=outputs, container=container)
    if not read:
        return model
    rows = np.random.default_rng(0).integers(model.sizes, size=(_PROBES, len(model.sizes)))
    try:
        return parse_formula(estimator).checked(model, model.inputs_of, rows.astype(np.int32))
    except Exception as error:
        return replace(model, unread=why_failed(error))


def as_network(estimator: Any) -> Network | None:
    """Return the same function with gradients, if it is a stack of linear layers and ReLUs."""
    return look_up(estimator).network(estimator)
