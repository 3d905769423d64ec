"""The verdict of a stored verification."""

from collections.abc import Iterator

from whycheck._errors import counted, listed
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.studies.verify.analysis import (
    arrays_of,
    checks_table,
    facts_of,
    has_passed,
    status_of,
    worst_rows,
)
from whycheck.tables.stored import Arrays

_SAMPLE = " against the 100 background rows that shap keeps"
_RESCALED = ", rescaled as shap's are"
_VARIANTS = {
    "sample": _SAMPLE,
    "rescaled": _RESCALED,
    "rescaled sample": _SAMPLE + _RESCALED,
    "balanced": " with the classes balanced",
}


def verify_verdict(run: Run) -> Verdict:
    if not (arrays := arrays_of(run)):
        return Verdict([Finding(["Not verified: the checks have not been made yet."])])
    checks, passed = checks_table(run), has_passed(run)
    if "complete" not in arrays["checks"]:
        return _of_earlier_release(arrays, passed)
    doubts, unmade = (checks["finding"][checks["status"] == s] for s in ("doubtful", "not made"))
    if "failed" in arrays["statuses"]:
        worst = worst_rows(run)["row"][:5]
        sentences = [
            f"Failed. Likely cause: {arrays['cause_text']}",
            f"The worst {'rows are' if len(worst) > 1 else 'row is'} {listed(worst)}.",
            _meaning(run, arrays),
        ]
    elif len(doubts):
        sentences = ["Not verified.", *doubts]
    elif len(unmade):
        sentences = [
            f"Not verified: {counted(len(unmade), 'check')} could not be made.",
            *dict.fromkeys(unmade),
            _meaning(run, arrays),
        ]
    else:
        rows = counted(int(facts_of(run)["rows"]), "row")
        sentences = [
            f"Passed: the values of {rows} fit this model.",
            _meaning(run, arrays),
            _difference(run, arrays),
        ]
    return Verdict([Finding(sentences)], list(_remarks(run, arrays)), is_failure=not passed)


def _of_earlier_release(arrays: Arrays, passed: bool) -> Verdict:
    outcome = "The values did not pass its checks."
    if passed:
        outcome = "The values passed its looser checks. Do not rely on them until verified again."
    cause = [f"Likely cause: {arrays['cause_text']}"] if arrays["cause"] else []
    opening = "An earlier release made this run, and its verdict is no longer computed."
    return Verdict([Finding([opening, outcome, *cause])], is_failure=not passed)


def true_values_name(run: Run, arrays: Arrays) -> str:
    """Say what the stored values were compared with."""
    variant = str(arrays.get("variant", ""))
    if variant == "path":
        return "the model's own path-dependent values"
    name = "exact Shapley values"
    if not arrays["is_exact"]:
        error = facts_of(run)["own_error"]
        name = f"estimated Shapley values (which are about {error:.0%} off themselves)"
    if run.manifest.settings["background"] is None and "sample" not in variant:
        name += " against these rows alone"
    return name + _VARIANTS.get(variant, "")


def _meaning(run: Run, arrays: Arrays) -> str:
    toward = f", toward {arrays['toward']}" if arrays["toward"] else ""
    # After a list of rows, "they" would be those rows.
    subject = "They" if has_passed(run) else "The values"
    if status_of(arrays, "adds_up") == "passed":
        return f"{subject} are in the model's {arrays['unit']}{toward}."
    is_pinned = any(run.manifest.settings[name] is not None for name in ("output", "toward"))
    best = "" if is_pinned else ", which fits them best"
    return f"{subject} were compared with the model's {arrays['unit']}{toward}{best}."


def _difference(run: Run, arrays: Arrays) -> str:
    facts = facts_of(run)
    scaled = ", once scaled," if status_of(arrays, "adds_up") == "left out" else ""
    return (
        f"They differ{scaled} by {facts['difference']:.1%} from {true_values_name(run, arrays)}, "
        f"and have another top attribute in {facts['top_differs']:.1%} of the "
        f"{counted(int(facts['rows_compared']), 'row')} compared."
    )


def _remarks(run: Run, arrays: Arrays) -> Iterator[str]:
    if status_of(arrays, "adds_up") == "left out":
        yield (
            "The sums were not checked, and the other limits are wide. So values of an older "
            "model, or with a fault in a small attribute, would pass too."
        )
    if arrays["variant"] and has_passed(run):
        yield (
            f"They are {arrays['plain_difference']:.0%} off the Shapley values against the whole "
            "background, which `explain` gives, since a library defines them in its own way."
        )
    if len(arrays.get("offsets", ())):
        low, high = arrays["offsets"]
        if low == high:
            yield (
                f"The base value is off by {low:.3g}, as shap's is under the exponential loss. "
                "The attributions are right."
            )
        else:
            yield (
                f"The base value adds an offset of {low:.3g} to {high:.3g} to the model's output, "
                "as XGBoost's `base_margin` does. The attributions add up without it. The offset "
                "came with the rows, not the model, so it is no part of this verdict."
            )
    if len(near := arrays["labels"][arrays["on_splits"]]):
        yield (
            f"In {counted(len(near), 'row')} ({listed(near, 5)}), a number lies on a split, and "
            "the values add up to the output on its other side. shap crosses such a split by "
            "rounding it to single precision."
        )
    differs = "failed" in arrays["statuses"] or arrays["cause"] in ("background", "method")
    if (
        differs
        and status_of(arrays, "adds_up") != "failed"
        and run.manifest.settings["background"] is None
    ):
        yield (
            "No background was given, so the rows were compared with each other. If they are "
            "unlike the rows that the explainer used, give those as the background."
        )
