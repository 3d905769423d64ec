"""Runs somebody else's function as an explainer."""

import inspect
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import InputError, listed
from whycheck.explainers.base import Attributions, Traits
from whycheck.explainers.returned import Asked, as_attributions
from whycheck.games.case import Case
from whycheck.games.view import view_of
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.host import seeded_globals
from whycheck.plugins.specs import entry_points_of

OPTIONAL_ARGUMENTS = ("background", "target", "groups", "rng", "seed")


@dataclass(frozen=True, eq=False)
class FunctionExplainer:
    function: Callable[..., Any]
    name: str
    label: str

    @cached_property
    def traits(self) -> Traits:
        output = inspect.signature(self.function).parameters.get("output")
        stated = getattr(self.function, "keywords", {}).get("output", output and output.default)
        return Traits(
            nameable=":" in self.name or self.name in entry_points_of("explainers"),
            stated_output="logit" if isinstance(stated, str) and stated == "logit" else None,
        )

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

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        had_torch = "torch" in sys.modules
        returned = self._call(case, deepcopy(rng))
        if "torch" in sys.modules and not had_torch:
            # The function imported torch itself, too late for its generator to be seeded.
            case.queries.log.clear()
            returned = self._call(case, rng)
        view, names = view_of(case), [attribute.name for attribute in case.attributes]
        classes = len(case.model.outputs.classes)
        return as_attributions(
            returned, Asked(len(case.rows), view._columns, view._owners, names, classes)
        )

    def _call(self, case: Case, rng: np.random.Generator) -> Any:
        view, seed = view_of(case), int(rng.integers(2**31))
        columns = pd.Index(view._columns)
        offered: dict[str, Callable[[], Any]] = {
            "background": lambda: view._frame(case.unweighted),
            "target": case.targets.copy,
            "groups": lambda: {
                attribute.name: list(columns[view._owners == position])
                for position, attribute in enumerate(case.attributes)
            },
            "rng": lambda: rng,
            "seed": lambda: seed,
        }
        arguments = {name: offered[name]() for name in self._wanted()}
        with seeded_globals(seed):
            return self.function(view, view._frame(case.rows), **arguments)

    def _wanted(self) -> list[str]:
        """The optional arguments that the function names, less those the user has bound."""
        parameters = list(inspect.signature(self.function).parameters.values())
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        first_two = {parameter.name for parameter in parameters[:2] if parameter.kind < 2}
        named = {parameter.name for parameter in parameters}
        taken = {*getattr(self.function, "keywords", ()), *first_two}
        return [n for n in OPTIONAL_ARGUMENTS if (takes_any or n in named) and n not in taken]
