"""What an audit's verdict says of the explainers that it leaves out, and of its own reach."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from whycheck._errors import listed, shortened
from whycheck.runs.run import Run
from whycheck.studies.audit.analysis import described, has_classes, stacked
from whycheck.studies.audit.standings import flat_explainers, reversed_explainers
from whycheck.studies.tidy import select

_FEW_ROWS, _LONGEST_CAUSE = 10, 160


def list_cautions(run: Run) -> Iterator[str]:
    """Say what to know before acting on the verdicts. Names are sorted, so order has no say."""
    yield from _describe_failures(run)
    for label in sorted(reversed_explainers(run)):
        yield (
            f"The signs of {label} appear to be reversed: on average, its values point against "
            "the Shapley values. It is ruled out as it stands."
        )
    if flat := flat_explainers(run):
        yield f"Ruled out, for giving every row the same numbers: {listed(sorted(flat))}."
    yield from _describe_rare_classes(run)
    if not has_classes(run):
        yield (
            "The model gives a number, not a class, so what would change a decision and what "
            "suffices for it are not asked. If a decision rests on that number, give `threshold`."
        )


def failed_explainers(run: Run) -> set[str]:
    """Name those that failed on any of the audited rows."""
    return set(select(_cells(run), status="failed", truth="flips")["explainer"])


def _describe_failures(run: Run) -> Iterator[str]:
    """Name every explainer that failed anywhere, with where it did and its first error."""
    labels_by_failure: dict[tuple[str, str], list[str]] = {}
    for label, cells in _cells(run).groupby("explainer"):
        errors = select(cells, status="failed")["note"]
        if errors.empty:
            continue
        fails = select(cells, truth="flips")["status"].eq("failed")
        where = "in the planted rules"
        if fails.any():
            where = "on all rows" if fails.all() else "on some rows"
            where += ", and so could not be ranked" if label else ""
        cause = shortened(errors.iloc[0], _LONGEST_CAUSE).removesuffix(".")
        name = str(label) or "The search for the exact answers"
        labels_by_failure.setdefault((where, cause), []).append(name)
    for (where, cause), labels in labels_by_failure.items():
        yield f"{listed(labels, len(labels))} failed {where}: {cause}."


def _cells(run: Run) -> pd.DataFrame:
    """Give one row of results for each explainer, and for the truth, in each task."""
    return select(run.table, metric=["rows_explained", "deletion_area", "exact_match"])


def _describe_rare_classes(run: Run) -> Iterator[str]:
    targets, classes = stacked(run, "", "targets").to_numpy().ravel(), described(run).get("classes")
    if not len(targets) or classes is None or not has_classes(run):
        return
    counts = np.bincount(targets, minlength=len(classes))
    rare = np.flatnonzero(counts < min(_FEW_ROWS, len(targets) / len(classes) / 2))
    if len(rare):
        yield (
            f"These verdicts say little about the classes that few of the {len(targets):,} audited "
            f"rows are predicted to have: {listed(f'{classes[n]} ({counts[n]})' for n in rare)}. "
            "Raise `max_rows` to include more."
        )
