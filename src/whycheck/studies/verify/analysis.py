"""A stored verification as tables and a verdict."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import counted, listed
from whycheck.metrics.metric import Metric
from whycheck.metrics.stored import centred, cosine, size
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.tables.stored import Arrays

WORST_ROWS = 10
_MANY_TOPS, _LARGE_DIFFERENCE = 1 / 3, 0.5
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
    """Whether no check failed, and each was made unless the user left it out."""
    return not run.missing and set(arrays_of(run)["statuses"]) <= {"passed", "left out"}


def sums_failed(arrays: Arrays) -> bool:
    return bool(arrays["statuses"][0] == "failed")


def variant_of(arrays: Arrays) -> str:
    """What the values were compared with, if not plain Shapley values. Older runs do not say."""
    return str(arrays.get("variant", ""))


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
    table.insert(2, "passed", table["status"].map({"passed": True, "failed": False}))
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


def worst_rows(run: Run) -> pd.DataFrame:
    """The rows whose sums miss most; or, where none does, those whose values differ most."""
    columns = ["row", "toward", "output", "sum", "attribute", "stored", "true"]
    if not (arrays := arrays_of(run)):
        return pd.DataFrame(columns=columns)
    gaps = np.abs(np.subtract(*centred_values(arrays)))
    if sums_failed(arrays):
        misses = np.abs(arrays["misses"]) * arrays["is_off"]
        order = np.argsort(-misses, kind="stable")[: np.count_nonzero(misses)]
    else:
        order = arrays["compared"][np.argsort(-np.linalg.norm(gaps, axis=1), kind="stable")]
    order = order[~pd.Series(arrays["rows"][order]).duplicated()][:WORST_ROWS]
    each, places = np.arange(len(gaps)), gaps.argmax(axis=1)
    furthest = pd.DataFrame(
        {
            "attribute": arrays["attributes"][places],
            "stored": arrays["stored"][each, places],
            "true": arrays["exact"][each, places],
        },
        index=arrays["compared"],
    )
    is_summed = arrays["statuses"][0] != "left out"
    table = furthest.reindex(order).assign(
        row=arrays["labels"][arrays["rows"][order]],
        toward=arrays["classes"][arrays["targets"][order]] if len(arrays["classes"]) else "",
        output=arrays["outputs"][order],
        sum=(arrays["outputs"] + arrays["misses"])[order] if is_summed else np.nan,
    )
    return table[columns].reset_index(drop=True)


def verify_verdict(run: Run) -> Verdict:
    if not (arrays := arrays_of(run)):
        return Verdict([Finding(["Not verified: the checks have not been made yet."])])
    checks, facts = checks_table(run), facts_of(run)
    unmade = checks[checks["status"] == "not made"]
    if "failed" in arrays["statuses"]:
        worst = worst_rows(run)["row"][:5]
        sentences = [
            f"Failed. Likely cause: {arrays['cause_text']}",
            f"The worst {'rows are' if len(worst) > 1 else 'row is'} {listed(worst)}.",
        ]
    elif len(unmade):
        sentences = [
            f"Not verified: {counted(len(unmade), 'check')} could not be made.",
            *dict.fromkeys(unmade["finding"]),
        ]
    else:
        sentences = [
            f"Passed: the values of {counted(int(facts['rows']), 'row')} fit this model.",
            _difference(run, arrays, facts),
        ]
    sentences.insert(1 if has_passed(run) else len(sentences), _meaning(run, arrays))
    return Verdict(
        [Finding(sentences)], list(_cautions(run, arrays)), is_failure=not has_passed(run)
    )


def _meaning(run: Run, arrays: Arrays) -> str:
    toward = f", toward {arrays['toward']}" if arrays["toward"] else ""
    # After a list of rows, "they" would be those rows.
    subject = "They" if has_passed(run) else "The values"
    if arrays["statuses"][0] == "passed":
        return f"{subject} are in the model's {arrays['unit']}{toward}."
    is_pinned = any(run.manifest.settings[name] is not None for name in ("output", "toward"))
    best = "" if is_pinned else ", which fits them best"
    return f"{subject} were compared with the model's {arrays['unit']}{toward}{best}."


def _difference(run: Run, arrays: Arrays, facts: dict[str, float]) -> str:
    ours = "exact Shapley values"
    if not arrays["is_exact"]:
        ours = f"estimated Shapley values (which are about {facts['own_error']:.0%} off themselves)"
    if run.manifest.settings["background"] is None:
        ours += " against these rows alone"
    if variant := variant_of(arrays):
        ours += (
            " with the classes balanced" if variant == "balanced" else ", rescaled as shap's are"
        )
    scaled = ", once scaled," if arrays["statuses"][0] == "left out" else ""
    return (
        f"They differ{scaled} by {facts['difference']:.1%} from {ours}, and have "
        f"another top attribute in {facts['top_differs']:.1%} of the "
        f"{counted(int(facts['rows_compared']), 'row')} compared."
    )


def _despite_passing(run: Run, arrays: Arrays) -> Iterator[str]:
    facts, has_background = facts_of(run), run.manifest.settings["background"] is not None
    signs = []
    if facts["top_differs"] > _MANY_TOPS:
        signs.append(f"have another top attribute in {facts['top_differs']:.0%} of the rows")
    if facts["difference"] > _LARGE_DIFFERENCE:
        signs.append(f"are {facts['difference']:.0%} off")
    if signs:
        yield (
            f"The values pass, but beside the true ones they {' and '.join(signs)}. So they may "
            "give a row other reasons. Another background or method can do that. So can a constant "
            "added to one attribute and taken from another, which the checks cannot see."
        )
    doubtful = listed(arrays["attributes"][arrays["is_doubtful"]])
    if doubtful and has_background:
        yield (
            f"Do not rely on the values of {doubtful}, which are unlike the true ones. That is too "
            "small a part to fail them all, since sound methods differ as much where attributes "
            "depend on each other."
        )
    elif (doubtful or signs) and not has_background:
        # Against a narrow choice of rows, it may be our values that mislead.
        unlike = f" That may be why the values of {doubtful} are unlike the true ones."
        yield (
            "No background was given, so the rows were compared with each other."
            f"{unlike if doubtful else ''} Give the rows that the explainer used, or the training "
            "rows, as the background."
        )


def _cautions(run: Run, arrays: Arrays) -> Iterator[str]:
    statuses = list(arrays["statuses"])
    if statuses[0] == "left out":
        yield (
            "The sums were not checked, and the other limits are wide. So values of an older "
            "model, or with a fault in a small attribute, would pass too."
        )
    if variant_of(arrays) == "rescaled":
        yield (
            "The values were checked against those of the log-odds, rescaled to add up to the "
            'probability, which they fit far better. shap\'s `model_output="probability"` does '
            f"that. They are {arrays['plain_difference']:.0%} off the Shapley values of the "
            "probability itself, which `explain` gives."
        )
    if variant_of(arrays) == "balanced":
        yield (
            "The values were checked against the background with its predicted classes weighted "
            "alike, which they fit far better. Against the background as it is, they are "
            f"{arrays['plain_difference']:.0%} off. Path-dependent values of a model with "
            "class weights are like this: they compare a row with a population in which the rare "
            "class is common."
        )
    # With another cause, or in a run from before such a swap failed a check.
    if len(pair := arrays.get("swapped_pair", np.empty(0))) and arrays["cause"] != "swapped":
        (first, second), rows = arrays["attributes"][pair], arrays["labels"][arrays["swapped_rows"]]
        yield (
            f"The columns `{first}` and `{second}` may be swapped in some rows: {len(rows):,} of "
            f"the {int(facts_of(run)['rows_compared']):,} compared ({listed(rows, 5)}) fit far "
            "better with the two exchanged. Look for a batch with another order of columns."
        )
    if has_passed(run):
        yield from _despite_passing(run, arrays)
    if len(near := arrays["labels"][arrays["on_splits"]]):
        yield (
            f"In {counted(len(near), 'row')} ({listed(near, 5)}), the sums miss, but a number lies "
            "on a split whose other side would explain that. shap can cross one by rounding to "
            "single precision, so these rows do not fail."
        )
    if arrays["is_fixed"].any():
        yield (
            f"Not checked apart from the sums: {listed(arrays['attributes'][arrays['is_fixed']])}. "
            "Each has one value in all the rows and the background."
        )
    rests_on_background = "failed" in statuses and not sums_failed(arrays)
    if rests_on_background and run.manifest.settings["background"] is None:
        yield (
            "No background was given, so the rows were compared with each other. If they are "
            "unlike the rows that the explainer used, give those as the background."
        )
