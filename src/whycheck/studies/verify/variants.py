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
    if not checks.must_add_up or follows not in ("passed", "failed"):
        return checks
    fits_poorly = follows == "failed" or plain.gain < _CLOSE_FIT
    tried = [
        replace(
            checks,
            compared=Comparison.of(replace(found, unit=unit), settings, jobs),
            variant=name,
            plain=plain,
        )
        for name, unit in _variants(found, fits_poorly)
    ]
    best = max(tried, key=lambda each: each.compared.gain, default=checks)
    # Otherwise damage that lies near a limit would simply get a second chance.
    if fits_poorly and _BETTER * (1 - best.compared.gain) <= 1 - plain.gain:
        return best
    # A swap in some rows shows only beside values that the other rows fit closely.
    swapped = (each for each in tried if not checks.exchange and each.exchange)
    return next(swapped, checks)


def _variants(found: Interpretation, fits_poorly: bool) -> Iterator[tuple[str, Unit]]:
    unit, outputs = found.unit, found.unit.given.model.outputs
    # Path-dependent values follow the training rows as they were weighted.
    if fits_poorly and (weights := found.reference.balancing_weights) is not None:
        yield "balanced", unit.weighted(weights)
    # This is how shap's TreeExplainer gives a booster's values in probability.
    is_binary = unit.output == outputs.kind == "probability" and len(outputs.classes) == 2
    if is_binary and (fits_poorly or unit.given.model.as_sum("logit")):
        yield "rescaled", unit.rescaled()
