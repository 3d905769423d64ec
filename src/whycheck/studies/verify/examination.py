"""Interprets stored values, finds the true values that they stand for, and makes the checks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from whycheck._arrays import Indices
from whycheck.runs.task import rng_for
from whycheck.studies.verify.causes import Cause, likely_cause
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.comparison import Comparison
from whycheck.studies.verify.interpretation import Interpretation, interpret
from whycheck.studies.verify.layouts import ColumnOwners, Layout
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Effort, Reference, Unit
from whycheck.studies.verify.variants import Variants

_EQUAL = 1e-3
"""A typical error under this is arithmetic."""
_LARGEST = 3
_CLOSER, _MORE_OFTEN_EQUAL = 2, 4


@dataclass(frozen=True, eq=False)
class Examiner:
    """Checks sets of values for one model and its rows, and works the true values out once."""

    reference: Reference
    columns: ColumnOwners
    rows_without_values: int = 0

    def examine(self, layouts: list[Layout], settings: VerifySettings) -> Checks:
        guess, effort = interpret(self.reference, layouts, settings), Effort.of(settings)
        sample = sampled(guess, settings)

        def compare(unit: Unit, chosen: Indices, *, is_exact: bool = False) -> Comparison:
            rows, targets = guess.rows[chosen], guess.targets[chosen]
            ours = unit.true_values(rows, targets, effort, is_exact=is_exact)
            return Comparison.of(guess, chosen, ours, settings.adds_up)

        plain = Checks(guess, compare(guess.unit, sample), settings, self.rows_without_values)
        checks, unit = plain, guess.unit
        for name, variant in self._variants_to_try(plain):
            compared = compare(variant, sample)
            is_better = compared.difference < checks.compared.difference
            if _fits_far_better(compared, plain.compared) and (is_better or checks is plain):
                checks = replace(plain, compared=compared, variant=name, plain=plain.compared)
                unit = variant
                if compared.typical_error < _EQUAL:
                    break
        if not checks.compared.ours.is_exact or len(sample) == len(guess.rows):
            return checks
        return replace(checks, compared=compare(unit, np.arange(len(guess.rows)), is_exact=True))

    def cause(self, checks: Checks, layouts: list[Layout]) -> Cause:
        """Name why the values did not pass. The cause of a pass is empty."""
        outcomes, settings = checks.outcomes.values(), checks.settings
        if all(outcome.status != "failed" for outcome in outcomes):
            doubts = (Cause(o.cause, o.finding) for o in outcomes if o.status == "doubtful")
            return next(doubts, Cause("", ""))
        if settings.output is None and settings.toward is None:
            return likely_cause(checks)
        unpinned = VerifySettings(**settings.pick("adds_up", "max_rows", "seed", "jobs"))
        return likely_cause(checks, self.examine(layouts, unpinned))

    @cached_property
    def _variants(self) -> Variants:
        return Variants(self.reference, self.columns)

    def _variants_to_try(self, plain: Checks) -> Iterator[tuple[str, Unit]]:
        compared, rows, targets = plain.compared, plain.compared.rows, plain.compared.targets
        if not plain.settings.adds_up or plain.hindrance or compared.difference < _EQUAL:
            return
        for name, unit in self._variants.of(plain.guess.unit, np.unique(rows)).items():
            # An estimate is slow, and shows no more than the one that the values have passed.
            if plain.outcomes["follows"].status != "passed" or unit.affords_exact(rows, targets):
                yield name, unit


def sampled(guess: Interpretation, settings: VerifySettings) -> Indices:
    """Choose at most `max_rows` explanations: the few largest, and others at random."""
    largest = np.argsort(-np.abs(guess.values).max(axis=1), kind="stable")[:_LARGEST]
    others = rng_for(settings.seed, "rows").permutation(len(guess.rows))
    return np.sort(np.append(largest, others[~np.isin(others, largest)])[: settings.max_rows])


def _fits_far_better(variant: Comparison, plain: Comparison) -> bool:
    """Ask for a wide margin, or damage that lies near a limit would simply get a second chance."""
    is_equal = variant.typical_error < min(_EQUAL, plain.typical_error / _MORE_OFTEN_EQUAL)
    is_as_close = variant.difference < plain.difference
    is_typically_closer = _MORE_OFTEN_EQUAL * variant.typical_error < plain.typical_error
    is_closer = _CLOSER * variant.difference < plain.difference
    return is_equal or is_closer or (is_as_close and is_typically_closer)
