"""An audit's verdicts in words and as tables: one for each question."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from whycheck._errors import counted, joined, listed
from whycheck.explainers.controls import Constant
from whycheck.explainers.registry import CONTROLS
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.studies.audit.analysis import (
    asks_questions,
    by_row,
    described,
    has_classes,
    is_quantity,
    stacked,
)
from whycheck.studies.audit.cautions import failed_explainers, list_cautions
from whycheck.studies.audit.metrics import Question
from whycheck.studies.audit.standings import Standing, standings

_NO_LONGER_COMPUTED = (
    "An earlier release made this audit, and its single verdict is no longer computed. It may have "
    "taken 20 cluster centres for the background, so its Shapley values and behaviour scores may "
    "be far off. Audit the model again."
)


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
    return Verdict(findings, list(list_cautions(run)))


def recommended(run: Run, question: str) -> str | None:
    """Name the explainer to use for that question, if there is one."""
    if run.folder and not asks_questions(run):
        # The verdict is not computed again, but the table that it stored names its choice.
        with suppress(OSError, ValueError, LookupError):
            return str(pd.read_csv(run.folder / "worst_rows.csv")["explainer"][0])
    standing = standings(run).get(question)
    return standing.recommended if standing else None


def verdicts(run: Run) -> pd.DataFrame:
    """A row for each question, with the score of the explainer that is recommended."""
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
    """A row for each question and ranked explainer, from best to worst."""
    records = [
        (name, label, place, *standing.interval(label))
        for name, standing in standings(run).items()
        for label, place in standing.places.items()
    ]
    return pd.DataFrame(records, columns=["question", "explainer", "place", "score", "low", "high"])


def _call(run: Run, label: str) -> str:
    data, position = described(run), run.manifest.settings["explainers"].index(label)
    if "calls_toward" in data and (toward := _stored(run, label, "toward")):
        return str(data["calls_toward"][position, toward[0]])
    return str(data["calls"][position]) if "calls" in data else ""


def _finding(run: Run, standing: Standing) -> Finding:
    """Answer a question: with whycheck's own answer if it has one, then with those compared."""
    question = standing.question
    answer, calls = _own_answer(run, question.name), []
    if standing.scores.empty:
        sentences = [f"There is no verdict on the explainers: {_why_unscored(run, question)}."]
    elif standing.recommended is None:
        sentences = [_why_none_is_recommended(standing)]
    else:
        named = dict.fromkeys([standing.best[0], standing.recommended])
        sentences = [_name_the_best(standing), _describe_distance(run, standing)]
        sentences += [sentence for label in named for sentence in _name_fixed_class(run, label)]
        calls = [_call(run, label) for label in named]
    # Those that failed are named once, after all the questions.
    if lacking := sorted(set(standing.incomplete) - failed_explainers(run)):
        sentences.append(f"Not ranked, for lack of a score on some rows: {listed(lacking)}.")
    sentences.insert(0 if answer.leads else len(sentences), answer.sentence)
    calls.insert(0 if answer.leads else len(calls), answer.call)
    first, *rest = filter(None, sentences)
    return Finding([f"{question.asks} {first}", *rest], "\n".join(filter(None, calls)))


def _why_unscored(run: Run, question: Question) -> str:
    if by_row(run, "sparseness").dropna(subset=list(CONTROLS)).empty:
        return "no row has scores for both controls"
    if question.name == "changes":
        return "no change of class was found for any of the rows"
    return "no attribute moves the model's output"


def _why_none_is_recommended(standing: Standing) -> str:
    question, rows = standing.question, counted(len(standing.scores), "row")
    if not standing.places:
        return "There is no verdict on the explainers: none was ranked beside the controls."
    if abs(standing.estimate(Constant.name).mean - question.perfect) < question.margin:
        reason = "the same explanation for every row is as good as any"
    elif standing.placed("ruled out"):
        reason = "each is ruled out, or not shown to beat both controls"
    else:
        reason = "none is shown to beat both controls"
    return f"No explainer is recommended among those compared: over {rows}, {reason}."


def _name_the_best(standing: Standing) -> str:
    best, choice = standing.best, standing.recommended
    clauses = [f"{best[0]} is best" if len(best) == 1 else f"{joined(best)} tie for best"]
    if choice not in best:
        margin = standing.question.margin
        clauses.append(f"{choice} is within {margin} with under half the model calls")
    if rivals := sorted({*standing.placed("close", "undecided")} - {*best, choice}):
        clauses.append(f"{joined(rivals)} {'are' if rivals[1:] else 'is'} not shown to be behind")
    return f"Of those compared, {'; '.join(clauses)}."


def _name_fixed_class(run: Run, label: str) -> Iterator[str]:
    if toward := _stored(run, label, "toward"):
        name = described(run)["classes"][toward[0]]
        yield f"The values of {label} support the class `{name}` in every row, whatever its own."


def _stored(run: Run, label: str, name: str) -> list[Any]:
    """A single value that the explainer's parts may hold, from each that does."""
    parts = (part for part in run.parts if part.rows[0].explainer == label)
    return [part.arrays[name].item() for part in parts if name in part.arrays]


def _describe_distance(run: Run, standing: Standing) -> str:
    """Say how far the best explainer is from the exact answer."""
    label = standing.best[0]
    name, spec, estimate = standing.question.name, standing.question.spec, standing.estimate(label)
    rows, score = standing.scores.index.get_level_values(-1), f"{estimate.mean:{spec}}"
    # Rows that all agree give a t margin of 0, though others need not agree.
    if estimate.margin > 1e-9:
        score += f" ±{max(estimate.margin, 10.0**-standing.question.digits):{spec}}"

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
    data, outputs = described(run), _stored(run, label, "output")
    if "logit" in outputs:
        return " of the logit" if len(data.get("classes", ())) > 2 else " of the log-odds"
    if "raw" in outputs:
        return " of the raw score, before the model's log link"
    if not has_classes(run) or is_quantity(run):
        return ""
    return " of the margin" if data.get("unit") == "margin" else " of the probability"


def _percent(share: float) -> str:
    """Never rounded up to 100%, which would say that there is no exception."""
    return f"{share if share == 1 else min(share, 0.99):.0%}"


def _own_answer(run: Run, question: str) -> _OwnAnswer:
    data, are_exact = described(run), stacked(run, "", "are_flips_exact").to_numpy()
    if not data:
        return _OwnAnswer()
    if question == "contributed":
        gives = {
            "probability": "gives the exact values",
            "logit": "gives the exact values in log-odds",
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
