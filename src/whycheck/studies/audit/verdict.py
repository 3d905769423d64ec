"""An audit's verdicts in words and as tables: one for each question."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed
from whycheck.explainers.constant import Constant
from whycheck.explainers.registry import CONTROLS
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.studies.audit import single_verdict
from whycheck.studies.audit.analysis import (
    asks_questions,
    by_row,
    described,
    has_classes,
    is_quantity,
    stacked,
)
from whycheck.studies.audit.metrics import QUESTIONS, Question
from whycheck.studies.audit.standings import (
    Standing,
    flat_explainers,
    reversed_explainers,
    standings,
)

_FEW_ROWS = 10


def audit_verdict(run: Run) -> Verdict:
    if not asks_questions(run):
        return single_verdict.verdict(run)
    findings = [_finding(run, QUESTIONS[name], each) for name, each in standings(run).items()]
    return Verdict(findings, list(_cautions(run)))


def recommended(run: Run, question: str) -> str | None:
    """The explainer for that question; in a run with a single verdict, the one that it names."""
    if not asks_questions(run):
        return single_verdict.recommended(run)
    standing = standings(run).get(question)
    return standing.recommended if standing else None


def verdicts(run: Run) -> pd.DataFrame:
    """A row for each question, with the score of the explainer that is recommended."""
    records = []
    for name, standing in standings(run).items() if asks_questions(run) else ():
        record: dict[str, object] = {"question": name, "rows": 0}
        record["exact_call"] = _exact_answer(run, name)[1] or None
        if standing is not None:
            record["rows"] = len(standing.scores)
        if standing is not None and (choice := standing.recommended):
            record |= {"recommended": choice, "leader": standing.placed("leader")[0]}
            record |= {**_interval(standing, choice), "call": _call(run, choice)}
        records.append(record)
    columns = ["question", "recommended", "leader", "score", "low", "high", "rows"]
    return pd.DataFrame(records, columns=[*columns, "call", "exact_call"])


def places(run: Run) -> pd.DataFrame:
    """A row for each question and ranked explainer, from best to worst."""
    records = [
        {"question": name, "explainer": label, "place": place, **_interval(standing, label)}
        for name, standing in (standings(run).items() if asks_questions(run) else ())
        if standing is not None
        for label, place in standing.places.items()
    ]
    return pd.DataFrame(records, columns=["question", "explainer", "place", "score", "low", "high"])


def _interval(standing: Standing, label: str) -> dict[str, float]:
    return dict(zip(("score", "low", "high"), standing.interval(label), strict=True))


def _call(run: Run, label: str) -> str:
    data, position = described(run), run.manifest.settings["explainers"].index(label)
    if "calls_toward" in data and (toward := _stored(run, label, "toward")):
        return str(data["calls_toward"][position, toward[0]])
    return str(data["calls"][position]) if "calls" in data else ""


def _finding(run: Run, question: Question, standing: Standing | None) -> Finding:
    choice = standing.recommended if standing else None
    if standing is None:
        sentences = [f"{question.asks} There is no verdict: {_why_unscored(run, question)}."]
    elif not standing.places:
        sentences = [
            f"{question.asks} There is no verdict: no explainer was ranked beside the controls."
        ]
    elif choice:
        sentences = [f"{question.asks} Use {choice}.", *_about_choice(run, standing, choice)]
    else:
        sentences = [
            f"{question.asks} No explainer is recommended.",
            f"The score is the {question.axis}, and {question.perfect} is perfect. Over "
            f"{counted(len(standing.scores), 'row')}, the controls get "
            f"{_scores(standing, CONTROLS)}.",
            *_about_others(standing),
        ]
        if abs(standing.estimate(Constant.name).mean - question.perfect) < question.margin:
            sentences.insert(2, "So the same explanation for every row is as good as any here.")
    if standing is not None and standing.incomplete:
        lacking = listed(standing.incomplete)
        sentences.append(f"Not ranked, for lack of a score on some rows: {lacking}.")
    offer, exact_call = _exact_answer(run, question.name)
    calls = [choice and _call(run, choice), exact_call and f"{exact_call}  # whycheck's own answer"]
    return Finding([*sentences, offer] if offer else sentences, "\n".join(filter(None, calls)))


def _why_unscored(run: Run, question: Question) -> str:
    if by_row(run, "sparseness").dropna(subset=list(CONTROLS)).empty:
        return "no row has scores for both controls"
    if question.name == "changes":
        return "no change of class was found for any of the rows"
    return "no attribute moves the model's output"


def _scores(standing: Standing, labels: Iterable[str]) -> str:
    spec = standing.question.spec
    return ", ".join(f"{label} ({standing.estimate(label).mean:{spec}})" for label in labels)


def _about_choice(run: Run, standing: Standing, choice: str) -> Iterator[str]:
    question, (leader,) = standing.question, standing.placed("leader")
    yield f"Over {counted(len(standing.scores), 'row')}, {_distance(run, standing, choice)}."
    if toward := _stored(run, choice, "toward"):
        yield (
            f"Its values support the class `{described(run)['classes'][toward[0]]}` in every row. "
            "Read them so, whatever class a row is predicted to have."
        )
    yield f"It beats both controls: {_scores(standing, CONTROLS)}."
    if choice != leader:
        yield (
            f"The best score is that of {_scores(standing, [leader])}, but {choice} is shown to be "
            f"within {question.margin} of it, with under half the model calls."
        )
    yield from _about_others(standing)


def _stored(run: Run, label: str, name: str) -> list[Any]:
    """A single value that the explainer's parts may hold, from each that does."""
    parts = (part for part in run.parts if part.rows[0].explainer == label)
    return [part.arrays[name].item() for part in parts if name in part.arrays]


def _about_others(standing: Standing) -> Iterator[str]:
    question, choice = standing.question, standing.recommended
    groups = {
        f"Also within {question.margin} of the best": standing.placed("close"),
        "Too near to call on these rows": standing.placed("undecided"),
        "Behind": standing.placed("behind"),
        "Not shown to beat both controls": standing.placed("like a control"),
    }
    for title, labels in groups.items():
        if others := [label for label in labels if label != choice]:
            yield f"{title}: {_scores(standing, others)}."


def _distance(run: Run, standing: Standing, label: str) -> str:
    """How far an explainer is from the exact answer."""
    name, spec, own = standing.question.name, standing.question.spec, standing.estimate(label)
    rows, score = standing.scores.index.get_level_values(-1), f"{own.mean:{spec}}"
    # Rows that all agree give a t margin of 0, though others need not agree.
    if own.margin > 1e-9:
        score += f" ±{max(own.margin, 10.0**-standing.question.digits):{spec}}"

    def share(explainer: str, array: str) -> float:
        return float(stacked(run, explainer, array).reindex(rows).eq(True).mean().item())

    if name == "contributed":
        exact = "the exact Shapley values"
        if share(label, "is_contributed_exact") < 1:
            exact = f"a close estimate of {exact}"
        if "logit" in _stored(run, label, "output"):
            exact += (
                f" of the {'logit' if len(described(run).get('classes', ())) > 2 else 'log-odds'}"
            )
        elif "raw" in _stored(run, label, "output"):
            exact += " of the raw score, before the model's log link"
        elif has_classes(run) and not is_quantity(run):
            exact += (
                f" of the {'margin' if described(run).get('unit') == 'margin' else 'probability'}"
            )
        top = _percent(by_row(run, "same_top")[label].mean())
        return (
            f"its values have a cosine of {score} with {exact}, where 1 is a perfect match, and "
            f"the same largest attribute in {top} of rows"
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
        f"its ranking takes on average {score} more attributes to {goal} than {fewest}. It takes "
        f"no extra attribute in {best} of rows"
    )


def _percent(share: float) -> str:
    """Never rounded up to 100%, which would say that there is no exception."""
    return f"{share if share == 1 else min(share, 0.99):.0%}"


def _exact_answer(run: Run, question: str) -> tuple[str, str]:
    """What whycheck itself can say about that question, and the call. Either may be empty."""
    data, are_exact = described(run), stacked(run, "", "are_flips_exact").to_numpy()
    if not data:
        return "", ""
    if question == "contributed":
        output = str(data["exact_output"])
        unit = " in log-odds" if output == "logit" else ""
        text = f"whycheck can compute the exact values{unit}."
        if not output:
            text = (
                "Exact values of the model's output would cost too much here. In that unit, the "
                "reference is whycheck's own estimate, `shapley`, which is therefore not ranked."
            )
        return text, str(data["shapley_call"])
    if are_exact.any():
        answer = "a smallest change"
        if question == "suffices":
            answer = "a set that suffices whatever the other attributes are"
        limit = "" if are_exact.all() else ", as far as its budget goes"
        return f"whycheck can prove {answer}{limit}.", str(data["reasons_call"])
    if question == "changes" and len(are_exact):
        return "The truth about changes is partial: it rests on a search that is no proof.", ""
    return "", ""


def _about_rare_classes(run: Run) -> Iterator[str]:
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


def _cautions(run: Run) -> Iterator[str]:
    for label in reversed_explainers(run):
        yield (
            f"The signs of {label} appear to be reversed: on average, its values point against "
            "the Shapley values. It is ruled out as it stands."
        )
    if flat := flat_explainers(run):
        yield f"Ruled out, for giving every row the same numbers: {listed(flat)}."
    yield from _about_rare_classes(run)
    if not has_classes(run):
        yield (
            "The model gives a number, not a class, so what would change a decision and what "
            "suffices for it are not asked. If a decision rests on that number, give `threshold`."
        )
