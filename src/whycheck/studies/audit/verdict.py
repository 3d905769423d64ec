"""An audit's verdicts in words and as tables: one for each question, and then the cautions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import counted, joined, listed, shortened
from whycheck.explainers.controls import Constant
from whycheck.explainers.registry import CONTROLS
from whycheck.report.document import Finding, Number, Verdict
from whycheck.studies.audit.analysis import Audit
from whycheck.studies.audit.standings import Standing, estimate
from whycheck.studies.contenders import MOST_NAMED, describe_budgets
from whycheck.studies.tidy import select

_NO_LONGER_COMPUTED = (
    "An earlier release made this audit, and its single verdict is no longer computed. It may have "
    "taken 20 cluster centres for the background, so its Shapley values and behaviour scores may "
    "be far off. Audit the model again."
)
_FEW_ROWS, _LONGEST_CAUSE = 10, 160


class _OwnAnswer(NamedTuple):
    """What whycheck itself can say about a question."""

    sentence: str = ""
    call: str = ""
    leads: bool = False
    """Whether it is to be used before any explainer that was compared."""


def audit_verdict(audit: Audit) -> Verdict:
    if not audit.asks_questions:
        return Verdict([Finding([_NO_LONGER_COMPUTED])])
    if not audit.data:
        return Verdict([Finding(["The table is not described yet, so there is no verdict."])])
    findings = [_finding(audit, standing) for standing in audit.standings.values()]
    return Verdict(findings, list(_list_cautions(audit)))


def verdicts(audit: Audit) -> pd.DataFrame:
    """Return a row for each question, with the score of the explainer that is recommended."""
    records = []
    for name, standing in audit.standings.items():
        record: dict[str, object] = {"question": name, "rows": len(standing.scores)}
        record["exact_call"] = _own_answer(audit, name).call or None
        if choice := standing.recommended:
            record |= {"recommended": choice, "leader": standing.best[0]}
            record["score"], record["low"], record["high"] = standing.interval(choice)
            record["call"] = _call(audit, choice)
        records.append(record)
    columns = ["question", "recommended", "leader", "score", "low", "high", "rows"]
    return pd.DataFrame(records, columns=[*columns, "call", "exact_call"])


def write_score(mean: float, margin: float, digits: int, span: tuple[float, float]) -> Number:
    # Rows that all agree give a t margin of 0, though others need not agree.
    margin = max(margin, 10.0**-digits) if margin > 1e-9 else np.nan
    return Number(mean, f"z,.{digits}f", margin, span=span)


def _call(audit: Audit, label: str) -> str:
    position, towards = audit.labels.index(label), audit.stored(label, "toward")
    if "calls_toward" in audit.data and towards:
        return str(audit.data["calls_toward"][position, towards[0]])
    return str(audit.data["calls"][position])


def _finding(audit: Audit, standing: Standing) -> Finding:
    """Answer a question: with whycheck's own answer if it has one, then with those compared."""
    answer, calls = _own_answer(audit, standing.question.name), []
    if standing.recommended is None:
        sentences = [_why_none_is_recommended(audit, standing)]
    else:
        sentences = [_name_the_best(standing), _describe_distance(audit, standing)]
        worse = sorted(standing.placed("behind", "like a control"))
        sentences += describe_budgets(worse, standing.best, audit.costs["model_calls"])
        for label in dict.fromkeys([standing.best[0], standing.recommended]):
            calls.append(_call(audit, label))
            if towards := audit.stored(label, "toward"):
                sentences.append(
                    f"The values of {label} support the class "
                    f"`{audit.data['classes'][towards[0]]}` in every row, whatever its own."
                )
    # Those that failed are named once, after all the questions.
    if lacking := sorted(set(standing.incomplete) - failed_explainers(audit)):
        sentences.append(f"Not ranked, for lack of a score on some rows: {listed(lacking)}.")
    sentences.insert(0 if answer.leads else len(sentences), answer.sentence)
    calls.insert(0 if answer.leads else len(calls), answer.call)
    first, *rest = filter(None, sentences)
    return Finding([f"{standing.question.asks} {first}", *rest], "\n".join(filter(None, calls)))


def _why_none_is_recommended(audit: Audit, standing: Standing) -> str:
    question, rows = standing.question, counted(len(standing.scores), "row")
    if not standing.places:
        if not standing.scores.empty:
            reason = "none was ranked beside the controls"
        elif audit.by_row("sparseness").dropna(subset=list(CONTROLS)).empty:
            reason = "no row has scores for both controls"
        elif question.name == "changes":
            reason = "no change of class was found for any of the rows"
        else:
            reason = "no attribute moves the model's output"
        return f"There is no verdict on the explainers: {reason}."
    if abs(standing.scores[Constant.name].mean() - question.perfect) < question.margin:
        reason = "the same explanation for every row is as good as any"
    elif standing.placed("ruled out"):
        reason = "each is ruled out, or not shown to beat both controls"
    else:
        reason = "none is shown to beat both controls"
    return f"No explainer is recommended among those compared: over {rows}, {reason}."


def _name_the_best(standing: Standing) -> str:
    best, choice, margin = standing.best, standing.recommended, standing.question.margin
    clauses = [f"{best[0]} is best" if len(best) == 1 else f"{joined(best)} tie for best"]
    if choice not in best:
        clauses.append(f"{choice} is within {margin} with under half the model calls")
    if rivals := sorted({*standing.placed("close", "undecided")} - {*best, choice}):
        names = joined(rivals) if len(rivals) <= MOST_NAMED else f"{len(rivals)} others"
        verb = "are" if rivals[1:] else "is"
        clauses.append(f"{names} {verb} not shown to be over {margin} behind")
    return f"Of those compared, {'; '.join(clauses)}."


def _describe_distance(audit: Audit, standing: Standing) -> str:
    """Say how far the best explainer is from the exact answer."""
    label, name, digits = standing.best[0], standing.question.name, standing.question.digits
    mean, rows = estimate(standing.scores[label]), standing.scores.index.get_level_values("row")
    score = write_score(mean.mean, mean.margin, digits, standing.span)
    if score.has_margin and len(set(score.sides())) > 1:
        score = replace(score, margin=np.nan, interval=score.ends())
    opening = f"Over {counted(len(rows), 'row')}, {label}"

    def share(explainer: str, array: str) -> float:
        return float(audit.stacked(explainer, array).reindex(rows).eq(True).mean().item())

    if name == "contributed":
        exact = "the exact Shapley values"
        if share(label, "is_contributed_exact") < 1:
            exact = f"a close estimate of {exact}"
        top = _percent(audit.by_row("same_top")[label].mean())
        return (
            f"{opening} has a cosine of {score} with {exact}{_name_unit(audit, label)}, and the "
            f"same largest attribute in {top} of rows."
        )
    best = _percent((standing.scores[label] <= 0).mean())
    if name == "changes":
        is_proven = min(share("", "are_flips_exact"), share(label, "is_changes_exact")) == 1
        goal = "change the class"
    else:
        is_proven = share("", "is_fewest_proven") == 1
        goal = "keep the class for 95% of background rows"
    fewest = "the fewest possible" if is_proven else "the fewest that a bounded search found"
    return (
        f"{opening} takes on average {score} more attributes to {goal} than {fewest}, and no "
        f"extra one in {best} of rows."
    )


def _name_unit(audit: Audit, label: str) -> str:
    """Say which of the model's outputs the explainer's values were compared in."""
    data, outputs = audit.data, audit.stored(label, "output")
    if "logit" in outputs:
        return " of the logit" if len(data["classes"]) > 2 else " of the log-odds"
    if "raw" in outputs:
        return " of the raw score, before the model's link"
    if not audit.has_classes or audit.is_quantity:
        return ""
    return " of the margin" if data.get("unit") == "margin" else " of the probability"


def _percent(share: float) -> str:
    """Write a share without rounding it up to 100%, which would say that there is no exception."""
    return f"{share if share == 1 else min(share, 0.99):.0%}"


def _own_answer(audit: Audit, question: str) -> _OwnAnswer:
    data, are_exact = audit.data, audit.stacked("", "are_flips_exact").to_numpy()
    if question == "contributed":
        gives = {
            "probability": "gives the exact values",
            "logit": "gives the exact values in log-odds",
            "raw": "gives the exact values of the raw score",
            "": "estimates the values with their errors; exact ones would cost too much here",
        }[str(data["exact_output"])]
        return _OwnAnswer(f"Use `explain`, which {gives}.", str(data["shapley_call"]), leads=True)
    if not are_exact.any():
        is_partial = question == "changes" and len(are_exact)
        partial = "The truth about changes is partial: it rests on a search that is no proof."
        return _OwnAnswer(partial if is_partial else "")
    proves = "proves a smallest change"
    if question == "suffices":
        proves = "proves a set that suffices whatever the other attributes are"
    proves += "" if are_exact.all() else ", as far as its budget goes"
    leads = bool(are_exact.mean() >= 0.5)
    sentence = f"Use `reasons`, which {proves}." if leads else f"`reasons` {proves}."
    return _OwnAnswer(sentence, str(data["reasons_call"]), leads)


def _list_cautions(audit: Audit) -> Iterator[str]:
    """Say what to know before acting on the verdicts. Names are sorted, so order has no say."""
    yield from _describe_failures(audit)
    for label in audit.reversed:
        yield (
            f"The signs of {label} appear to be reversed: on average, its values point against "
            "the Shapley values. It is ruled out as it stands."
        )
    if audit.flat:
        yield f"Ruled out, for giving every row the same numbers: {listed(audit.flat)}."
    yield from _describe_rare_classes(audit)
    if not audit.has_classes:
        yield (
            "The model gives a number, not a class, so what would change a decision and what "
            "suffices for it are not asked. If a decision rests on that number, give `threshold`."
        )


def failed_explainers(audit: Audit) -> set[str]:
    """Name those that failed on any of the audited rows."""
    return set(select(audit.outcomes, status="failed", truth="flips")["explainer"])


def _describe_failures(audit: Audit) -> Iterator[str]:
    """Name every explainer that failed anywhere, with where it did and its first error."""
    labels_by_failure: dict[tuple[str, str], list[str]] = {}
    for label, cells in audit.outcomes.groupby("explainer"):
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


def _describe_rare_classes(audit: Audit) -> Iterator[str]:
    targets, classes = audit.stacked("", "targets").to_numpy().ravel(), audit.data["classes"]
    if not len(targets) or not audit.has_classes:
        return
    counts = np.bincount(targets, minlength=len(classes))
    rare = np.flatnonzero(counts < min(_FEW_ROWS, len(targets) / len(classes) / 2))
    if len(rare):
        yield (
            f"These verdicts say little about the classes that few of the {len(targets):,} audited "
            f"rows are predicted to have: {listed(f'{classes[n]} ({counts[n]})' for n in rare)}. "
            "Raise `max_rows` to include more."
        )
