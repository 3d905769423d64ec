"""Find out which explanations you can trust on categorical tabular data.

The names listed here are the public library. Every submodule but `stats` is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whycheck import stats
    from whycheck._api.audit import audit
    from whycheck._api.bench import bench
    from whycheck._api.encodings import compare_encodings
    from whycheck._api.explain import explain
    from whycheck._api.reading import read_table
    from whycheck._api.running import load
    from whycheck._errors import InputError, Notice, NotSupported, RunError
    from whycheck._explanation import Explanation
    from whycheck._result import Result
    from whycheck.rules.rule import Rule
    from whycheck.studies.conformance import check_explainer

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "InputError",
    "NotSupported",
    "Notice",
    "Result",
    "Rule",
    "RunError",
    "audit",
    "bench",
    "check_explainer",
    "compare_encodings",
    "explain",
    "load",
    "read_table",
    "stats",
]

# Imported on first use, so that `whycheck --help` does not wait for the numeric stack.
_HOMES = {
    "Explanation": "_explanation",
    "InputError": "_errors",
    "NotSupported": "_errors",
    "Notice": "_errors",
    "Result": "_result",
    "Rule": "rules.rule",
    "RunError": "_errors",
    "audit": "_api.audit",
    "bench": "_api.bench",
    "check_explainer": "studies.conformance",
    "compare_encodings": "_api.encodings",
    "explain": "_api.explain",
    "load": "_api.running",
    "read_table": "_api.reading",
}


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module("whycheck.stats")
    if name not in _HOMES:
        raise AttributeError(f"module 'whycheck' has no attribute {name!r}")
    return getattr(import_module(f"whycheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
