"""Interprets stored values, finds the true values that they stand for, and makes the checks.

Those may be a *variant*: what a library computes in place of Shapley values against the whole
background.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, digest
from whycheck.explaining.units import PROBABILITY, has_log_odds
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.unwrapping import quietly
from whycheck.runs.task import rng_for
from whycheck.studies.verify.causes import Cause, likely_cause
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.comparison import Comparison
from whycheck.studies.verify.interpretation import Interpretation, interpret
from whycheck.studies.verify.layouts import ColumnOwners, Layout
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import DRAWS, Reference, Unit, factor_between, noise_of

_EQUAL = 1e-3
"""A typical error under this is arithmetic."""
_LARGEST = 3
_CLOSER, _MORE_OFTEN_EQUAL = 2, 4
_LEAST_RANGE, _POINTS = 100, 10
_SHAP_SAMPLE = 100


@dataclass(frozen=True, eq=False)
class Examiner:
    """Checks sets of values for one model and its rows, and works the true values out once."""

    reference: Reference
    columns: ColumnOwners
    rows_without_values: int = 0
    _variants: dict[tuple[Unit, str], dict[str, Unit]] = field(default_factory=dict)
    """Each is kept, since it remembers its values."""
    _contributions: dict[str, Floats] = field(default_factory=dict)

    def examine(self, layouts: list[Layout], settings: VerifySettings) -> Checks:
        guess = interpret(self.reference, layouts, settings)
        sample = sampled(guess, settings)

        def compare(unit: Unit, chosen: Indices, draws: int | None = DRAWS) -> Comparison:
            ours = unit.true_values(guess.rows[chosen], guess.targets[chosen], settings, draws)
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
        return replace(checks, compared=compare(unit, np.arange(len(guess.rows)), draws=None))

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

    def _variants_to_try(self, plain: Checks) -> Iterator[tuple[str, Unit]]:
        compared, rows, targets = plain.compared, plain.compared.rows, plain.compared.targets
        if not plain.settings.adds_up or plain.hindrance or compared.difference < _EQUAL:
            return
        key = plain.guess.unit, digest(np.unique(rows))
        if key not in self._variants:
            self._variants[key] = dict(self._make_variants(plain.guess.unit, np.unique(rows)))
        for name, unit in self._variants[key].items():
            # An estimate is slow, and shows no more than the one that the values have passed.
            if plain.outcomes["follows"].status != "passed" or unit.affords_exact(rows, targets):
                yield name, unit

    def _make_variants(self, unit: Unit, rows: Indices) -> Iterator[tuple[str, Unit]]:
        """Yield them by name. The library's contributions are tried on these rows."""
        if factor := self._factor_of_contributions(unit, rows):
            yield "path", replace(unit, contributions=self._contributions_of, factor=factor)
        given, outputs = unit.given, unit.given.model.outputs
        # This is how shap's TreeExplainer gives a booster's values in probability.
        is_rescalable = unit.name == PROBABILITY and len(outputs.classes) == 2
        is_rescalable &= has_log_odds(outputs)
        if len(given.training) > _SHAP_SAMPLE:
            # shap keeps these very rows of a larger background.
            kept = np.random.RandomState(0).permutation(len(given.training))[:_SHAP_SAMPLE]
            against_sample = replace(unit, given=replace(given, training=given.training[kept]))
            yield "sample", against_sample
            if is_rescalable:
                yield "rescaled sample", replace(against_sample, is_rescaled=True)
        if is_rescalable:
            yield "rescaled", replace(unit, is_rescaled=True)

    def _factor_of_contributions(self, unit: Unit, rows: Indices) -> float | None:
        """Return what makes them add up to this unit, if the library has any and they can."""
        if not self.reference.contributions:
            return None
        codes, outputs, noise = unit.given.rows[rows], unit.outputs[rows], unit.noise[rows]
        if np.ptp(outputs, axis=0).max() <= _LEAST_RANGE * noise.min():
            # One output for all rows, as where a class is rare, fixes no factor.
            # Background rows that span the range of outputs do.
            with asking_the_model():
                outputs = unit.factor * unit.given.model.predict(unit.given.training, unit.output)
            _, distinct = np.unique(outputs[:, -1], return_index=True)
            chosen = distinct[np.linspace(0, len(distinct) - 1, _POINTS).astype(np.int64)]
            codes, outputs = unit.given.training[chosen], outputs[chosen]
            noise = noise_of(outputs)
        # A library refuses some of its models, such as LightGBM's with linear leaves.
        with suppress(Exception):
            return factor_between(self._contributions_of(codes).sum(axis=2), outputs, noise)
        return None

    def _contributions_of(self, codes: Codes) -> Floats:
        """Return rows x classes x attributes."""
        if (key := digest(codes)) not in self._contributions:
            assert self.reference.contributions
            by_column = quietly(self.reference.contributions, self.reference.user.frame(codes))
            values = self.columns.add_up_inputs(by_column)
            is_mirrored = values.shape[1] == 1
            self._contributions[key] = np.hstack([-values, values]) if is_mirrored else values
        return self._contributions[key]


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
