"""Turns what a user names or passes into explainers."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from whycheck._errors import InputError, invalid_settings, suggestion
from whycheck.explainers import gradients
from whycheck.explainers.base import AttributionMethod, Method
from whycheck.explainers.controls import Constant, Random
from whycheck.explainers.exact_interactions import ExactInteractions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.explainers.lime import Lime
from whycheck.explainers.minimal_flips import MinimalFlips, MinimalFlipsOfOwnModel
from whycheck.explainers.occlusion import Occlusion, OcclusionOfOwnModel, OneStep
from whycheck.explainers.peers.registry import PEERS, make_adapter
from whycheck.explainers.shapley import Shapley
from whycheck.explainers.shapley_sampling import ShapleySampling, ShapleySamplingOfOwnModel
from whycheck.explainers.sweeps import Sweep, combinations, curves, swept_arguments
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
    ShapleySampling,
    KernelShap,
    gradients.Saliency,
    gradients.GradientXInput,
    gradients.IntegratedGradients,
    gradients.Lrp,
    gradients.DeepLift,
)
_OTHER_METHODS: tuple[type[Method], ...] = (
    Shapley,
    ExactShapley,
    MinimalFlips,
    Occlusion,
    gradients.SmoothGrad,
    Random,
)
BENCH_METHODS = [method.name for method in (*PAPER_METHODS, *_OTHER_METHODS)]
"""Those that `bench` runs unless it is told which."""
_NOT_IN_BENCH: tuple[type[Method], ...] = (OneStep, Constant, ExactInteractions)
METHODS = {method.name: method for method in (*PAPER_METHODS, *_OTHER_METHODS, *_NOT_IN_BENCH)}
NEED_GRADIENTS = {name for name in METHODS if METHODS[name].__module__ == gradients.__name__} | {
    name
    for name, (_, traits) in PEERS.items()
    if traits.package == "captum" and not traits.perturbs
}
CONTROLS = (Constant.name, Random.name)
_OF_OWN_MODEL = METHODS | {
    method.name: method
    for method in (MinimalFlipsOfOwnModel, ShapleySamplingOfOwnModel, OcclusionOfOwnModel)
}

ExplainerSpec = str | Callable[..., Any]


def resolve_explainers(
    specs: Iterable[ExplainerSpec], *, own_model: bool = False
) -> list[AttributionMethod]:
    """The explainers that these names and functions stand for.

    A text may list several, as in `lime(samples=500, alpha=2),saliency,my_module:explain`.
    """
    return resolve_with_sweeps(specs, own_model=own_model)[0]


def resolve_with_sweeps(
    specs: Iterable[ExplainerSpec], *, own_model: bool = False
) -> tuple[list[AttributionMethod], list[Sweep]]:
    """As `resolve_explainers`, with the curves that sweeps among them form."""
    explainers: dict[str, AttributionMethod] = {}
    sweeps: list[Sweep] = []
    for spec in each_spec(specs):
        recipe, variants = _recipe(spec, _OF_OWN_MODEL if own_model else METHODS), {}
        for chosen in combinations(recipe.name, recipe.swept):
            explainer = recipe.make(recipe.settings | chosen, explainers)
            explainers[explainer.label], variants[explainer.label] = explainer, chosen
        shared = {key: value for key, value in recipe.settings.items() if key not in recipe.swept}
        sweeps += curves(recipe.name, shared, variants)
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
    if name in PEERS:
        # A captum user would mean several `baselines` as one for each column.
        lists = {key: v for key, v in lists.items() if key != "baselines" or len(v) <= 1}
        return _Recipe(name, settings, lists, lambda chosen, _: make_adapter(name, chosen))
    if name.lower() == "shap" and name not in entry_points_of("explainers"):
        raise InputError("there is no explainer `shap`. Did you mean `kernel_shap`?")
    if name in methods:
        return _Recipe(name, settings, lists, lambda chosen, _: _built_in(methods[name], chosen))
    is_peer = name.partition(".")[0] in ("shap", "lime", "captum") and "." in name
    function = _callable(plugged(name, "explainer", PEERS if is_peer else methods), name)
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
    function, swept = _callable(function, name), swept_arguments(inner, name, bound)

    def make(settings: dict[str, Any], taken: Container[str]) -> AttributionMethod:
        own = partial(function, **settings) if swept else function
        return FunctionExplainer(own, name, unused_label(labelled(name, settings), taken))

    return _Recipe(name, bound, swept, make)
