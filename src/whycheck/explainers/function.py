"""Runs somebody else's function as an explainer."""

import inspect
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, listed
from whycheck.explainers.case import Case, Explanation
from whycheck.explainers.queries import Queries
from whycheck.plugins.calls import contained
from whycheck.plugins.fingerprint import fingerprint_code

OPTIONAL_ARGUMENTS = ("background", "target", "groups", "rng", "seed")


class ModelView:
    """The model as a user's explainer sees it. Rows are a DataFrame or an array of its inputs."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    def __call__(self, rows: ArrayLike) -> Floats:
        return self.predict_proba(rows)

    def predict_proba(self, rows: ArrayLike) -> Floats:
        """Rows x classes."""
        return self._queries.at_inputs(self._inputs(rows), "probability")

    def predict(self, rows: ArrayLike) -> Indices:
        """The position of each row's most probable class."""
        return np.asarray(self.predict_proba(rows).argmax(axis=1))

    def logits(self, rows: ArrayLike) -> Floats:
        """Rows x classes."""
        return self._queries.at_inputs(self._inputs(rows), "logit")

    def gradient(self, rows: ArrayLike, target: ArrayLike) -> Floats:
        """Rows x columns: the gradient of the logit of `target`, one class or one for each row."""
        inputs = self._inputs(rows)
        return self._queries.gradient(inputs, np.broadcast_to(target, len(inputs)).astype(np.int64))

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's weights (inputs x outputs) and biases. ReLU follows all but the last."""
        network = self._queries.network
        return [(w.copy(), b.copy()) for w, b in zip(network.weights, network.biases, strict=True)]

    def _inputs(self, rows: ArrayLike) -> Floats:
        columns = list(self._queries.encoding.columns)
        if isinstance(rows, pd.Series):
            rows = rows.to_frame().T
        if isinstance(rows, pd.DataFrame) and set(columns) <= set(rows.columns):
            rows = rows[columns]
        inputs = np.atleast_2d(np.asarray(rows, dtype=np.float64))
        if inputs.ndim != 2 or inputs.shape[1] != len(columns):
            raise ValueError(f"the model takes rows x {len(columns)} columns, not {inputs.shape}")
        return inputs


@dataclass(frozen=True, eq=False)
class FunctionExplainer:
    function: Callable[..., Any]
    name: str
    label: str
    perturbs: ClassVar[bool] = True
    from_zero: ClassVar[bool] = False

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(None, None, **dict.fromkeys(self._wanted()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"explainer `{self.label}` cannot be called as f(model, rows): {error}. "
                f"After those two it may take, by name: {listed(OPTIONAL_ARGUMENTS)}."
            ) from None

    def fingerprint(self) -> str:
        return fingerprint_code(self.function)

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        had_torch = "torch" in sys.modules
        returned = self._call(case, deepcopy(rng))
        if "torch" in sys.modules and not had_torch:
            # The function imported torch itself, too late for its generator to be seeded.
            case.queries.traffic.clear()
            returned = self._call(case, rng)
        return _as_explanation(returned, case)

    def _call(self, case: Case, rng: np.random.Generator) -> Any:
        encoding = case.queries.encoding
        columns, seed = pd.Index(encoding.columns), int(rng.integers(2**31))
        groups = {
            attribute.name: list(columns[encoding.owners == position])
            for position, attribute in enumerate(case.attributes)
        }
        offered = {
            "background": pd.DataFrame(encoding.transform(case.training), columns=columns),
            "target": case.targets.copy(),
            "groups": groups,
            "rng": rng,
            "seed": seed,
        }
        rows = pd.DataFrame(case.inputs.copy(), columns=columns)
        arguments = {name: offered[name] for name in self._wanted()}
        with contained(seed):
            return self.function(ModelView(case.queries), rows, **arguments)

    def _wanted(self) -> list[str]:
        """The optional arguments that the function names, less those the user has bound."""
        parameters = list(inspect.signature(self.function).parameters.values())
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        first_two = {parameter.name for parameter in parameters[:2] if parameter.kind < 2}
        named = {parameter.name for parameter in parameters}
        taken = {*getattr(self.function, "keywords", ()), *first_two}
        return [n for n in OPTIONAL_ARGUMENTS if (takes_any or n in named) and n not in taken]


def _as_explanation(returned: Any, case: Case) -> Explanation:
    columns = list(case.queries.encoding.columns)
    names = [attribute.name for attribute in case.attributes]
    count = len(case.rows)
    if returned is None:
        raise ValueError("the explainer returned None")
    if hasattr(returned, "detach"):
        returned = returned.detach().cpu()
    if isinstance(returned, pd.DataFrame):
        if set(returned.index) == set(range(count)):
            returned = returned.sort_index()
        if set(returned.columns) == set(range(returned.shape[1])):
            returned = returned.sort_index(axis=1)
        else:
            order = next((o for o in (columns, names) if set(o) == set(returned.columns)), None)
            if order is None:
                raise ValueError(
                    f"the explainer returned the columns {listed(returned.columns)}, "
                    f"but the model's are {listed(columns)}"
                )
            returned = returned[order]
    elif isinstance(getattr(returned, "values", None), np.ndarray):
        returned = returned.values  # As in a shap.Explanation.
    values = np.asarray(returned).astype(np.float64, casting="same_kind")
    if values.shape not in ((count, len(columns)), (count, len(names))):
        advice = ". Select each row's `target` class" if values.ndim == 3 else ""
        raise ValueError(
            f"the explainer returned shape {values.shape}, not {(count, len(columns))}{advice}"
        )
    return case.by_attribute(values) if values.shape[1] == len(columns) else Explanation(values)
