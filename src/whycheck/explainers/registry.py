"""Turns what a user names or passes into explainers.

A sweep, such as `kernel_shap(samples=[32, 128])`, stands for one explainer for each value.
"""

import inspect
import math
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from whycheck._errors import InputError, invalid_settings, notify, shortened, suggestion
from whycheck.explainers import gradients, occlusion, shapley_sampling
from whycheck.explainers.base import AttributionMethod, Method
from whycheck.explainers.controls import Constant, Random
from whycheck.explainers.exact_shapley import ExactInteractions, ExactShapley
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.lime import Lime
from whycheck.explainers.peers import CAPTUM_GRADIENTS, PEERS, is_peer, make_adapter
from whycheck.explainers.shapley import Shapley
from whycheck.plugins.specs import (
    each_spec,
    entry_points_of,
    labelled,
    name_of,
    plugged,
    settings_of,
    unused_label,
)

PAPER_METHODS: tuple[type[Method], ...] = (
    Lime,
    shapley_sampling.ShapleySampling,
    shapley_sampling.KernelShap,
    gradients.Saliency,
    gradients.GradientXInput,
    gradients.IntegratedGradients,
    gradients.Lrp,
    gradients.DeepLift,
)
_IN_BENCH: tuple[type[Method], ...] = (
    *PAPER_METHODS,
    Shapley,
    ExactShapley,
    occlusion.MinimalFlips,
    occlusion.Occlusion,
    gradients.SmoothGrad,
    Random,
)
BENCH_METHODS = [method.name for method in _IN_BENCH]
"""Those that `bench` runs unless it is told which."""
_NOT_IN_BENCH: tuple[type[Method], ...] = (occlusion.OneStep, Constant, ExactInteractions)
METHODS = {method.name: method for method in (*_IN_BENCH, *_NOT_IN_BENCH)}
NEED_GRADIENTS = CAPTUM_GRADIENTS | {
    name for name, method in METHODS.items() if method.__module__ == gradients.__name__
}
CONTROLS = (Constant.name, Random.name)
ON_REAL_ROWS: dict[str, type[Method]] = METHODS | {
    "occlusion": occlusion.OcclusionOfOwnModel,
    "shapley_sampling": shapley_sampling.ShapleySamplingOfOwnModel,
}
"""The methods with the background for a baseline, where the paper has zeros."""
OF_OWN_MODEL = ON_REAL_ROWS | {"minimal_flips": occlusion.MinimalFlipsOfOwnModel}

ExplainerSpec = str | Callable[..., Any]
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


def resolve_explainers(
    specs: Iterable[ExplainerSpec], *, own_model: bool = False
) -> list[AttributionMethod]:
    """The explainers that these names and functions stand for.

    A text may list several, as in `lime(samples=500, alpha=2),saliency,my_module:explain`.
    """
    return resolve_with_sweeps(specs, OF_OWN_MODEL if own_model else METHODS)[0]


def resolve_with_sweeps(
    specs: Iterable[ExplainerSpec], methods: dict[str, type[Method]] = METHODS
) -> tuple[list[AttributionMethod], list[Sweep]]:
    """As `resolve_explainers`, with the curves that sweeps among them form."""
    explainers: dict[str, AttributionMethod] = {}
    sweeps: list[Sweep] = []
    for spec in each_spec(specs):
        recipe, variants = _recipe(spec, methods), {}
        for chosen in _combine(recipe.name, recipe.swept):
            explainer = recipe.make(recipe.settings | chosen, explainers)
            explainers[explainer.label], variants[explainer.label] = explainer, chosen
        shared = {key: value for key, value in recipe.settings.items() if key not in recipe.swept}
        sweeps += _curves(recipe.name, shared, variants)
    if not explainers:
        raise InputError(f"no explainer is named. {suggestion('', METHODS)}")
    return list(explainers.values()), sweeps


class _Recipe(NamedTuple):
    name: str
    settings: dict[str, Any]
    swept: dict[str, list[Any]]
    """The settings whose list stands for one explainer for each value."""
    make: Callable[[dict[str, Any], Container[str]], AttributionMethod]
    """From settings, and the labels that are taken."""


def _recipe(spec: ExplainerSpec, methods: dict[str, type[Method]]) -> _Recipe:
    if not isinstance(spec, str):
        return _of_function(spec, "")
    name, settings = name_of(spec), settings_of(spec)
    lists = {key: value for key, value in settings.items() if isinstance(value, list)}
    if is_peer(name):
        # A captum user would mean several `baselines` as one for each column.
        lists = {key: v for key, v in lists.items() if key != "baselines" or len(v) <= 1}
        return _Recipe(name, settings, lists, lambda chosen, _: make_adapter(name, chosen))
    if name.lower() == "shap" and name not in entry_points_of("explainers"):
        raise InputError("there is no explainer `shap`. Did you mean `kernel_shap`?")
    if name in methods:
        return _Recipe(name, settings, lists, lambda chosen, _: _built_in(methods[name], chosen))
    is_like_a_peer = name.partition(".")[0] in ("shap", "lime", "captum") and "." in name
    function = _callable(plugged(name, "explainer", PEERS if is_like_a_peer else methods), name)
    return _of_function(partial(function, **settings), name)


def _built_in(method: type[Method], settings: dict[str, Any]) -> Method:
    try:
        return method(**settings)
    except ValidationError as error:
        raise invalid_settings(error, f"`{method.name}`", method.model_fields) from None


def _callable(found: Any, name: str) -> Callable[..., Any]:
    if isinstance(found, type) or not callable(found):
        kind = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        raise InputError(f"explainer `{name}` is {kind}. It must be a function f(model, rows).")
    function: Callable[..., Any] = found
    return function


def _of_function(function: Any, name: str) -> _Recipe:
    inner = function.func if isinstance(function, partial) else function
    name = name or getattr(inner, "__name__", type(inner).__name__)
    if name in METHODS:
        name = f"{inner.__module__}:{name}"
    bound = function.keywords if isinstance(function, partial) else {}
    function, swept = _callable(function, name), _swept_arguments(inner, name, bound)

    def make(settings: dict[str, Any], taken: Container[str]) -> AttributionMethod:
        own = partial(function, **settings) if swept else function
        return FunctionExplainer(own, name, unused_label(labelled(name, settings), taken))

    return _Recipe(name, bound, swept, make)


def _combine(name: str, lists: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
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


def _curves(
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


def _swept_arguments(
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
        is_undeclared = parameter is None or (
            parameter.annotation is parameter.empty
            and (parameter.default is parameter.empty or parameter.default is None)
        )
        if parameter and _takes_one_value(parameter):
            swept[setting] = list(values)
        elif len(values) > 1 and all(map(_is_number, values)) and is_undeclared:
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


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
