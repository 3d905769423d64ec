"""The rules of Tritscher et al. (2020), by name."""

from collections.abc import Iterable

from whycheck._errors import InputError, suggestion


def _alternating(first: str, second: str, length: int) -> str:
    text = f"f1 {first} f2"
    for feature in range(3, length + 1):
        text = f"({text}) {second if feature % 2 else first} f{feature}"
    return text


_BASIC = {
    "and": "f1 and f2",
    "or": "f1 or f2",
    "xor": "f1 xor f2",
    "xor_and_xor": "(f1 xor f2) and (f3 xor f4)",
    "flow_rule": "f1 or not (f2 or f3 or f4 or f5 or f6 or f7)",
}
_LINEAR = {f"linear_{k}": _alternating("and", "or", k) for k in range(3, 11)}
_NONLINEAR = {f"nonlinear_{k}": _alternating("xor", "and", k) for k in range(3, 11)}

RULES = _BASIC | _LINEAR | _NONLINEAR
SUITES = {"basic": tuple(_BASIC), "linear": tuple(_LINEAR), "nonlinear": tuple(_NONLINEAR)}


def suite_rules(names: Iterable[str]) -> dict[str, str]:
    """The rules of these suites or single data sets, by name."""
    rules: dict[str, str] = {}
    for name in names:
        if name not in SUITES and name not in RULES:
            hint = suggestion(name, [*SUITES, *RULES])
            raise InputError(f"there is no suite or data set `{name}`. {hint}")
        rules |= {member: RULES[member] for member in SUITES.get(name, (name,))}
    return rules
