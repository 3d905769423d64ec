"""Turns what a user names or passes into explainers."""

import ast
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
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
    for spec in specs:
        for explainer in map(_from_text, _split(spec)) if isinstance(spec, str) else [_wrap(spec)]:
            label, number = explainer.label, 1
            while label in explainers and isinstance(explainer, FunctionExplainer):
                # Two lambdas, or two closures from one factory, share a name.
                number += 1
                label = f"{explainer.label} #{number}"
            if number > 1 and isinstance(explainer, FunctionExplainer):
                explainer = replace(explainer, label=label)
            explainers[label] = explainer
    if not explainers:
        raise InputError(f"no explainer is named. {suggestion('', METHODS)}")
    return list(explainers.values())


def method_of(label: str) -> str:
    """The label without its settings."""
    return label.partition("(")[0]


def _split(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    pieces, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces if piece.strip()]


def _from_text(text: str) -> Explainer:
    name = method_of(text).strip()
    settings = _settings(text) if "(" in text else {}
    if ":" in name:
        return _wrap(partial(_imported(name), **settings), name)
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


def _settings(text: str) -> dict[str, Any]:
    """The `name=value` pairs in brackets. Values are literals or bare words, and never run."""
    try:
        call = ast.parse("f(" + text.partition("(")[2], mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            settings = {
                pair.arg: pair.value.id
                if isinstance(pair.value, ast.Name)
                else ast.literal_eval(pair.value)
                for pair in call.keywords
                if pair.arg
            }
            if len(settings) == len(call.keywords):
                return settings
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"cannot read the settings in `{shortened(text)}`. "
        "Write each once, as in lime(samples=500, alpha=2)."
    )


def _imported(name: str) -> Callable[..., Any]:
    if re.search(r"\.py:|[/\\]", name):
        raise InputError(
            f"`{name}` looks like a path. Name an explainer as module:function, where the module "
            "is installed or in the current folder, and has no `.py`."
        )
    # A console script, unlike `python -m`, does not look in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load `{name}`: {error} ({type(error).__name__}).") from error
    return _callable(found, name)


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
    simple = (str, int, float, type(None))
    shown = ", ".join(f"{key}={value}" for key, value in bound.items() if isinstance(value, simple))
    label = f"{name}({shown})" if shown else name
    return FunctionExplainer(_callable(function, name), name, label)
