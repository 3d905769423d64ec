"""Turns what a user names or passes into explainers."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

from pydantic import ValidationError

from whycheck._errors import InputError, invalid_settings, suggestion
from whycheck.explainers.base import Explainer, Method
from whycheck.explainers.constant import Constant
from whycheck.explainers.deeplift import DeepLift
from whycheck.explainers.exact_interactions import ExactInteractions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.gradient_x_input import GradientXInput
from whycheck.explainers.integrated_gradients import IntegratedGradients
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.explainers.lime import Lime
from whycheck.explainers.lrp import Lrp
from whycheck.explainers.minimal_flips import MinimalFlips, MinimalFlipsOfOwnModel
from whycheck.explainers.occlusion import Occlusion, OcclusionOfOwnModel
from whycheck.explainers.one_step import OneStep
from whycheck.explainers.peers.registry import PEERS, make_adapter
from whycheck.explainers.random import Random
from whycheck.explainers.saliency import Saliency
from whycheck.explainers.shapley import Shapley
from whycheck.explainers.shapley_sampling import ShapleySampling, ShapleySamplingOfOwnModel
from whycheck.explainers.smoothgrad import SmoothGrad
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
    Saliency,
    GradientXInput,
    IntegratedGradients,
    Lrp,
    DeepLift,
)
_OTHER_METHODS: tuple[type[Method], ...] = (
    Shapley,
    ExactShapley,
    MinimalFlips,
    Occlusion,
    SmoothGrad,
    Random,
)
BENCH_METHODS = [method.name for method in (*PAPER_METHODS, *_OTHER_METHODS)]
"""Those that `bench` runs unless it is told which."""
_NOT_IN_BENCH: tuple[type[Method], ...] = (OneStep, Constant, ExactInteractions)
METHODS = {method.name: method for method in (*PAPER_METHODS, *_OTHER_METHODS, *_NOT_IN_BENCH)}
CONTROLS = (Constant.name, Random.name)
_OF_OWN_MODEL = METHODS | {
    method.name: method
    for method in (MinimalFlipsOfOwnModel, ShapleySamplingOfOwnModel, OcclusionOfOwnModel)
}

ExplainerSpec = str | Callable[..., Any]


def resolve_explainers(
    specs: Iterable[ExplainerSpec], *, own_model: bool = False
) -> list[Explainer]:
    """The explainers that these names and functions stand for.

    A text may list several, as in `lime(samples=500, alpha=2),saliency,my_module:explain`.
    """
    explainers: dict[str, Explainer] = {}
    for spec in each_spec(specs):
        explainer = (
            _from_text(spec, _OF_OWN_MODEL if own_model else METHODS, explainers)
            if isinstance(spec, str)
            else _wrap(spec, explainers)
        )
        explainers[explainer.label] = explainer
    if not explainers:
        raise InputError(f"no explainer is named. {suggestion('', METHODS)}")
    return list(explainers.values())


def _from_text(text: str, methods: dict[str, type[Method]], taken: Container[str]) -> Explainer:
    name, settings = name_of(text), settings_of(text)
    if name in PEERS:
        return make_adapter(name, settings)
    if name.lower() == "shap" and name not in entry_points_of("explainers"):
        raise InputError("there is no explainer `shap`. Did you mean `kernel_shap`?")
    if name not in methods:
        known = (
            PEERS
            if name.partition(".")[0] in ("shap", "lime", "captum") and "." in name
            else methods
        )
        function = _callable(plugged(name, "explainer", known), name)
        return _wrap(partial(function, **settings), taken, name)
    try:
        return methods[name](**settings)
    except ValidationError as error:
        raise invalid_settings(error, f"`{name}`", methods[name].model_fields) from None


def _callable(found: Any, name: str) -> Callable[..., Any]:
    if isinstance(found, type) or not callable(found):
        kind = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        raise InputError(f"explainer `{name}` is {kind}. It must be a function f(model, rows).")
    function: Callable[..., Any] = found
    return function


def _wrap(function: Any, taken: Container[str], name: str = "") -> FunctionExplainer:
    inner = function.func if isinstance(function, partial) else function
    name = name or getattr(inner, "__name__", type(inner).__name__)
    if name in METHODS:
        name = f"{inner.__module__}:{name}"
    bound = function.keywords if isinstance(function, partial) else {}
    return FunctionExplainer(
        _callable(function, name), name, unused_label(labelled(name, bound), taken)
    )
