"""Looks a model, or one of its steps, up among the classes that the files of `libraries` list."""

import inspect
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any

from whycheck._errors import NotSupported
from whycheck.parsing import libraries
from whycheck.parsing.libraries import Known, NativeModel
from whycheck.plugins.calls import describe_failure

_UNKNOWN = Known(None, "", "", None, takes_dense=False)
_OUTPUT_METHODS = {"predict", "predict_proba", "decision_function"}


def _files() -> list[ModuleType]:
    names = (file.name for file in iter_modules(libraries.__path__))
    return [import_module(f"{libraries.__name__}.{name}") for name in names]


@cache
def known_classes() -> dict[str, Known]:
    """Gather the `KNOWN` of every file of `libraries`, by `package.Class`."""
    entries: list[Known] = [known for file in _files() for known in getattr(file, "KNOWN", ())]
    return {f"{known.package}.{name}": known for known in entries for name in known.classes.split()}


@cache
def native_classes() -> dict[str, type[NativeModel]]:
    """Gather the `NATIVE` of every file of `libraries`."""
    return {name: kind for file in _files() for name, kind in getattr(file, "NATIVE", {}).items()}


def look_up(part: Any) -> Known:
    """Return what is known of a model or a step. If anything about it is not, nothing is."""
    known = known_classes().get(_class_name(type(part)))
    return _UNKNOWN if known is None or why_unknown(part) else known


def has_reader(estimator: Any) -> bool:
    """Tell whether it is a library's own trees or linear model, which takes each row by itself."""
    return look_up(estimator).parse is not None


def why_failed(error: Exception) -> str:
    """Say why a model stays a black box, as which it is still right.

    Any error will do, since a library may change how it keeps its models.
    """
    return (
        str(error)
        if isinstance(error, NotSupported)
        else f"reading it failed with {describe_failure(error)}"
    )


def role_of(part: Any) -> str | None:
    """Return what a model or one of its steps is, or None if anything about it is unknown."""
    return look_up(part).role


def as_native(model: Any) -> NativeModel:
    """Return the way to talk to any model, which is that of its nearest listed class."""
    return next(filter(None, map(native_classes().get, base_names(model))), NativeModel)(model)


def is_unaltered(estimator: Any) -> bool:
    """Tell whether it predicts by the code of a listed library, though it may not be parsed."""
    package = package_of(type(estimator).__module__)
    is_listed = any(known.package == package for known in known_classes().values())
    return is_listed and _OUTPUT_METHODS.isdisjoint(getattr(estimator, "__dict__", ()))


def why_unknown(part: Any) -> str:
    """Say what about a model or one of its steps is not on the list. Empty if nothing is."""
    kind: type = type(part)
    if _class_name(kind) not in known_classes():
        parents = [parent for parent in kind.__mro__ if _class_name(parent) in known_classes()]
        if parents:
            return f"`{kind.__name__}` is a subclass of `{parents[0].__name__}`, and may differ"
        return f"whycheck cannot look inside `{getattr(part, '__name__', kind.__name__)}`"
    if patched := sorted(_methods(kind).intersection(vars(part))):
        return f"its `{kind.__name__}` has a `{patched[0]}` of its own"
    for name, default in unknown_settings(kind).items():
        # By their text, since a setting may be an array or NaN.
        if repr(getattr(part, name, default)) != repr(default):
            return f"its `{kind.__name__}` has the setting `{name}`, which whycheck cannot follow"
    return ""


@cache
def unknown_settings(kind: type) -> dict[str, Any]:
    """Return the defaults of a listed class's unlisted settings, such as a later release adds.

    A setting at its default leaves the class as it was before the setting came.
    """
    if (settings := known_classes()[_class_name(kind)].settings) is None:
        return {}
    parameters = inspect.signature(kind).parameters
    return {name: parameters[name].default for name in sorted(parameters.keys() - settings.split())}


def base_names(estimator: Any) -> list[str]:
    """List its class and that class's bases, each as `package.Class`."""
    return [_class_name(kind) for kind in type(estimator).__mro__]


def package_of(name: str) -> str:
    return name.partition(".")[0]


def _class_name(kind: type) -> str:
    return f"{package_of(kind.__module__)}.{kind.__name__}"


@cache
def _methods(kind: type) -> frozenset[str]:
    members = (member for parent in kind.__mro__ for member in vars(parent).items())
    # scikit-learn's optional methods are descriptors, which hold their function as `fn`.
    return frozenset(name for name, member in members if callable(getattr(member, "fn", member)))
