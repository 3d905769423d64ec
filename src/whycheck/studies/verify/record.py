"""What a run keeps of its checks: the outcomes, and the few explanations that a report draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from whycheck._arrays import Indices
from whycheck.explaining.units import class_name
from whycheck.runs.task import Row, measured, unmeasured
from whycheck.studies.verify.analysis import worst_among
from whycheck.studies.verify.causes import Cause
from whycheck.studies.verify.checks import Checks


def measurements(checks: Checks, blank: Row) -> Iterator[Row]:
    """Yield the rows of `results.csv`."""
    for name, outcome in checks.outcomes.items():
        if outcome.status in ("not made", "left out"):
            yield from unmeasured(blank, [name], "skipped", outcome.finding)
        else:
            facts = {name: outcome.value, f"passed_{name}": outcome.status == "passed"}
            yield from measured(blank, facts)
    guess, compared = checks.guess, checks.compared
    if compared.exact.any():
        shares = {"difference": compared.difference, "top_differs": compared.top_differs}
        yield from measured(blank, shares)
    facts = {
        "own_error": compared.own_error,
        "rows": len(guess.reference.real),
        "rows_compared": guess.count_rows(compared.chosen),
        "background_rows": len(guess.reference.given.training),
    }
    yield from measured(blank, facts)


def kept_arrays(checks: Checks, cause: Cause, labels: list[str], sample: Indices) -> dict[str, Any]:
    """Return the arrays of the run's part, with only a sample of explanations and the worst."""
    guess, compared, user = checks.guess, checks.compared, checks.guess.reference.user
    statuses, findings, values, limits, _ = zip(*checks.outcomes.values(), strict=True)
    by_base = guess.base_misses.any() and not guess.is_off.any()
    misses = guess.base_misses if by_base else guess.misses
    is_off = guess.base_misses != 0 if by_base else guess.is_off
    distances = np.linalg.norm(compared.differences, axis=1)
    worst = [
        worst_among(np.flatnonzero(is_off), np.abs(misses[is_off]), guess.rows),
        worst_among(compared.chosen[distances > 0], distances[distances > 0], guess.rows),
        np.flatnonzero(np.isin(guess.rows, guess.on_splits)),
    ]
    kept = np.unique(np.concatenate([sample, *worst]))
    rows, places = np.unique(guess.rows[kept], return_inverse=True)
    is_kept = np.isin(compared.chosen, kept)
    classes = range(len(user.outputs.classes)) if user.outputs.has_classes else ()
    arrays = {
        "checks": list(checks.outcomes),
        "statuses": statuses,
        "findings": findings,
        "values": values,
        "limits": limits,
        "cause": cause.kind,
        "cause_text": cause.text,
        "layout": guess.layout.text,
        "unit": guess.unit.name,
        "toward": guess.toward_text,
        "classes": [class_name(user, n) for n in classes],
        "labels": [labels[row] for row in rows],
        "on_splits": np.searchsorted(rows, guess.on_splits),
        "rows": places,
        "targets": guess.targets[kept],
        "outputs": guess.outputs[kept],
        "misses": misses[kept],
        "is_off": is_off[kept],
        "offsets": [] if guess.offsets is None else [guess.offsets.min(), guess.offsets.max()],
        "attributes": checks.names,
        "is_faulty": checks.is_faulty & (not checks.hindrance),
        "is_doubtful": (checks.is_doubtful | checks.is_shifted) & (not checks.hindrance),
        "compared": np.searchsorted(kept, compared.chosen[is_kept]),
        "stored": compared.stored[is_kept],
        "exact": compared.exact[is_kept],
        "is_exact": compared.ours.is_exact,
        "variant": checks.variant,
        "plain_difference": checks.plain.difference if checks.plain else np.nan,
    }
    return {name: np.asarray(array) for name, array in arrays.items()}
