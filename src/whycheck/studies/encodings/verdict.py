"""Says which encoding answers each question best, and what to know before acting on that."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import listed
from whycheck.report.document import Finding, Verdict, capitalised
from whycheck.runs.run import Run
from whycheck.stats._pairs import detected, find_beaten
from whycheck.stats._ranks import best_first, leaders, settled
from whycheck.studies.encodings.analysis import ALL, Scope, Scores, compare_pairs, trade_off
from whycheck.studies.encodings.metrics import BASELINE, in_words
from whycheck.studies.encodings.power import decimals, unsettled
from whycheck.studies.tidy import select

TITLES = {
    "accuracy": "Accuracy",
    "global": "Global interpretability",
    "local": "Local interpretability",
    "tradeoff": "Trade-off",
}
LARGE_TUNING_GAP = 0.1
_NEAR_CEILING, _LARGE_R2_GAP = 0.02, 0.1
_FEW_SPLITS = 5
_WELL_BEYOND = 1.25


def encodings_verdict(run: Run) -> Verdict:
    """Give a finding for each question."""
    scores, findings = Scores(run, by_name=True), []
    if scores.splits.empty:
        findings.append(Finding(["No split is finished, so there is no verdict."]))
    else:
        pairs = _with_catches(scores, compare_pairs(scores))
        for question, title in TITLES.items():
            first, *rest = _answer(scores, question, select(pairs, question=question))
            findings.append(Finding([f"{title}: {first}", *rest, *_unranked(scores, question)]))
    return Verdict(findings, list(_cautions(run, scores)), is_list=True)


def _with_catches(scores: Scores, pairs: pd.DataFrame) -> pd.DataFrame:
    """Add `catch`: what must be said about accuracy in any sentence that reports a pair's lead."""
    means = {(scope.dataset, scope.model): scope.means for scope in scores.scopes(scores.accuracy)}
    losses = detected(select(pairs, question="accuracy"))

    def catch(question: str, dataset: str, model: str, encoding: str) -> str:
        if question == "accuracy":
            guesses = _only_guesses(scores, dataset, model, encoding)
            return ", but is not shown to beat the baseline" if guesses else ""
        lost = select(losses, second=encoding)
        here = select(lost, dataset=dataset, model=model)
        # A mean over models and tables also answers for each of them.
        lost = lost if model == ALL and here.empty else here
        if lost.empty:
            return ""
        worst = lost.iloc[settled(lost["difference"].to_numpy()).argmax()]
        key = worst["dataset"], worst["model"]
        where = "" if key == (dataset, model) else f" for {scores.place(*key)}"
        digits = decimals(worst["difference"])
        return (
            f", but its {in_words(scores.accuracy)} is detectably worse{where}: "
            f"{means[key][encoding]:.{digits}f} against {means[key][worst['first']]:.{digits}f} "
            f"with {worst['first']}"
        )

    leads = pairs[["question", "dataset", "model", "first"]].itertuples(index=False)
    return pairs.assign(catch=[catch(*lead) for lead in leads])


def _only_guesses(scores: Scores, dataset: str, model: str, encoding: str) -> bool:
    """Tell whether the encoding has no model that is shown to beat the baseline, there."""
    keys = product(scores.datasets, scores.models) if model == ALL else [(dataset, model)]
    fitted = [key for key in keys if encoding in scores.cell(*key, scores.accuracy)]
    return all(encoding in scores.guessing[key] for key in fitted)


def _answer(scores: Scores, question: str, pairs: pd.DataFrame) -> Iterator[str]:
    scopes = scores.scopes(scores.decides[question])
    if not scopes:
        yield "no encoding can be ranked, so there is no verdict."
        return
    if scopes[0].model == ALL and len(scopes[0].means) == 1 and len(pairs):
        scopes = scopes[1:]
    together = len(scopes) == 1 or scopes[0].model == ALL
    overall = scopes[0].rows_of(pairs)
    if together:
        yield from _overall(scores, scopes[0], pairs, question)
        yield from _behind_the_mean(scores, scopes, pairs)
    else:
        yield "no two encodings are ranked everywhere, so there is no overall ranking."
    for scope in scopes[together:]:
        tests, where = scope.rows_of(pairs), scores.place(scope.dataset, scope.model)
        if together and tests["p_value"].isna().all():
            continue
        if len(tests) > (len(overall) if together else 0):
            # It ranks an encoding that the others lack, such as `native`.
            yield f"For {where}, {' '.join(_overall(scores, scope, pairs, question))}"
            continue
        news = detected(tests)
        if together:
            known = detected(overall).set_index(["first", "second"]).index
            news = news[~news.set_index(["first", "second"]).index.isin(known)]
        if len(news):
            yield f"For {where}, {_beats(news)}."
    if question == "tradeoff" and together and len(overall):
        front = scopes[0].rows_of(trade_off(scores))
        names = listed(front.loc[front["unbeaten"], "encoding"])
        yield f"Not beaten on all three mean errors by any other: {names}."
    if question == "local":
        yield from _about_ceiling(scores)


def _overall(scores: Scores, scope: Scope, pairs: pd.DataFrame, question: str) -> Iterator[str]:
    means, tests = best_first(scope.means), scope.rows_of(pairs)
    digits = min(decimals(means.max() - means.min()), 4)
    shown = ", ".join(f"{name} {mean:.{digits}f}" for name, mean in means.items())
    best, leads = leaders(means), detected(tests)
    alike = [name for name in means.index if name not in find_beaten(tests, best)]
    if tests.empty:
        yield f"only {best[0]} is ranked, so there is nothing to compare."
    elif tests["p_value"].isna().any():
        alike = []
        yield "no winner can be named from one split."
    elif leads.empty:
        yield "no detectable difference."
    elif len(alike) > 1:
        yield f"{_beats(leads)}."
        if len(best) > 1:
            yield f"These tie for the highest mean: {listed(best)}."
        if close := alike[len(best) :]:
            yield f"{listed(best)} cannot be told apart from {listed(close)}."
    else:
        closest = select(leads, first=best, second=leaders(means.iloc[1:]))
        guesses = _only_guesses(scores, scope.dataset, scope.model, best[0])
        yield f"{'no encoding' if guesses else best[0]} wins: {_beats(closest)}."
    yield f"{capitalised(in_words(scores.decides[question]))}: {shown}."
    if len(alike) > 1:
        yield " ".join(unsettled(scores, scope, alike, question, len(pairs)))


def _behind_the_mean(scores: Scores, scopes: list[Scope], pairs: pd.DataFrame) -> Iterator[str]:
    """What a mean over models and tables hides: encodings that it lacks, and gaps that differ."""
    pooled, *alone = scopes
    if not alone or (tests := pooled.rows_of(pairs)).empty:
        return
    ranked, somewhere = list(pooled.means.index), {e for each in alone for e in each.means.index}
    if absent := [each for each in scores.encodings if each in somewhere and each not in ranked]:
        yield f"That mean leaves out {listed(absent)}, for lack of a rank everywhere."
    if tests["p_value"].isna().any():
        return
    if len(detected(tests)):
        first, second = detected(tests)[["first", "second"]].iloc[0]
        gaps = [(each.means[first] - each.means[second], each) for each in alone]
        least, *_, most = (
            f"{gap:z.3f} for {scores.place(each.dataset, each.model)}"
            for gap, each in sorted(gaps, key=lambda each: each[0])
        )
        yield f"The lead of {first} over {second} runs from {least} to {most}."
        return
    apart = select(pairs[pairs["model"] != ALL], first=ranked, second=ranked)
    widest = apart.iloc[int(apart["difference"].argmax())]
    # A gap that is detected has a sentence of its own.
    is_told = widest.name in detected(apart).index
    if widest["difference"] > _WELL_BEYOND * tests["high"].max() and not is_told:
        yield (
            f"For {scores.place(widest['dataset'], widest['model'])} alone, a larger gap is "
            f"not ruled out: {widest['first']} leads {widest['second']} {_by(widest)}, though with "
            "so many comparisons that could be chance."
        )


def _about_ceiling(scores: Scores) -> Iterator[str]:
    """What local fidelity measures in this run: the model's additivity, or SHAP's error too."""
    if not (shortfalls := _shortfalls(scores, "local_fidelity")):
        return
    largest, where = max(shortfalls)
    if largest <= _NEAR_CEILING:
        yield (
            f"Every mean lies within {math.ceil(1000 * largest) / 1000:.3f} of that of the best "
            "additive fit, so this score mostly tells how additive the model is, not how good its "
            "SHAP values are."
        )
        largest, where = max(_shortfalls(scores, "local_r2"), default=(0, ""))
        if largest > _LARGE_R2_GAP:
            yield (
                "It judges only the order of the outputs. In R², which judges their size too, "
                f"{where} falls {largest:.2f} short of that fit."
            )
    else:
        yield (
            f"The mean for {where} lies {largest:.3f} from that of the best additive fit, so this "
            "score tells both how additive the model is and how far SHAP values miss that fit."
        )


def _shortfalls(scores: Scores, metric: str) -> list[tuple[float, str]]:
    """Each mean's distance from its ceiling, and whose it is."""
    return [
        (abs(shortfall), f"{scores.place(dataset, model)} with {encoding}")
        for dataset, model, fidelity in scores.cells(metric)
        for ceiling in [scores.cell(dataset, model, f"{metric}_ceiling")]
        for encoding, shortfall in (ceiling - fidelity).mean().dropna().items()
    ]


def _beats(tests: pd.DataFrame) -> str:
    def leads(name: object, rows: pd.DataFrame) -> str:
        beaten = " and ".join(f"{test['second']} {_by(test)}" for _, test in rows.iterrows())
        return f"{name} beats {beaten}{rows['catch'].iloc[0]}"

    return "; ".join(leads(*group) for group in tests.groupby("first", sort=False))


def _by(test: "pd.Series[Any]") -> str:
    digits = decimals(test["difference"])
    gap, low, high = (f"{test[name]:z.{digits}f}" for name in ("difference", "low", "high"))
    if np.isclose(test["low"], test["high"], rtol=0, atol=1e-9):
        return f"by {gap} in every split"
    return f"by {gap} (95% interval {low} to {high})"


def _unranked(scores: Scores, question: str) -> Iterator[str]:
    """Name each encoding that the question does not rank, with the reason."""
    unscored: dict[str, list[str]] = {}
    guessing: dict[str, list[str]] = {}
    for dataset, model in product(scores.splits.index, scores.models):
        ranked = scores.ranked(dataset, model, scores.decides[question])
        fitted = scores.cell(dataset, model, scores.accuracy)
        # An encoding that was not fitted is named once, unless that leaves the model with none.
        entered = scores.encodings if question == "accuracy" or fitted.empty else list(fitted)
        absent = [str(name) for name in entered if name not in ranked]
        where = scores.place(dataset, model)
        guessing[where] = [name for name in absent if name in scores.guessing[dataset, model]]
        unscored[where] = [name for name in absent if name not in guessing[where]]
    for reason, by_place in (
        ("for lack of a score on some splits", unscored),
        ("as the model is not shown to beat the baseline", guessing),
    ):
        if named := [f"{listed(names)} for {where}" for where, names in by_place.items() if names]:
            yield f"Not ranked, {reason}: {'; '.join(named)}."


def _cautions(run: Run, scores: Scores) -> Iterator[str]:
    if len(scores.splits) and scores.splits.min() == 1:
        yield (
            "One split cannot support a ranking, an interval or a test: another split often names "
            "another winner. Its places and groups describe this split only. Use --splits 10."
        )
    elif len(scores.splits) and scores.splits.min() < _FEW_SPLITS:
        yield f"From {scores.splits.min()} splits, any count of splits or rows is a rough guess."
    for dataset, rows in run.table.groupby("dataset"):
        where = f"on {dataset}, " if len(scores.datasets) > 1 else ""
        for text in _about_models(scores, str(dataset), rows):
            yield f"Warning: {where}{text}"


def _about_models(scores: Scores, dataset: str, results: pd.DataFrame) -> Iterator[str]:
    def those(encodings_of: Callable[[str], Iterable[str]]) -> str:
        by_model = {model: sorted(set(encodings_of(model))) for model in scores.models}
        return ", ".join(f"{model} ({listed(names)})" for model, names in by_model.items() if names)

    majority = select(results, model=BASELINE, metric="accuracy").set_index("repeat")["value"]

    def no_more_accurate(model: str) -> Iterable[str]:
        leads = scores.cell(dataset, model, "accuracy").sub(majority, axis=0).mean()
        return leads.index[settled(leads.to_numpy(np.float64)) <= 0]

    def overtuned(model: str) -> Iterable[str]:
        tuned = scores.cell(dataset, model, "tuning_score").mean()
        excess = tuned - scores.cell(dataset, model, scores.settings["tune_for"]).mean()
        return excess.index[excess > LARGE_TUNING_GAP]

    if broken := those(lambda model: select(results, status="failed", model=model)["encoding"]):
        yield f"these failed in some or all splits: {broken}."
    if weak := those(no_more_accurate):
        yield (
            f"always naming the majority class is right in {majority.mean():.1%} of "
            f"test rows, and these do no better: {weak}."
        )
    if weak := those(lambda model: scores.guessing[dataset, model]):
        yield (
            "these are not shown to beat the majority baseline in "
            f"{in_words(scores.accuracy)}, so they win nothing: {weak}."
        )
    if hopeful := those(overtuned):
        yield (
            f"the tuning score is over {LARGE_TUNING_GAP} above the test score for {hopeful}. "
            "Trust the test score."
        )
