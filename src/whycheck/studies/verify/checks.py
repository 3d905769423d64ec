"""The checks of stored values, with their limits."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import counted, listed
from whycheck.explaining.units import PREDICTED
from whycheck.metrics.stored import centred, gain_over_constant, size
from whycheck.studies.verify.comparison import Comparison, Exchange, partial_swap, swap_among
from whycheck.studies.verify.interpretation import Interpretation
from whycheck.studies.verify.settings import VerifySettings

Status = Literal["passed", "failed", "doubtful", "not made", "left out"]
"""Values are doubtful if sound ones could look the same, but so could wrong ones."""
LEAST_ROWS = 20
"""The different rows without which no check passes."""
_ENOUGH_ROWS = 80
_BETTER_SWAPPED = 4
_GAIN_OF_VARIANT = 0.5
"""Stricter than the usual gain, since the values had more than one thing to fit."""
_LEAST_DOUBT = 0.1
_COARSEST = 0.25
_NOTHING = 1e-7
_MANY_TOPS, _LARGE_DIFFERENCE = 1 / 3, 0.5
_LARGE_SHIFT, _LARGE_SHIFT_OF_ATTRIBUTE = 0.2, 0.5
"""Shares of a size. A sample of n background rows shifts the values by about 1 / sqrt(n)."""
_STRAY, _STRAY_FROM_PATH, _STRAY_ERRORS = 0.1, 0.02, 20
"""A row strays if it is off by one of these shares of an explanation, plus so many typical errors.

Path-dependent values are never sampled, and no background row can lie on a split for them.
"""
_OUTLYING, _OUTLYING_ROWS = 0.5, 5
"""However the others differ, so does one that is off by this share, plus so many median rows'."""
_OWN_BACKGROUND = (
    "Another background or method can do that, and so can damage. Give the rows that the "
    "explainer used as the background."
)


class Limits(NamedTuple):
    difference: float
    """How far an attribute's values may lie from ours, as a share of the larger of the two."""
    least_difference: float
    """A smaller share of a whole explanation is never held against it."""
    least_reason: float
    """A smaller share of a whole explanation may be hidden or invented."""
    gain: float
    """The least gain over `constant`."""


# Where attributes depend on each other, sound values of a lesser one may be unrelated to ours.
ADDITIVE = Limits(difference=0.85, least_difference=0.3, least_reason=0.02, gain=0.25)
# Such methods answer another question than Shapley values do, and often keep only a few attributes.
NOT_ADDITIVE = Limits(difference=0.9, least_difference=0.35, least_reason=0.15, gain=0.1)


class Outcome(NamedTuple):
    status: Status
    finding: str
    value: float = np.nan
    limit: float = np.nan
    cause: str = ""
    """The kind of cause, if the status is doubtful."""


@dataclass(frozen=True, eq=False)
class Checks:
    guess: Interpretation
    compared: Comparison
    settings: VerifySettings
    rows_without_values: int = 0
    variant: str = ""
    """What `compared` holds in place of Shapley values for the background as it is."""
    plain: Comparison | None = None
    """The comparison with those, if there is a variant."""

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        return {
            "adds_up": self._adds_up(),
            "follows": self.hindrance or self._follows(),
            "reasons": self.hindrance or self._reasons(),
            "beats_constant": self.hindrance or self._too_coarse or self._beats_constant(),
            "complete": self._complete(),
            **({"toward": self._toward()} if self.guess.toward_text else {}),
        }

    @cached_property
    def limits(self) -> Limits:
        """With few rows, a small attribute may rest on one or two of them, and so counts less."""
        limits = ADDITIVE if self.settings.adds_up else NOT_ADDITIVE
        rows = min(self.guess.reference.different_rows, len(self.compared.chosen))
        wider = max(1, math.sqrt(_ENOUGH_ROWS / rows))
        return limits._replace(
            least_difference=wider * limits.least_difference,
            least_reason=wider * limits.least_reason,
            gain=_GAIN_OF_VARIANT if self.variant else limits.gain,
        )

    @cached_property
    def names(self) -> list[str]:
        return self.guess.reference.user.table.names

    def named(self, chosen: Mask) -> str:
        """Name these attributes, the largest first."""
        order = np.argsort(-self._sizes, kind="stable")
        return listed((f"`{self.names[n]}`" for n in order if chosen[n]), 4)

    @cached_property
    def is_fixed(self) -> Mask:
        """The attributes that have one value in all rows, so that their effect cannot be seen."""
        table = self.guess.reference.user.table
        return np.asarray((table.codes == table.codes[0]).all(axis=0))

    @cached_property
    def differences(self) -> Floats:
        """For each attribute, as a share of its size. Nothing, if it is too small to count."""
        gaps = self.compared.gaps
        counts = (gaps > self.limits.least_difference * self.compared.total) & ~self.is_fixed
        return np.divide(gaps, self._sizes, out=np.zeros_like(gaps), where=counts)

    @cached_property
    def departs(self) -> Mask:
        """The attributes that differ too much, or that fit far better in each other's places.

        The latter finds a swap of small attributes, or of correlated ones.
        """
        compared, own = self.compared, np.diag(self.compared.distances)
        crossed = compared.distances + compared.distances.T
        is_swapped = (_BETTER_SWAPPED * crossed < own[:, None] + own) & ~self.is_fixed
        counts = (compared.gaps > self.limits.least_reason * compared.total) & ~self.is_fixed
        is_far = self.differences > self.limits.difference
        return np.asarray(is_far | (is_swapped.any(axis=1) & counts))

    @cached_property
    def is_doubtful(self) -> Mask:
        """The attributes that differ too much, and would fail if they were larger."""
        least = np.maximum(self.limits.difference * self._sizes, _LEAST_DOUBT * self.compared.total)
        return np.asarray((self.compared.gaps > least) & ~self.is_faulty)

    @cached_property
    def is_shifted(self) -> Mask:
        """The attributes that differ by a larger constant than a sample of the background adds."""
        compared = self.compared
        # A method that does not add up has means of its own.
        shifts = compared.beyond_doubt(compared.shifts) * self.settings.adds_up
        sizes = size(compared.exact)
        whole = np.linalg.norm(sizes)
        is_shifted = shifts > np.maximum(_LARGE_SHIFT_OF_ATTRIBUTE * sizes, _LEAST_DOUBT * whole)
        is_only_fault = len(self._far_off) and not len(self.strays)
        if is_only_fault or np.linalg.norm(shifts) > _LARGE_SHIFT * whole:
            is_shifted |= compared.shifts > compared.shifts.max() / 2
        return np.asarray(is_shifted & ~self.is_faulty)

    @cached_property
    def strays(self) -> Indices:
        """The compared explanations that are far off, unless one shift accounts for them all."""
        compared = self.compared
        unshifted = np.linalg.norm(compared.excess_of(compared.differences), axis=1)
        return self._far_off if (unshifted > self._stray_limit / 2).any() else self._far_off[:0]

    @cached_property
    def _far_off(self) -> Indices:
        is_far = np.linalg.norm(self.compared.excess, axis=1) > self._stray_limit
        return np.flatnonzero(is_far & ~np.isin(self.compared.rows, self.guess.on_splits))

    @cached_property
    def _stray_limit(self) -> float:
        compared = self.compared
        if self.hindrance or not (self.settings.adds_up or compared.ours.is_exact):
            return np.inf
        usual = np.median(np.linalg.norm(compared.excess, axis=1))
        outlying = float(_OUTLYING + _OUTLYING_ROWS * usual)
        if not compared.ours.is_exact:
            return outlying
        least = _STRAY_FROM_PATH if self.variant == "path" else _STRAY
        limit = least + _STRAY_ERRORS * compared.typical_error
        return min(limit, outlying) if self.settings.adds_up else limit

    @property
    def stray_rows(self) -> int:
        return self.guess.count_rows(self.compared.chosen[self.strays])

    @cached_property
    def exchange(self) -> Exchange | None:
        """Two columns that are swapped in some of the rows."""
        if self.hindrance:
            return None
        return partial_swap(self.compared) or swap_among(self.compared, self.strays)

    @cached_property
    def is_silent(self) -> Mask:
        """The attributes whose stored values are the same in every row."""
        return size(self.compared.stored_centred) <= _NOTHING * self.compared.total

    @cached_property
    def is_ignored(self) -> Mask:
        return (size(self.compared.exact) <= _NOTHING * self.compared.total) & ~self.is_fixed

    @cached_property
    def hidden(self) -> Floats:
        """What each attribute with no stored effect should have, as a share of an explanation."""
        sizes = self.compared.beyond_doubt(size(self.compared.exact_centred))
        return np.where(self.is_silent, sizes / (self.compared.total or 1), 0)

    @cached_property
    def invented(self) -> Floats:
        """What each ignored attribute gets, as a share of an explanation."""
        return np.where(self.is_ignored, size(self.compared.stored) / (self.compared.total or 1), 0)

    @cached_property
    def is_faulty(self) -> Mask:
        """The attributes that fail the second check or the third."""
        faulty = self.departs | (np.maximum(self.hidden, self.invented) > self.limits.least_reason)
        if self.exchange:
            faulty[list(self.exchange.attributes)] = True
        if len(self.strays) and not faulty.any():
            excess = size(self.compared.excess[self.strays])
            faulty = excess > excess.max() / 2
        return faulty

    @cached_property
    def _sizes(self) -> Floats:
        return np.maximum(size(self.compared.stored_centred), size(self.compared.exact_centred))

    @cached_property
    def _too_few(self) -> Outcome | None:
        count, needed = self.guess.reference.different_rows, LEAST_ROWS
        if self.guess.toward == PREDICTED:
            # Each class has a mean of its own, which uses up one row.
            needed += max(len(np.unique(self.guess.targets)) - 2, 0)
        if count >= needed:
            return None
        return Outcome("not made", f"It needs {needed} different rows, and has only {count}.")

    @cached_property
    def hindrance(self) -> Outcome | None:
        """Why the values cannot be compared with true ones, if they cannot."""
        if self.guess.unit.is_uncalibrated:
            return Outcome("not made", "The values are not those of this model.")
        if self._too_few:
            return self._too_few
        if self.compared.total <= _NOTHING * np.abs(self.guess.outputs).max():
            return Outcome("not made", "The model's true values are the same in all these rows.")
        return None

    def _adds_up(self) -> Outcome:
        guess = self.guess
        if not self.settings.adds_up:
            return Outcome("left out", "The method is said not to add up.")
        if guess.unit.is_uncalibrated:
            return Outcome(
                "doubtful",
                f"The values add up to the {guess.unit.name} of the model inside the calibrator, "
                "not to the calibrator's own output. Give that model to verify them.",
                float(np.abs(guess.misses).max()),
                cause="calibrator",
            )
        rows, output = len(guess.reference.real), f"the model's {guess.unit.name}"
        misses = np.abs(guess.misses * guess.is_off if guess.is_off.any() else guess.base_misses)
        if off := guess.count_rows(misses != 0):
            opening = "The" if guess.is_off.any() else "With the stored base value, the"
            value, limit = misses.max(), guess.tolerances[misses.argmax()]
            text = f"{opening} sums miss {output} in {off:,} of {counted(rows, 'row')}"
            return Outcome("failed", f"{text}, by up to {value:.3g}.", value, limit)
        if guess.far_across:
            text = (
                f"In {counted(guess.far_across, 'row')}, the values explain a quite different "
                f"{guess.unit.name}: that from the other side of a split on which a number lies. "
                "shap's values without a background, and those of `explain`, have no such fault."
            )
            return Outcome("doubtful", text, cause="split")
        if self._too_few:
            return self._too_few
        value, limit = np.abs(guess.misses).max(), np.median(guess.tolerances)
        # Values that only look rounded, such as whole numbers, add up exactly.
        if (np.abs(guess.misses) <= guess.noise).all():
            limit = np.median(guess.noise)
        # Rows with one output, as where a class is rare, can still have large values that cancel.
        spread = max(np.ptp(centred(guess.outputs, guess.targets)), self.compared.total)
        if limit >= _COARSEST * spread:
            return Outcome(
                "not made",
                f"Rounding may move a sum by {limit:.2g}, and {output} varies too little beside "
                "that. Store more digits, or give rows that differ more.",
            )
        text = f"Every row adds up to {output}, within {value:.2g}."
        if unknown := guess.count_rows(np.isinf(guess.noise)):
            text = (
                f"{rows - unknown:,} rows add up to {output}, within {value:.2g}. In the other "
                f"{unknown:,}, the sum and the model agree on a probability of all but 0 or 1."
            )
        return Outcome("passed", text, value, guess.tolerances[np.abs(guess.misses).argmax()])

    def _follows(self) -> Outcome:
        compared, value, limit = self.compared, self.differences.max(), self.limits.difference
        text = ""
        if self.departs.any():
            is_far = value > limit
            fault = "do not follow the model" if is_far else "fit other attributes far better"
            text = f"The values of {self.named(self.departs)} {fault}."
        elif self.exchange:
            pair = " and ".join(f"`{self.names[n]}`" for n in self.exchange.attributes)
            rows = counted(len(self.exchange.rows), "row")
            text = f"In {rows}, the values of {pair} fit far better in each other's places."
        elif len(self.strays):
            rows, names = counted(self.stray_rows, "row"), self.named(self.is_faulty)
            text = f"Most values match the true ones, but in {rows} those of {names} do not."
        if text:
            return Outcome("failed", text, value, limit)
        if self._too_coarse:
            return self._too_coarse
        signs = []
        if compared.difference > _LARGE_DIFFERENCE:
            signs.append(f"these are {compared.difference:.0%} off")
        if compared.top_differs > _MANY_TOPS:
            signs.append(f"{compared.top_differs:.0%} of the rows have another top attribute")
        if self.is_shifted.any():
            signs.append(f"those of {self.named(self.is_shifted)} are shifted by a constant")
        if self.is_doubtful.any():
            signs.append(f"those of {self.named(self.is_doubtful)} do not follow the model")
        if signs:
            text = f"Beside the true values, {'; '.join(signs)}. {_OWN_BACKGROUND}"
            cause = "background" if self.is_shifted.any() else "method"
            return Outcome("doubtful", text, value, limit, cause)
        return Outcome("passed", "The attributes' values follow the model.", value, limit)

    @cached_property
    def _too_coarse(self) -> Outcome | None:
        compared = self.compared
        doubt = min(np.linalg.norm(compared.rounding), np.linalg.norm(size(compared.differences)))
        if max(doubt, np.linalg.norm(compared.errors)) > 2 * _COARSEST * compared.total:
            return Outcome("not made", "The values are too coarse, or ours too uncertain, to tell.")
        return None

    def _complete(self) -> Outcome:
        ours = [self.compared.exact, *([self.plain.exact] if self.plain else [])]
        is_used = np.abs(np.vstack(ours)).max(axis=0) > _NOTHING * self.compared.total
        is_missing, rows, gaps = self.guess.layout.is_absent & is_used, self.rows_without_values, []
        if rows:
            given = counted(rows + len(self.guess.reference.real), "row")
            gaps.append(
                f"There are no values for {rows:,} of the {given}. Give only the rows that were "
                "explained."
            )
        if is_missing.any():
            gaps.append(f"There is no column for {self.named(is_missing)}, which the model uses.")
        if gaps:
            return Outcome("doubtful", " ".join(gaps), rows + is_missing.sum(), 0, "incomplete")
        return Outcome("passed", "Every row and every attribute that counts has values.", 0, 0)

    def _toward(self) -> Outcome:
        guess = self.guess
        if self.settings.toward is not None or guess.toward in (1, PREDICTED, "each"):
            return Outcome("passed", f"They speak for {guess.toward_text}.", 0, 0)
        if self.hindrance and not guess.clearly_adds_up:
            return self.hindrance
        if self.settings.adds_up and guess.is_off.any():
            return Outcome("not made", "Values that do not add up show no class.")
        classes = guess.reference.user.outputs.classes
        text = f"The values speak for {guess.toward_text}"
        if len(classes) == 2:
            text += ", as they would if their signs were reversed"
        choices = f"`{classes[guess.targets[0]]}`"
        if (guess.reference.predicted == guess.toward).all():
            choices += " or `predicted`"
        text += f". If that is meant, give {choices} as `toward` (--toward)."
        return Outcome("doubtful", text, 1, 0, "toward")

    def _reasons(self) -> Outcome:
        value, limit = max(self.hidden.max(), self.invented.max()), self.limits.least_reason
        faults = []
        if hidden := self.named(self.hidden > limit):
            faults.append(f"The model needs {hidden}, but the values show no effect.")
        if invented := self.named(self.invented > limit):
            faults.append(f"The model ignores {invented}, but the values show an effect.")
        if faults:
            return Outcome("failed", " ".join(faults), value, limit)
        return Outcome("passed", "No reason is hidden or invented.", value, limit)

    def _beats_constant(self) -> Outcome:
        gain = gain_over_constant(self.compared.stored_centred, self.compared.exact_centred)
        if gain < self.limits.gain:
            text = "They do little or no better than giving every row the same values."
            if gain >= ADDITIVE.gain:
                text = f"They capture only {np.floor(100 * gain):.0f}% of how the rows differ."
            return Outcome("failed", text, gain, self.limits.gain)
        text = f"They capture {np.floor(100 * gain + 1e-6):.0f}% of how the rows' values differ."
        return Outcome("passed", text, gain, self.limits.gain)
