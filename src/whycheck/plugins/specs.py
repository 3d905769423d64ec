"""Reads texts such as `lime(samples=500),my_module:explain`, and imports what they name."""

import ast
import inspect
import pkgutil
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

from whycheck._errors import InputError, shortened, suggestion
from whycheck.plugins.host import look_in_current_folder

_SIMPLE = (str, int, float, type(None))


def each_spec(specs: Iterable[Any]) -> Iterator[Any]:
    """Objects as they are, and texts split at the commas outside brackets."""
    for spec in specs:
        if not isinstance(spec, str):
            yield spec
            continue
        pieces, depth = [""], 0
        for character in spec:
            depth += (character == "(") - (character == ")")
            if character == "," and depth == 0:
                pieces.append("")
            else:
                pieces[-1] += character
        yield from (piece.strip() for piece in pieces if piece.strip())


def name_of(text: str) -> str:
    """A text or label without its settings."""
    return text.partition("(")[0].strip()


def settings_of(text: str) -> dict[str, Any]:
    """The `name=value` pairs in brackets. Values are literals or bare words, and never run."""
    if "(" not in text:
        return {}
    try:
        call = ast.parse("f(" + text.partition("(")[2], mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            settings = {pair.arg: _value(pair.value) for pair in call.keywords if pair.arg}
            if len(settings) == len(call.keywords):
                return settings
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"cannot read the settings in `{shortened(text)}`. "
        "Write each once, as in lime(samples=500, alpha=2)."
    )


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return [_value(each) for each in node.elts]
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def labelled(name: str, settings: Mapping[str, Any]) -> str:
    """The name with those of its settings that can be shown."""
    shown = ", ".join(f"{k}={value}" for k, value in settings.items() if isinstance(value, _SIMPLE))
    return f"{name}({shown})" if shown else name


def unused_label(label: str, taken: Container[str]) -> str:
    """The label, numbered if it is taken, as when two lambdas share a name."""
    free, number = label, 1
    while free in taken:
        number += 1
        free = f"{label} #{number}"
    return free


def entry_points_of(kind: str) -> dict[str, str]:
    """What installed packages offer under `whycheck.<kind>`, each as `module:object`."""
    found = entry_points(group=f"whycheck.{kind}")
    return {each.name: f"{each.module}:{each.attr}" for each in found}


def plugged(name: str, kind: str, built_in: Iterable[str]) -> Any:
    """What `module:object` or an entry point names. `kind` is such as `explainer`."""
    if ":" in name:
        return imported(name)
    offered = entry_points_of(f"{kind}s")
    if name not in offered:
        hint = suggestion(name, [*built_in, *offered])
        own = "function" if kind in ("explainer", "metric") else "object"
        raise InputError(
            f"there is no {kind} `{shortened(name)}`. {hint} Name your own as module:{own}."
        )
    return imported(offered[name])


def imported(name: str) -> Any:
    """The object that `module:object` names. Importing runs the module's code."""
    if re.search(r"\.py:|[/\\]", name):
        raise InputError(
            f"`{name}` looks like a path. Name your own code as module:function or module:object, "
            "where the module is installed or in the current folder, and has no `.py`."
        )
    look_in_current_folder()
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load `{name}`: {error} ({type(error).__name__}).") from error


def unfitted(spec: Any, kind: str, method: str, built_in: Collection[str]) -> tuple[str, Any]:
    """The label and a fresh copy of an estimator, its class, or `module:object` for either.

    `kind` is what the user is naming, and `method` what it must have besides `fit`.
    """
    found, name, settings = spec, "", {}
    if isinstance(spec, str):
        name, settings = name_of(spec), settings_of(spec)
        found = plugged(name, kind, built_in)
    shown = name or getattr(found, "__name__", type(found).__name__)
    if not all(hasattr(found, each) for each in ("fit", method, "get_params")):
        raise InputError(
            f"{kind} `{shown}` is not a scikit-learn-style estimator: "
            f"it needs `fit`, `{method}` and `get_params`."
        )
    try:
        if isinstance(found, type):
            estimator = found(**settings)
        else:
            estimator = _fresh(found).set_params(**settings)
    except Exception as error:
        raise InputError(f"cannot make the {kind} `{shown}`: {error}") from error
    return labelled(shown, settings if name else _changed_settings(estimator)), estimator


def _changed_settings(estimator: Any) -> dict[str, Any]:
    defaults = inspect.signature(type(estimator)).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if value is not None
        and (name not in defaults or repr(value) != repr(defaults[name].default))
        and repr(value) != "nan"
    }


def seeded(estimator: Any, seed: int) -> Any:
    """A fresh copy in which every `random_state` that the user left open is set."""
    open_states = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return _fresh(estimator).set_params(**open_states)


def _fresh(estimator: Any) -> Any:
    # Imported here, so that reading a table does not wait for scikit-learn.
    from sklearn.base import clone

    # CatBoost copies the lists that it is given, for which `clone` refuses it.
    if any(each.__module__.startswith("catboost.") for each in type(estimator).__mro__):
        return type(estimator)(**estimator.get_params())
    return clone(estimator)
