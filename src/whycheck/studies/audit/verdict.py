"""An audit's verdicts in words and as tables: one for each question, and then the cautions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import counted, joined, listed, shortened
from whycheck.explainers.controls import Constant
from whycheck.explainers.registry import CONTROLS
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.studies.audit import analysis
from whycheck.studies.audit.analysis import asks_questions, by_row, described, has_classes, stacked
from whycheck.studies.audit.standings import (
    Standing,
    flat_explainers,
    reversed_explainers,
    standings,
)
from whycheck.studies.sweeps import MOST_NAMED, describe_budgets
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


def audit_verdict(run: Run) -> Verdict:
    if not asks_questions(run):
        return Verdict([Finding([_NO_LONGER_COMPUTED])])
    findings = [_finding(run, standing) for standing in standings(run).values()]
    return Verdict(findings, list(_list_cautions(run)))


def recommended(run: Run, question: str) -> str | None:
    """Name the explainer to use for that question, if there is one."""
    if run.folder and not asks_questions(run):
        # The verdict is not computed again, but the table that it stored names its choice.
        with suppress(OSError, ValueError, LookupError):
            return str(pd.read_csv(run.folder / "worst_rows.csv")["explainer"][0])
    standing = standings(run).get(question)
    return standing.recommended if standing else None


def verdicts(run: Run) -> pd.DataFrame:
    """Return a row for each question, with the score of the explainer that is recommended."""
    records = []
    for name, standing in standings(run).items():
        record: dict[str, object] = {"question": name, "rows": len(standing.scores)}
        record["exact_call"] = _own_answer(run, name).call or None
        if choice := standing.recommended:
            record |= {"recommended": choice, "leader": standing.best[0]}
            record["score"], record["low"], record["high"] = standing.interval(choice)
            record["call"] = _call(run, choice)
        records.append(record)
    columns = ["question", "recommended", "leader", "score", "low", "high", "rows"]
    return pd.DataFrame(records, columns=[*columns, "call", "exact_call"])


def places(run: Run) -> pd.DataFrame:
    """Return a row for each question and ranked explainer, from best to worst."""
    records = [
        (name, label, place, *standing.interval(label))
        for name, standing in standings(run).items()
        for label, place in standing.places.items()
    ]
    return pd.DataFrame(records, columns=["question", "explainer", "place", "score", "low", "high"])


def _call(run: Run, label: str) -> str:
    data, position = described(run), run.manifest.settings["explainers"].index(label)
    towards = analysis.stored(run, label, "toward")
    if "calls_toward" in data and towards:
        return str(data["calls_toward"][position, towards[0]])
    return str(data["calls"][position]) if "calls" in data else ""


def _finding(run: Run, standing: Standing) -> Finding:
    """Answer a question: with whycheck's own answer if it has one, then with those compared."""
    answer, calls = _own_answer(run, standing.question.name), []
    if standing.recommended is None:
        sentences = [_why_none_is_recommended(run, standing)]
    else:
        sentences = [_name_the_best(standing), _describe_distance(run, standing)]
        worse, costs = standing.placed("behind", "like a control"), analysis.costs(run)
        sentences += describe_budgets(sorted(worse), standing.best, costs["model_calls"])
        for label in dict.fromkeys([standing.best[0], standing.recommended]):
            calls.append(_call(run, label))
            if towards := analysis.stored(run, label, "toward"):
                sentences.append(
                    f"The values of {label} support the class "
                    f"`{described(run)['classes'][towards[0]]}` in every row, whatever its own."
                )
    # Those that failed are named once, after all the questions.
    if lacking := sorted(set(standing.incomplete) - failed_explainers(run)):
        sentences.append(f"Not ranked, for lack of a score on some rows: {listed(lacking)}.")
    sentences.insert(0 if answer.leads else len(sentences), answer.sentence)
    calls.insert(0 if answer.leads else len(calls), answer.call)
    first, *rest = filter(None, sentences)
    return Finding([f"{standing.question.asks} {first}", *rest], "\n".join(filter(None, calls)))


def _why_none_is_recommended(run: Run, standing: Standing) -> str:
    question, rows = standing.question, counted(len(standing.scores), "row")
    if standing.scores.empty or not standing.places:
        if not standing.scores.empty:
            reason = "none was ranked beside the controls"
        elif by_row(run, "sparseness").dropna(subset=list(CONTROLS)).empty:
            reason = "no row has scores for both controls"
        elif question.name == "changes":
            reason = "no change of class was found for any of the rows"
        else:
            reason = "no attribute moves the model's output"
        return f"There is no verdict on the explainers: {reason}."
    if abs(standing.estimate(Constant.name).mean - question.perfect) < question.margin:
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


def _describe_distance(run: Run, standing: Standing) -> str:
    """Say how far the best explainer is from the exact answer."""
    label, name, digits = standing.best[0], standing.question.name, standing.question.digits
    estimate = standing.estimate(label)
    rows = standing.scores.index.get_level_values(-1)
    score = analysis.write_score(estimate.mean, estimate.margin, digits, standing.span)
    if score.has_margin and len(set(score.sides())) > 1:
        score = replace(score, margin=np.nan, interval=score.ends())
    opening = f"Over {counted(len(rows), 'row')}, {label}"

    def share(explainer: str, array: str) -> float:
        return float(stacked(run, explainer, array).reindex(rows).eq(True).mean().item())

    if name == "contributed":
        exact = "the exact Shapley values"
        if share(label, "is_contributed_exact") < 1:
            exact = f"a close estimate of {exact}"
        top = _percent(by_row(run, "same_top")[label].mean())
        return (
            f"{opening} has a cosine of {score} with {exact}{_name_unit(run, label)}, and the same "
            f"largest attribute in {top} of rows."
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


def _name_unit(run: Run, label: str) -> str:
    """Say which of the model's outputs the explainer's values were compared in."""
    data, outputs = described(run), analysis.stored(run, label, "output")
    if "logit" in outputs:
        return " of the logit" if len(data.get("classes", ())) > 2 else " of the log-odds"
    if "raw" in outputs:
        return " of the raw score, before the model's link"
    if not has_classes(run) or analysis.is_quantity(run):
        return ""
    return " of the margin" if data.get("unit") == "margin" else " of the probability"


def _percent(share: float) -> str:
    """Write a share without rounding it up to 100%, which would say that there is no exception."""
    return f"{share if share == 1 else min(share, 0.99):.0%}"


def _own_answer(run: Run, question: str) -> _OwnAnswer:
    data, are_exact = described(run), stacked(run, "", "are_flips_exact").to_numpy()
    if not data:
        return _OwnAnswer()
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


def _list_cautions(run: Run) -> Iterator[str]:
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
