"""A stored verification as tables."""

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.metrics.metric import Metric
from whycheck.metrics.stored import centred, cosine, size
from whycheck.runs.run import Run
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


def arrays_of(run: Run) -> Arrays:
    """What the task stored, or nothing if the run stopped before that."""
    return run.parts[0].arrays if run.parts else {}


def facts_of(run: Run) -> dict[str, float]:
    return dict(zip(run.table["metric"], run.table["value"], strict=True))


def has_passed(run: Run) -> bool:
    """Say whether every check passed, but for those that do not apply."""
    return not run.missing and set(arrays_of(run)["statuses"]) <= {"passed", "left out"}


def status_of(arrays: Arrays, check: str) -> str:
    return str(arrays["statuses"][arrays["checks"] == check].item())


def summarise(run: Run) -> pd.DataFrame:
    own = run.table[run.table["metric"].isin(MEASURES)]
    return (
        pd.DataFrame({"dataset": own["dataset"], "metric": own["metric"], "mean": own["value"]})
        .assign(low=np.nan, high=np.nan, skipped=(own["status"] == "skipped").astype(int), failed=0)
        .reset_index(drop=True)
    )


def checks_table(run: Run) -> pd.DataFrame:
    arrays = arrays_of(run)
    stored_as = {
        "check": "checks",
        "status": "statuses",
        "value": "values",
        "limit": "limits",
        "finding": "findings",
    }
    table = pd.DataFrame({name: arrays.get(key, []) for name, key in stored_as.items()})
    table.insert(2, "passed", table["status"].map(_IS_PASS))
    return table.astype({"passed": "boolean"})


def conclusion_table(run: Run) -> pd.DataFrame:
    arrays, names = arrays_of(run), ("cause", "unit", "toward", "layout")
    rows = [[has_passed(run), *(str(arrays[name]) for name in names)]] if arrays else []
    return pd.DataFrame(rows, columns=["passed", *names])


def attributes_table(run: Run) -> pd.DataFrame:
    """How each attribute's stored values compare with ours, the largest first."""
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


def worst_among(explanations: Indices, faults: Floats, rows: Indices) -> Indices:
    """Return the explanation with the largest fault in each of the worst rows."""
    order = explanations[np.argsort(-faults, kind="stable")]
    return order[~pd.Index(rows[order]).duplicated()][:_WORST_ROWS]


def worst_rows(run: Run) -> pd.DataFrame:
    """The rows whose sums miss most; or, where none does, those whose values differ most."""
    columns = ["row", "toward", "output", "sum", "attribute", "stored", "true"]
    if not (arrays := arrays_of(run)):
        return pd.DataFrame(columns=columns)
    gaps = np.abs(np.subtract(*centred_values(arrays)))
    if status_of(arrays, "adds_up") == "failed":
        off = np.flatnonzero(arrays["is_off"])
        order = worst_among(off, np.abs(arrays["misses"][off]), arrays["rows"])
    else:
        order = worst_among(arrays["compared"], np.linalg.norm(gaps, axis=1), arrays["rows"])
    each, places = np.arange(len(gaps)), gaps.argmax(axis=1)
    furthest = pd.DataFrame(
        {
            "attribute": arrays["attributes"][places],
            "stored": arrays["stored"][each, places],
            "true": arrays["exact"][each, places],
        },
        index=arrays["compared"],
    )
    is_summed = status_of(arrays, "adds_up") != "left out"
    table = furthest.reindex(order).assign(
        row=arrays["labels"][arrays["rows"][order]],
        toward=arrays["classes"][arrays["targets"][order]] if len(arrays["classes"]) else "",
        output=arrays["outputs"][order],
        sum=(arrays["outputs"] + arrays["misses"])[order] if is_summed else np.nan,
    )
    return table[columns].reset_index(drop=True)
