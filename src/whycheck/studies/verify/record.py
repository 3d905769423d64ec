"""What a run keeps of its checks: the outcomes, and the few explanations that a report draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.explaining.units import class_name
from whycheck.runs.task import Row, measured, unmeasured
from whycheck.studies.verify.analysis import WORST_ROWS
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
    found, compared = checks.found, checks.compared
    if compared.exact.any():
        shares = {"difference": compared.difference, "top_differs": compared.top_differs}
        yield from measured(blank, shares)
    facts = {
        "own_error": compared.own_error,
        "rows": len(found.reference.real),
        "rows_compared": len(np.unique(found.rows[compared.chosen])),
        "background_rows": len(found.reference.given.training),
    }
    yield from measured(blank, facts)


def kept_arrays(checks: Checks, cause: Cause, labels: list[str], sample: Indices) -> dict[str, Any]:
    """Return the arrays of the run's part, with only a sample of explanations and the worst."""
    found, compared, user = checks.found, checks.compared, checks.found.reference.given.user
    statuses, findings, values, limits, _ = zip(*checks.outcomes.values(), strict=True)
    by_base = found.base_misses.any() and not found.is_off.any()
    misses = found.base_misses if by_base else found.misses
    is_off = found.base_misses != 0 if by_base else found.is_off
    distances = np.linalg.norm(compared.differences, axis=1)
    worst = [
        _worst(np.abs(misses) * is_off, found.rows),
        compared.chosen[_worst(distances, found.rows[compared.chosen])],
        np.flatnonzero(np.isin(found.rows, found.on_splits)),
    ]
    kept = np.unique(np.concatenate([sample, *worst]))
    rows, places = np.unique(found.rows[kept], return_inverse=True)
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
        "layout": found.layout.text,
        "unit": found.unit.name,
        "toward": found.toward_text,
        "classes": [class_name(user, n) for n in classes],
        "labels": [labels[row] for row in rows],
        "on_splits": np.searchsorted(rows, found.on_splits),
        "rows": places,
        "targets": found.targets[kept],
        "outputs": found.outputs[kept],
        "misses": misses[kept],
        "is_off": is_off[kept],
        "offsets": [] if found.offsets is None else [found.offsets.min(), found.offsets.max()],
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


def _worst(faults: Floats, rows: Indices) -> Indices:
    """Return the position of the largest fault in each of the worst rows."""
    order = np.argsort(-faults, kind="stable")[: np.count_nonzero(faults)]
    return order[~pd.Index(rows[order]).duplicated()][:WORST_ROWS]
