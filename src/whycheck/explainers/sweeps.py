"""Sweeps: `kernel_shap(samples=[32, 128])` stands for one explainer for each value."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from whycheck._errors import InputError, notify, shortened
from whycheck.plugins.specs import labelled

MAX_SWEEP = 100
_SINGLE = (int, float, str)


@dataclass(frozen=True)
class Sweep:
    """Explainers that differ only in one numeric setting, and so form a curve."""

    name: str
    """Their name, with the settings that they share."""
    setting: str
    values: dict[str, float]
    """Each one's value of that setting, by its label."""


def combinations(name: str, lists: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Every way to take one value from each setting's list."""
    lists = {
        setting: [each.item() if isinstance(each, np.generic) else each for each in values]
        for setting, values in lists.items()
    }
    for setting, values in lists.items():
        if not values or not all(isinstance(each, _SINGLE) or each is None for each in values):
            raise InputError(
                f"`{setting}` of `{name}` cannot be {shortened(repr(values))}. "
                "To sweep a setting, list numbers or words, as in samples=[32,128,512]."
            )
    distinct = [list(dict.fromkeys(values)) for values in lists.values()]
    if (count := math.prod(map(len, distinct))) > MAX_SWEEP:
        raise InputError(
            f"the sweep of `{name}` makes {count:,} explainers, and the limit is {MAX_SWEEP}."
        )
    return [dict(zip(lists, values, strict=True)) for values in product(*distinct)]


def curves(
    name: str, shared: Mapping[str, Any], variants: Mapping[str, Mapping[str, Any]]
) -> Iterator[Sweep]:
    """Joins a sweep's explainers along its first numeric setting.

    `variants` gives each explainer's swept settings, by its label.
    """
    numeric = (
        setting
        for setting in next(iter(variants.values()))
        if all(_is_number(each[setting]) for each in variants.values())
        and len({each[setting] for each in variants.values()}) > 1
    )
    if (along := next(numeric, None)) is None:
        return
    joined: dict[str, dict[str, float]] = {}
    for label, own in variants.items():
        others = {setting: value for setting, value in own.items() if setting != along}
        joined.setdefault(labelled(name, {**shared, **others}), {})[label] = own[along]
    yield from (Sweep(curve, along, own) for curve, own in joined.items() if len(own) > 1)


def swept_arguments(
    function: Callable[..., Any], name: str, arguments: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """The lists among a function's arguments that stand for one call for each value.

    A function may want the list itself, so only a parameter that declares one value is swept.
    """
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
    swept = {}
    for setting, values in arguments.items():
        if not isinstance(values, list | range):
            continue
        parameter = parameters.get(setting)
        if parameter and _takes_one_value(parameter):
            swept[setting] = list(values)
        elif len(values) > 1 and all(map(_is_number, values)) and _is_undeclared(parameter):
            notify(
                f"`{name}` gets `{setting}` as one list. To run it once for each value, declare "
                f"that parameter as one number, as in `{setting}={values[0]}` or "
                f"`{setting}: {type(values[0]).__name__}`."
            )
    return swept


def _takes_one_value(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return isinstance(parameter.default, _SINGLE)
    # By name, since an annotation may be text that cannot be evaluated here.
    names = set(re.findall(r"\w+", inspect.formatannotation(parameter.annotation)))
    return names <= {"int", "float", "str", "bool", "None", "NoneType", "Optional", "Union"} or (
        "Literal" in names and not names & {"list", "List", "Sequence"}
    )


def _is_undeclared(parameter: inspect.Parameter | None) -> bool:
    return parameter is None or (
        parameter.annotation is parameter.empty
        and (parameter.default is parameter.empty or parameter.default is None)
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
