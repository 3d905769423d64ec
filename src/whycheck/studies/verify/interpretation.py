"""Works out which layout, unit and class stored values are in."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import InputError
from whycheck.explaining.units import (
    PREDICTED,
    PROBABILITY,
    UNITS_OF_OUTPUT,
    class_name,
    find_target,
)
from whycheck.metrics.stored import centred, common_offset, cosine, likeness, rounding_errors, size
from whycheck.runs.task import rng_for
from whycheck.studies.verify.layouts import Layout
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Reference, Unit

Toward = int | Literal["predicted", "each"]
"""The position of a class; each row's predicted class; or every class, along an axis."""
_TRIAL_ROWS, _TRIAL_DRAWS = 40, 32
_MOST_ON_SPLITS, _LARGEST_JUMP = 0.5, 0.5
_POINTS_OF_A_LINE = 5
_BASE_SLACK = 0.05
_FAR_OUT = 11.5
"""A little under the log-odds beyond which a unit's noise is infinite."""


@dataclass(frozen=True, eq=False)
class Interpretation:
    """One guess at what stored values mean.

    Its arrays have an entry for each *explanation*, which is one row toward one class.
    """

    reference: Reference
    layout: Layout
    unit: Unit
    toward: Toward
    on_splits: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The rows whose output is taken from the other side of a split that they lie on."""
    far_across: int = 0
    """How many of those have a quite different output there."""

    @cached_property
    def rows(self) -> Indices:
        count, classes = self.layout.sums.shape
        return np.repeat(np.arange(count), classes)

    @cached_property
    def targets(self) -> Indices:
        count, classes = self.layout.sums.shape
        if self.toward == "each":
            return np.tile(np.arange(classes), count)
        if self.toward == PREDICTED:
            return self.reference.predicted
        return np.full(count, self.toward)

    def count_rows(self, explanations: Indices | Mask) -> int:
        return len(np.unique(self.rows[explanations]))

    @property
    def values(self) -> Floats:
        return self.layout.values.reshape(len(self.rows), -1)

    @property
    def sums(self) -> Floats:
        return self.layout.sums.ravel()

    @cached_property
    def outputs(self) -> Floats:
        return self.unit.outputs[self.rows, self.targets]

    @cached_property
    def tolerances(self) -> Floats:
        return self.layout.sum_rounding.ravel() + self.noise

    @property
    def noise(self) -> Floats:
        return self.unit.noise[self.rows, self.targets]

    @cached_property
    def bases(self) -> Floats:
        """The base value that most explanations of each one's class imply."""
        gaps, bases = self.outputs - self.sums, np.empty(len(self.rows))
        for target in np.unique(self.targets):
            own = self.targets == target
            bases[own] = common_offset(gaps[own], self.tolerances[own])
        return bases

    @cached_property
    def misses(self) -> Floats:
        """How far each sum, with that base value, lies above the model's output."""
        implied, sides = self.sums + self.bases, np.sign(self.outputs)
        # Where the probability has lost its log-odds, the sum must at least lie as far out.
        short = np.maximum(_FAR_OUT - self.layout.sum_rounding.ravel() - sides * implied, 0)
        return np.where(np.isfinite(self.noise), implied - self.outputs, -sides * short)

    @cached_property
    def is_off(self) -> Mask:
        allowed = np.where(np.isfinite(self.noise), self.tolerances, 0)
        return np.abs(self.misses) > allowed * (1 + 1e-9)

    @property
    def off_rows(self) -> Indices:
        return np.unique(self.rows[self.is_off])

    @property
    def clearly_adds_up(self) -> bool:
        """Whether the sums hold, and not just for want of rows or of digits."""
        is_close = 4 * float(size(self.misses)) < self._spread
        has_rows = self.reference.different_rows >= _POINTS_OF_A_LINE
        return has_rows and is_close and not self.is_off.any()

    @cached_property
    def factor(self) -> float | None:
        """What the outputs must be multiplied by to give the sums, if some number does that."""
        known = np.isfinite(self.noise)
        if len(np.unique(self.outputs[known])) < _POINTS_OF_A_LINE:
            return None
        sums, outputs = (centred(x[known], self.targets[known]) for x in (self.sums, self.outputs))
        factor = float(sums @ outputs / (outputs @ outputs or 1))
        rest = sums - factor * outputs
        allowed = self.tolerances[known] + abs(factor) * self.noise[known]
        # Under coarse rounding, any points lie near enough to a line.
        is_clear = 10 * size(rest) < min(size(sums), size(sums - outputs))
        return factor if is_clear and (abs(rest) <= 2 * allowed).all() else None

    @cached_property
    def base_misses(self) -> Floats:
        """The misses with the stored base values, or 0 where those add up or there are none."""
        if self.layout.base is None or self.offsets is not None:
            return np.zeros(len(self.rows))
        base = self.layout.base.ravel()
        misses = self.sums + base - self.outputs
        # A base value of 0 would seem to have been rounded to any number of places.
        rounding = np.minimum(rounding_errors(base), self.layout.sum_rounding.ravel())
        # A background row that lies on a split moves the base value too.
        slack = _BASE_SLACK * self._spread
        return np.where(np.abs(misses) > self.tolerances + rounding + slack, misses, 0)

    @cached_property
    def offsets(self) -> Floats | None:
        """What the stored base values add to each output, if a library is known to add it.

        For a `base_margin`, one that is the same in all rows, or is absent from most, looks wrong.
        """
        base, library = self.layout.base, self.reference.library
        if base is None or self.unit.name == PROBABILITY or self.is_off.any():
            return None
        offsets = self.sums + base.ravel() - self.outputs
        if np.mean(np.abs(offsets) > self.tolerances) <= 0.5:
            return None
        if error := library.shap_base_error():
            offset = np.full(len(offsets), error)
            return offset if (np.abs(offsets - offset) <= self.tolerances).all() else None
        varies = (np.abs(centred(base.ravel(), self.targets)) > self.tolerances).any()
        return offsets if varies and library.takes_base_margin else None

    @property
    def _spread(self) -> float:
        return float(size(centred(self.outputs, self.targets)))

    def across_splits(self) -> "Interpretation":
        """Let rows that miss have the output of numbers that are a rounding error away.

        shap rounds a tree's thresholds to single precision, so it can send a row the other way.
        """
        shape, outputs, off = self.layout.sums.shape, self.unit.outputs.copy(), self.off_rows
        if not 0 < len(off) <= _MOST_ON_SPLITS * shape[0]:
            return self
        implied = (self.sums + self.bases).reshape(shape)[off]
        targets, tolerances = self.targets.reshape(shape)[off], self.tolerances.reshape(shape)[off]
        if not (nudged := self.reference.nudged(self.unit, off)):
            return self
        own, *near = (np.take_along_axis(each, targets, 1) for each in (outputs[off], *nudged))
        is_met = (np.abs(near - implied) <= tolerances).all(axis=2).any(axis=0)
        if self.unit.name == PROBABILITY:
            # shap stretches its log-odds by a slope from the background, which is at most 1/4.
            near = list(self.reference.user.outputs.rescaled(np.array(near), "logit") / 4)
        # Where several trees split there, only some may have been crossed.
        jumps = np.minimum(2 * np.ptp(near, axis=0), _LARGEST_JUMP * self._spread)
        is_met |= (np.abs(implied - own) <= tolerances + jumps).all(axis=1)
        if not is_met.any():
            return self
        outputs[off[is_met, None], targets[is_met]] = implied[is_met]
        is_far = (np.abs(implied - own) > tolerances + _LARGEST_JUMP * self._spread).any(axis=1)
        unit, far = replace(self.unit, outputs=outputs), int(np.sum(is_met & is_far))
        return replace(self, unit=unit, on_splits=off[is_met], far_across=far)

    @property
    def toward_text(self) -> str:
        user = self.reference.user
        if not user.outputs.has_classes:
            return ""
        if isinstance(self.toward, int):
            return f"class {class_name(user, self.toward)}"
        return "each class in turn" if self.toward == "each" else "each row's predicted class"


def interpret(
    reference: Reference, layouts: list[Layout], settings: VerifySettings
) -> Interpretation:
    """Return the guess under which the sums hold; or else the one nearest to our values."""

    def guesses_in(units: list[Unit]) -> list[Interpretation]:
        return [
            Interpretation(reference, layout, unit, toward)
            for layout, unit in product(layouts, units)
            for toward in allowed_classes(reference, layout, settings.toward)
        ]

    guesses = guesses_in(allowed_units(reference, settings))
    if not settings.adds_up:
        return _nearest(guesses, settings)
    fitting = [guess for guess in guesses if not guess.is_off.any()]
    inside = [] if fitting else guesses_in(reference.uncalibrated_units)
    fitting += [guess for guess in inside if guess.clearly_adds_up]
    # A class that only one row has gets a base value of its own, which makes any sum fit.
    fitting = [guess for guess in fitting if guess.toward != PREDICTED] or fitting
    # Sums that just miss for one of two classes are also -1 times the other's outputs.
    is_mirrored = sum(isinstance(each, int) for each in {g.toward for g in guesses}) == 2
    least = 0 if is_mirrored else -np.inf
    fitting = fitting or [each for each in guesses if each.factor and each.factor > least]
    return _nearest(fitting or guesses, settings).across_splits()


def _nearest(guesses: list[Interpretation], settings: VerifySettings) -> Interpretation:
    """Return the guess whose values are most like ours, on a few rows."""
    if len(guesses) == 1:
        return guesses[0]
    count, classes = guesses[0].reference.real.shape
    some = rng_for(settings.seed, "trial").permutation(count)[:_TRIAL_ROWS]
    rows, targets = np.repeat(some, classes), np.tile(np.arange(classes), len(some))

    def merit(guess: Interpretation) -> float:
        ours = guess.unit.true_values(rows, targets, settings, _TRIAL_DRAWS).values
        chosen = np.arange(len(guess.rows)).reshape(count, -1)[some]
        own = guess.targets[chosen]
        exact = ours.reshape(len(some), classes, -1)[np.arange(len(some))[:, None], own]
        pair = guess.values[chosen.ravel()], exact.reshape(own.size, -1)
        stored, exact = (centred(each, own.ravel()) for each in pair)
        if not settings.adds_up:
            return cosine(stored, exact)
        # From 0 to 1: how unlike the outputs the sums are, in whatever order the rows come.
        sums, outputs = (np.sort(centred(x, guess.targets)) for x in (guess.sums, guess.outputs))
        misfit = float(size(sums - outputs) / (size(sums) + size(outputs) or 1))
        return likeness(stored, exact) + float(np.mean(~guess.is_off)) - misfit

    # Rounded, so that of two equal guesses the plainer one, which comes first, is kept.
    return max(guesses, key=lambda guess: round(merit(guess), 6))


def allowed_units(reference: Reference, settings: VerifySettings) -> list[Unit]:
    if settings.output is None:
        return reference.units
    if settings.output == "raw" and reference.raw_unit:
        return [reference.raw_unit]
    names = UNITS_OF_OUTPUT[settings.output]
    if units := [unit for unit in reference.units if unit.name in names]:
        return units
    own = " or ".join(unit.name for unit in reference.units)
    raise InputError(f"the model gives no {names[0]}, only its {own}. Leave the output out.")


def allowed_classes(reference: Reference, layout: Layout, toward: Any) -> list[Toward]:
    outputs, has_all = reference.user.outputs, layout.sums.shape[1] > 1
    if toward is not None:
        if has_all:
            raise InputError("the attributions cover every class. Leave `toward` out.")
        return [find_target(outputs, toward, "`toward`")]
    if not outputs.has_classes:
        return [1]
    return ["each"] if has_all else [*reversed(range(len(outputs.classes))), PREDICTED]
