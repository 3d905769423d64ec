"""The words and digits that an explanation's text and its figures share."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck._errors import counted, shortened
from whycheck.explaining.attributions.values import MARGIN, Explained

_MOST_DECIMALS, _LARGEST_IN_FULL = 10, 1e15


class Share(NamedTuple):
    """An attribute's or a pair's part in one row's output."""

    name: str
    value: float
    error: float


class Pair(NamedTuple):
    """The interaction of two attributes in one row."""

    names: tuple[str, str]
    value: float
    error: float


@dataclass(frozen=True)
class Digits:
    """Writes numbers of one size alike, be they prices or probabilities of 0.00001."""

    decimals: int | None
    """None for numbers that need an exponent."""

    @classmethod
    def for_size(cls, size: float) -> Self:
        """At least three significant digits for a number of this size."""
        power = math.floor(math.log10(size)) if size else 0
        decimals = max(3 - power, 0) if power >= 0 else 2 - power
        return cls(decimals if decimals <= _MOST_DECIMALS and size < _LARGEST_IN_FULL else None)

    @classmethod
    def for_row(cls, found: Explained, position: int) -> Self:
        return cls._for_values(found.values[position], found.outputs[position])

    @classmethod
    def for_pairs(cls, found: Explained, position: int) -> Self:
        """As for the row's values, unless a pair is larger than all of them."""
        assert found.pairs is not None
        values = np.hstack([found.values[position], found.pairs[position]])
        return cls._for_values(values, found.outputs[position])

    @classmethod
    def _for_values(cls, values: Floats, output: float) -> Self:
        size = np.abs(values).max()
        # Where no attribute matters, the values are only the output's rounding errors.
        return cls.for_size(size if size > 1e-12 * abs(output) else abs(output))

    @property
    def least(self) -> float:
        """One in the last place that is written; 0 for numbers with an exponent."""
        return 0 if self.decimals is None else 10.0**-self.decimals

    def shows(self, value: float) -> bool:
        """Whether this would be written as anything but 0."""
        return abs(value) > self.least / 2

    def plain(self, value: float, sign: str = "") -> str:
        if self.decimals is None:
            return f"{value:{sign}z.3e}"
        return f"{value:{sign}z,.{self.decimals}f}"

    def signed(self, value: float) -> str:
        return self.plain(value, "+")

    def margin(self, error: float) -> str:
        """The 95% margin, which is never rounded down to 0. Empty for an exact value."""
        return f"±{self.plain(max(MARGIN * error, self.least))}" if error else ""


def headline(found: Explained, position: int, label: object) -> str:
    classes = found.model_outputs.classes
    if not found.model_outputs.has_classes:
        return f"Row {label}"
    predicted, target = classes[found.predicted[position]], classes[found.targets[position]]
    aside = "" if predicted == target else f"; values speak for {target}"
    return f"Row {label}: predicted {found.class_names[found.predicted[position]]}{aside}"


def largest(found: Explained, position: int, most: int) -> list[Share]:
    """The row's attributes by size, each named with its level. The rest are one entry."""
    values, names = found.values[position], _with_levels(found, position)
    errors = np.zeros_like(values) if found.errors is None else found.errors[position]
    order = np.argsort(-np.abs(values), kind="stable")
    shown = order if len(order) <= most else order[: most - 1]
    shares = [Share(names[n], values[n], errors[n]) for n in shown]
    if len(rest := order[len(shown) :]):
        # The sum of their errors bounds that of their sum, however they are correlated.
        shares.append(
            Share(f"{len(rest)} others, together", values[rest].sum(), errors[rest].sum())
        )
    return shares


def strongest_pairs(found: Explained, position: int, most: int) -> list[Pair]:
    """The row's largest interactions by size, each named with its two levels."""
    assert found.pairs is not None
    values, names = found.pairs[position], _with_levels(found, position)
    errors = np.zeros_like(values) if found.pair_errors is None else found.pair_errors[position]
    first, second = np.triu_indices(len(names), 1)
    return [
        Pair((names[first[n]], names[second[n]]), values[n], errors[n])
        for n in np.argsort(-np.abs(values), kind="stable")[:most]
    ]


def _with_levels(found: Explained, position: int) -> list[str]:
    table = found.table
    named = zip(table.names, table.to_names(found.rows[[position]])[0], strict=True)
    return [f"{shortened(name, 40)} = {shortened(level, 40)}" for name, level in named]


def shortfall(found: Explained, position: int) -> float:
    """What a row's base value and attributions leave of its output; 0 if that is only rounding."""
    values, base, output = found.values[position], found.base[position], found.outputs[position]
    gap = output - base - values.sum()
    # A model in single precision rounds its output to about seven digits.
    rounding = 1e-3 * np.abs(values).max() + 2e-6 * max(abs(base), abs(output))
    return 0 if abs(gap) <= rounding else float(gap)


def measure_of(found: Explained, targets: Indices | None, link: str) -> str:
    """The unit, and the class that these targets name, joined by `link`."""
    if targets is None or not found.model_outputs.has_classes:
        return found.measure
    if found.measure == "score" and targets.all():
        return found.measure
    name = shortened(str(found.model_outputs.classes[targets[0]]), 40)
    whose = "each row's predicted class" if np.ptp(targets) else f"class {name}"
    return f"{found.measure} {link} {whose}".strip()


def axis_label(found: Explained, targets: Indices | None) -> str:
    if found.measure:
        return f"Contribution to the {measure_of(found, targets, 'of')}"
    return f"Attribution {measure_of(found, targets, 'toward')}".strip()


def provenance(found: Explained, margins: str = "with 95% margins") -> str:
    """The method, and how far its values are from those for the whole background."""
    method = f"Method: {found.method}."
    background = "weighted background" if found.is_weighted else "background"
    whole = f"the whole {background} of {counted(found.background_rows, 'row')}"
    if found.summary is None:
        return f"{method} The background is weighted." if found.is_weighted else method
    if found.exact:
        return f"{method} The values are exact for {whole}."
    kind, size = found.summary
    if kind == "centres":
        return f"{method} It used {size:,} cluster centres in place of {whole}."
    if found.errors is not None:
        return f"{method} The values are estimates for {whole}, {margins}."
    sample = f"a sample of {size:,} from " if kind == "sample" else ""
    return f"{method} It used {sample}{whole}."


def why_estimated(found: Explained) -> str:
    """Say what stood in the way of exact values and what would be exact, after a sentence."""
    text = found.obstacle if found.errors is not None and not found.exact else ""
    if output := found.exact_output:
        text += f' With output="{output}" (--output {output}), the values would be exact.'
    return text
