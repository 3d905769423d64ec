"""Turns what a user names or passes into explainers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from whycheck._errors import InputError, invalid_settings, shortened, suggestion
from whycheck.explainers.case import Explainer, Method
from whycheck.explainers.deeplift import DeepLift
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.gradient_x_input import GradientXInput
from whycheck.explainers.integrated_gradients import IntegratedGradients
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.explainers.lime import Lime
from whycheck.explainers.lrp import Lrp
from whycheck.explainers.minimal_flips import MinimalFlips
from whycheck.explainers.occlusion import Occlusion
from whycheck.explainers.random import Random
from whycheck.explainers.saliency import Saliency
from whycheck.explainers.shapley_sampling import ShapleySampling
from whycheck.explainers.smoothgrad import SmoothGrad
from whycheck.plugins.specs import each_spec, imported, labelled, name_of, settings_of, unused_label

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
    ExactShapley,
    MinimalFlips,
    Occlusion,
    SmoothGrad,
    Random,
)
METHODS = {method.name: method for method in (*PAPER_METHODS, *_OTHER_METHODS)}

ExplainerSpec = str | Callable[..., Any]


def resolve_explainers(specs: Iterable[ExplainerSpec]) -> list[Explainer]:
    """A text may list several, as in `lime(samples=500, alpha=2),saliency,my_module:explain`."""
    explainers: dict[str, Explainer] = {}
    for spec in each_spec(specs):
        explainer = _from_text(spec) if isinstance(spec, str) else _wrap(spec)
        if isinstance(explainer, FunctionExplainer):
            explainer = replace(explainer, label=unused_label(explainer.label, explainers))
        explainers[explainer.label] = explainer
    if not explainers:
        raise InputError(f"no explainer is named. {suggestion('', METHODS)}")
    return list(explainers.values())


def _from_text(text: str) -> Explainer:
    name, settings = name_of(text), settings_of(text)
    if ":" in name:
        return _wrap(partial(_callable(imported(name), name), **settings), name)
    if name not in METHODS:
        hint = (
            "Did you mean `kernel_shap`?" if name.lower() == "shap" else suggestion(name, METHODS)
        )
        raise InputError(
            f"there is no explainer `{shortened(name)}`. {hint} Name your own as module:function."
        )
    try:
        return METHODS[name](**settings)
    except ValidationError as error:
        raise invalid_settings(error, f"`{name}`", METHODS[name].model_fields) from None


def _callable(found: Any, name: str) -> Callable[..., Any]:
    if isinstance(found, type) or not callable(found):
        kind = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        raise InputError(f"explainer `{name}` is {kind}. It must be a function f(model, rows).")
    function: Callable[..., Any] = found
    return function


def _wrap(function: Any, name: str = "") -> FunctionExplainer:
    inner = function.func if isinstance(function, partial) else function
    name = name or getattr(inner, "__name__", type(inner).__name__)
    if name in METHODS:
        name = f"{inner.__module__}:{name}"
    bound = function.keywords if isinstance(function, partial) else {}
    return FunctionExplainer(_callable(function, name), name, labelled(name, bound))
