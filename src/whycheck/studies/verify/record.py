"""What a run keeps of its checks, and the tables that are read from that."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.explaining.units import class_name
from whycheck.metrics.metric import Metric
from whycheck.metrics.stored import centred, cosine, size
from whycheck.runs.run import Run
from whycheck.runs.task import Part, Row, measured, unmeasured
from whycheck.studies.tidy import select
from whycheck.studies.verify.causes import Cause
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.examination import Examiner, sampled
from whycheck.studies.verify.layouts import Layout
from whycheck.studies.verify.settings import VerifySettings
from whycheck.tables.stored import Arrays

_WORST_ROWS = 10
_IS_PASS = {"passed": True, "failed": False, "doubtful": False}
CHECKS = {
    "adds_up": Metric(
        False, "The most by which a row's sum misses the model's output.", (0, np.inf)
    ),
    "follows": Metric(
        False,
        "The largest difference between an attribute's stored and true values, once each has lost "
        "its mean, as a share of the attribute's size. One that is small beside a whole "
        "explanation counts as 0.",
        (0, 2),
    ),
    "reasons": Metric(
        False,
        "The largest effect that is hidden or invented, as a share of a whole explanation.",
        (0, np.inf),
    ),
    "beats_constant": Metric(
        True,
        "How much better they are than the same values for every row: 1 if exact, 0 if no better.",
        (-np.inf, 1),
    ),
    "complete": Metric(
        False, "The rows, and the attributes that count, which have no values.", (0, np.inf)
    ),
    "toward": Metric(False, "1 if they speak for a class that has to be asked for, and was not."),
}
MEASURES = {
    **CHECKS,
    "difference": Metric(
        False,
        "The sum of |stored - true| over that of |true|. Another background or method raises it.",
        (0, np.inf),
    ),
    "top_differs": Metric(
        False,
        "The share of rows with another top attribute.",
        gloss="The share of rows with another top attribute, in %.",
        as_percent=True,
    ),
}


@dataclass(frozen=True, eq=False)
class ChecksTask:
    """Makes the checks. Their outcomes are stored, so a later change of limits leaves them be."""

    examiner: Examiner
    layouts: list[Layout]
    labels: list[str]
    settings: VerifySettings
    blank: Row
    name: str = "values"
    parts: list[str] = field(default_factory=lambda: ["checks"])

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        checks = self.examiner.examine(self.layouts, self.settings)
        cause = self.examiner.cause(checks, self.layouts)
        sample = sampled(checks.guess, self.settings)
        rows = list(_measure(checks, self.blank))
        yield Part("checks", rows, _kept_arrays(checks, cause, self.labels, sample))


def _measure(checks: Checks, blank: Row) -> Iterator[Row]:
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
        "own_error": np.abs(compared.ours.errors).sum() / (np.abs(compared.exact).sum() or 1),
        "rows": len(guess.reference.real),
        "rows_compared": guess.count_rows(compared.chosen),
        "background_rows": len(guess.reference.given.training),
    }
    yield from measured(blank, facts)


def _kept_arrays(
    checks: Checks, cause: Cause, labels: list[str], sample: Indices
) -> dict[str, Any]:
    """Return the arrays of the run's part, with only a sample of explanations and the worst."""
    guess, compared, user = checks.guess, checks.compared, checks.guess.reference.user
    statuses, findings, values, limits, _ = zip(*checks.outcomes.values(), strict=True)
    by_base = guess.base_misses.any() and not guess.is_off.any()
    misses = guess.base_misses if by_base else guess.misses
    is_off = guess.base_misses != 0 if by_base else guess.is_off
    distances = np.linalg.norm(compared.differences, axis=1)
    worst = [
        _worst_among(np.flatnonzero(is_off), np.abs(misses[is_off]), guess.rows),
        _worst_among(compared.chosen[distances > 0], distances[distances > 0], guess.rows),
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


def arrays_of(run: Run) -> Arrays:
    """Return what the task stored, or nothing if the run stopped before that."""
    return run.parts[0].arrays if run.parts else {}


def has_passed(run: Run) -> bool:
    """Say whether every check passed, but for those that do not apply."""
    return not run.missing and set(arrays_of(run)["statuses"]) <= {"passed", "left out"}


def summarise(run: Run) -> pd.DataFrame:
    rows = select(run.table, metric=list(MEASURES)).reset_index(drop=True)
    means = rows[["dataset", "metric"]].assign(mean=rows["value"], low=np.nan, high=np.nan)
    return means.assign(skipped=rows["status"].eq("skipped").astype(int), failed=0)


def checks_table(run: Run) -> pd.DataFrame:
    arrays, keys = arrays_of(run), ("checks", "statuses", "values", "limits", "findings")
    table = pd.DataFrame({key: arrays.get(key, []) for key in keys})
    table = table.set_axis(["check", "status", "value", "limit", "finding"], axis=1)
    table.insert(2, "passed", table["status"].map(_IS_PASS).astype("boolean"))
    return table


def conclusion_table(run: Run) -> pd.DataFrame:
    arrays, names = arrays_of(run), ("cause", "unit", "toward", "layout")
    rows = [[has_passed(run), *(str(arrays[name]) for name in names)]] if arrays else []
    return pd.DataFrame(rows, columns=["passed", *names])


def attributes_table(run: Run) -> pd.DataFrame:
    """Tell how each attribute's stored values compare with ours, the largest first."""
    columns = ["attribute", "stored", "true", "difference", "correlation", "at_fault"]
    if not (arrays := arrays_of(run)):
        return pd.DataFrame(columns=columns)
    stored, exact = centred_values(arrays)
    noise = 1e-7 * max(size(stored).max(), size(exact).max())
    both_vary = np.minimum(size(stored), size(exact)) > noise
    correlations = np.where(both_vary, [*map(cosine, stored.T, exact.T)], np.nan)
    sizes = size(stored), size(exact), size(stored - exact)
    parts = (arrays["attributes"], *sizes, correlations, arrays["is_faulty"])
    table = pd.DataFrame(dict(zip(columns, parts, strict=True)))
    return table.iloc[np.argsort(-np.maximum(*sizes[:2]), kind="stable")].reset_index(drop=True)


def centred_values(arrays: Arrays) -> tuple[Floats, Floats]:
    targets = arrays["targets"][arrays["compared"]]
    return centred(arrays["stored"], targets), centred(arrays["exact"], targets)


def _worst_among(explanations: Indices, faults: Floats, rows: Indices) -> Indices:
    """Return the explanation with the largest fault in each of the worst rows."""
    order = explanations[np.argsort(-faults, kind="stable")]
    return order[~pd.Index(rows[order]).duplicated()][:_WORST_ROWS]


def worst_rows(run: Run) -> pd.DataFrame:
    """List the rows whose sums miss most; or, where none does, those whose values differ most."""
    columns = ["row", "toward", "output", "sum", "attribute", "stored", "true"]
    if not (arrays := arrays_of(run)):
        return pd.DataFrame(columns=columns)
    gaps = np.abs(np.subtract(*centred_values(arrays)))
    adding_up = arrays["statuses"][arrays["checks"] == "adds_up"].item()
    if adding_up == "failed":
        off = np.flatnonzero(arrays["is_off"])
        order = _worst_among(off, np.abs(arrays["misses"][off]), arrays["rows"])
    else:
        order = _worst_among(arrays["compared"], np.linalg.norm(gaps, axis=1), arrays["rows"])
    each, places = np.arange(len(gaps)), gaps.argmax(axis=1)
    furthest = pd.DataFrame(
        {
            "attribute": arrays["attributes"][places],
            "stored": arrays["stored"][each, places],
            "true": arrays["exact"][each, places],
        },
        index=arrays["compared"],
    )
    table = furthest.reindex(order).assign(
        row=arrays["labels"][arrays["rows"][order]],
        toward=arrays["classes"][arrays["targets"][order]] if len(arrays["classes"]) else "",
        output=arrays["outputs"][order],
        sum=(arrays["outputs"] + arrays["misses"])[order] if adding_up != "left out" else np.nan,
    )
    return table[columns].reset_index(drop=True)
