"""Sound methods whose values can lie far from Shapley values, where a class is rare."""

from collections.abc import Iterator
from dataclasses import replace

from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.interpretation import Comparison, Interpretation
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Unit

_CLOSE_FIT, _BETTER = 0.75, 2


def with_best_variant(checks: Checks, settings: VerifySettings, jobs: int) -> Checks:
    """The checks against a variant that the values fit far better, if there is one."""
    found, plain, follows = checks.found, checks.compared, checks.outcomes["follows"].status
    fits_poorly = follows == "failed" or (follows == "passed" and plain.gain < _CLOSE_FIT)
    if not (checks.must_add_up and fits_poorly):
        return checks
    tried = {
        name: Comparison.of(replace(found, unit=unit), settings, jobs)
        for name, unit in _variants(found)
    }
    best = max(tried, key=lambda name: tried[name].gain, default="")
    # Otherwise damage that lies near a limit would simply get a second chance.
    if not best or _BETTER * (1 - tried[best].gain) > 1 - plain.gain:
        return checks
    return replace(checks, compared=tried[best], variant=best, plain=plain)


def _variants(found: Interpretation) -> Iterator[tuple[str, Unit]]:
    unit, outputs = found.unit, found.unit.given.model.outputs
    # Path-dependent values follow the training rows as they were weighted.
    if (weights := found.reference.balancing_weights) is not None:
        yield "balanced", unit.weighted(weights)
    # This is how shap's TreeExplainer gives a booster's values in probability.
    if (unit.output, outputs.kind, len(outputs.classes)) == ("probability", "probability", 2):
        yield "rescaled", unit.rescaled()
