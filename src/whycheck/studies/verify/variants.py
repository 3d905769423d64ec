"""What libraries compute in place of Shapley values against the whole background."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, digest
from whycheck.explaining.units import PROBABILITY, has_log_odds
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.unwrapping import quietly
from whycheck.studies.verify.layouts import ColumnOwners
from whycheck.studies.verify.libraries import SHAP_SAMPLE, shap_sample
from whycheck.studies.verify.units import Reference, Unit, factor_between, noise_of

_LEAST_RANGE, _POINTS = 100, 10


@dataclass(frozen=True, eq=False)
class Variants:
    """Makes the variants of a model's units. Each is kept, since it remembers its values."""

    reference: Reference
    columns: ColumnOwners
    _made: dict[tuple[Unit, str], dict[str, Unit]] = field(default_factory=dict)
    _contributions: dict[str, Floats] = field(default_factory=dict)

    def of(self, unit: Unit, rows: Indices) -> dict[str, Unit]:
        """Return them by name. The library's contributions are tried on these rows."""
        key = unit, digest(rows)
        if key not in self._made:
            self._made[key] = {} if unit.is_uncalibrated else dict(self._make(unit, rows))
        return self._made[key]

    def _make(self, unit: Unit, rows: Indices) -> Iterator[tuple[str, Unit]]:
        if factor := self._factor_of_contributions(unit, rows):
            yield "path", replace(unit, contributions=self._contributions_of, factor=factor)
        given, outputs = unit.given, unit.given.model.outputs
        # This is how shap's TreeExplainer gives a booster's values in probability.
        is_rescalable = unit.name == PROBABILITY and len(outputs.classes) == 2
        is_rescalable &= has_log_odds(outputs)
        if len(given.training) > SHAP_SAMPLE:
            kept = given.training[shap_sample(len(given.training))]
            sampled = replace(unit, given=replace(given, training=kept))
            yield "sample", sampled
            if is_rescalable:
                yield "rescaled sample", replace(sampled, is_rescaled=True)
        if is_rescalable:
            yield "rescaled", replace(unit, is_rescaled=True)

    def _factor_of_contributions(self, unit: Unit, rows: Indices) -> float | None:
        """Return what makes them add up to this unit, if the library has any and they can."""
        if not self.reference.library.has_contributions:
            return None
        codes, outputs, noise = unit.given.rows[rows], unit.outputs[rows], unit.noise[rows]
        if np.ptp(outputs, axis=0).max() <= _LEAST_RANGE * noise.min():
            # One output for all rows, as where a class is rare, fixes no factor.
            codes, outputs, noise = _with_range(unit)
        # A library refuses some of its models, such as LightGBM's with linear leaves.
        with suppress(Exception):
            return factor_between(self._contributions_of(codes).sum(axis=2), outputs, noise)
        return None

    def _contributions_of(self, codes: Codes) -> Floats:
        """Return rows x classes x attributes."""
        if (key := digest(codes)) not in self._contributions:
            library, frame = self.reference.library, self.reference.user.frame(codes)
            values = self.columns.add_up_inputs(quietly(library.contributions, frame))
            is_mirrored = values.shape[1] == 1
            self._contributions[key] = np.hstack([-values, values]) if is_mirrored else values
        return self._contributions[key]


def _with_range(unit: Unit) -> tuple[Codes, Floats, Floats]:
    """Return background rows that span the range of outputs, those outputs, and their noise."""
    training = unit.given.training
    with asking_the_model():
        outputs = unit.factor * unit.given.model.predict(training, unit.output)
    _, distinct = np.unique(outputs[:, -1], return_index=True)
    chosen = distinct[np.linspace(0, len(distinct) - 1, _POINTS).astype(np.int64)]
    return training[chosen], outputs[chosen], noise_of(outputs[chosen])
