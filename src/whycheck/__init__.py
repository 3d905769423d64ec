"""Find out which explanations you can trust on tabular data.

Every submodule but `stats` is private. The examples in the docstrings run after these lines:

>>> import whycheck as wc
>>> from sklearn.ensemble import HistGradientBoostingClassifier
>>> train = wc.read_table("breast-cancer")
>>> labels = train.pop("class")
>>> model = HistGradientBoostingClassifier(max_iter=20, max_depth=3).fit(train, labels)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Importing this draws a random number, which on first use would shift the host's seeded stream.
import rich.style  # noqa: F401

if TYPE_CHECKING:
    from whycheck import stats
    from whycheck._errors import InputError, Notice, NotSupported, RunError
    from whycheck.explaining.attributions.explanation import Explanation
    from whycheck.explaining.explainer import Explainer
    from whycheck.explaining.functions import depends, explain, reason_codes, reasons
    from whycheck.explaining.reasons.depends import Dependence
    from whycheck.explaining.reasons.reasons import Reasons
    from whycheck.reading.table import read_table
    from whycheck.rules.rule import Rule
    from whycheck.studies.audit.study import audit
    from whycheck.studies.bench.study import bench
    from whycheck.studies.conformance import check_explainer
    from whycheck.studies.encodings.study import compare_encodings
    from whycheck.studies.result import Result, load
    from whycheck.studies.review.study import review
    from whycheck.studies.verify.study import verify

__version__ = "0.2.0"
__all__ = [
    "Dependence",
    "Explainer",
    "Explanation",
    "InputError",
    "NotSupported",
    "Notice",
    "Reasons",
    "Result",
    "Rule",
    "RunError",
    "audit",
    "bench",
    "check_explainer",
    "compare_encodings",
    "depends",
    "explain",
    "load",
    "read_table",
    "reason_codes",
    "reasons",
    "review",
    "stats",
    "verify",
]

# Imported on first use, so that `whycheck --help` does not wait for the numeric stack.
_HOMES = {
    "Dependence": "explaining.reasons.depends",
    "Explainer": "explaining.explainer",
    "Explanation": "explaining.attributions.explanation",
    "InputError": "_errors",
    "NotSupported": "_errors",
    "Notice": "_errors",
    "Reasons": "explaining.reasons.reasons",
    "Result": "studies.result",
    "Rule": "rules.rule",
    "RunError": "_errors",
    "audit": "studies.audit.study",
    "bench": "studies.bench.study",
    "check_explainer": "studies.conformance",
    "compare_encodings": "studies.encodings.study",
    "depends": "explaining.functions",
    "explain": "explaining.functions",
    "load": "studies.result",
    "read_table": "reading.table",
    "reason_codes": "explaining.functions",
    "reasons": "explaining.functions",
    "review": "studies.review.study",
    "verify": "studies.verify.study",
}


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module("whycheck.stats")
    if name not in _HOMES:
        raise AttributeError(f"module 'whycheck' has no attribute {name!r}")
    return getattr(import_module(f"whycheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
