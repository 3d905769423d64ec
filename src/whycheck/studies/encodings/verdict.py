"""Says which encoding answers each question best, and what to know before acting on that."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import listed
from whycheck.report.document import Finding, Verdict
from whycheck.runs.run import Run
from whycheck.stats._means import CONFIDENCE, corrected_p_value
from whycheck.studies.encodings.analysis import ALL, Scope, Scores, compare_pairs, trade_off
from whycheck.studies.encodings.metrics import BASELINE, as_title, in_words
from whycheck.studies.encodings.power import decimals, unsettled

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
    """A finding for each question."""
    scores, findings = Scores(run), []
    if scores.splits.empty:
        findings.append(Finding(["No split is finished, so there is no verdict."]))
    else:
        pairs = compare_pairs(scores)
        for question, title in TITLES.items():
            first, *rest = _answer(scores, question, pairs[pairs["question"] == question])
            findings.append(Finding([f"{title}: {first}", *rest]))
    return Verdict(findings, list(_cautions(run, scores)), is_list=True)


def _answer(scores: Scores, question: str, pairs: pd.DataFrame) -> Iterator[str]:
    scopes = scores.scopes(scores.decides[question])
    if not scopes:
        yield "no encoding has a score on every split, so there is no verdict."
        return
    if scopes[0].model == ALL and len(scopes[0].means) == 1 and len(pairs):
        scopes = scopes[1:]
    together = len(scopes) == 1 or scopes[0].model == ALL
    overall = _tests_in(scopes[0], pairs)
    if together:
        yield from _overall(scores, scopes[0], pairs, question)
        yield from _behind_the_mean(scores, scopes, pairs)
    else:
        yield "no two encodings have scores everywhere, so there is no overall ranking."
    for scope in scopes[together:]:
        tests, where = _tests_in(scope, pairs), place_of(scores, scope.dataset, scope.model)
        if len(tests) > (len(overall) if together else 0):
            # It ranks an encoding that the others lack, such as `native`.
            yield f"For {where}, {' '.join(_overall(scores, scope, pairs, question))}"
            continue
        news = tests[_is_found(tests)]
        if together:
            known = overall[_is_found(overall)].set_index(["first", "second"]).index
            news = news[~news.set_index(["first", "second"]).index.isin(known)]
        if len(news):
            yield f"For {where}, {_beats(news)}."
    if question == "tradeoff" and together and len(overall):
        front = trade_off(scores).head(len(scopes[0].means))
        names = listed(front.loc[front["unbeaten"], "encoding"])
        yield f"Not beaten on all three mean errors by any other: {names}."
    if question == "local":
        yield from _about_ceiling(scores)
    unranked = list(_unranked(scores, scores.decides[question]))
    if question != "accuracy":
        # Where no model was fitted, saying so once is enough.
        unfitted = set(_unranked(scores, scores.decides["accuracy"]))
        unranked = [each for each in unranked if each not in unfitted]
    if unranked:
        yield f"Not ranked, for lack of a score on some splits: {'; '.join(unranked)}."


def _overall(scores: Scores, scope: Scope, pairs: pd.DataFrame, question: str) -> Iterator[str]:
    means, tests = scope.means.sort_values(ascending=False, kind="stable"), _tests_in(scope, pairs)
    digits = min(decimals(means.max() - means.min()), 4)
    shown = ", ".join(f"{name} {mean:.{digits}f}" for name, mean in means.items())
    alike: list[str] = []
    best, found = means.index[0], _is_found(tests)
    if tests.empty:
        yield f"only {best} is ranked, so there is nothing to compare."
    elif tests["p_value"].isna().any():
        yield "no winner can be named from one split."
    elif found[tests["first"] == best].all():
        yield f"{best} wins: {_beats(tests.head(1))}."
    elif found.any():
        tied = tests.loc[(tests["first"] == best) & ~found, "second"]
        yield f"{_beats(tests[found])}. {best} cannot be told apart from {listed(tied)}."
        alike = [best, *tied]
    else:
        yield "no detectable difference."
        alike = list(means.index)
    yield f"{as_title(scores.decides[question])}: {shown}."
    if alike:
        yield " ".join(unsettled(scores, scope, alike, question, len(pairs)))


def _behind_the_mean(scores: Scores, scopes: list[Scope], pairs: pd.DataFrame) -> Iterator[str]:
    """What a mean over models and tables hides: encodings that it lacks, and gaps that differ."""
    pooled, *alone = scopes
    if not alone or (tests := _tests_in(pooled, pairs)).empty:
        return
    ranked, somewhere = list(pooled.means.index), {e for each in alone for e in each.means.index}
    if absent := [each for each in scores.encodings if each in somewhere and each not in ranked]:
        yield f"That mean leaves out {listed(absent)}, for lack of scores everywhere."
    if tests["p_value"].isna().any():
        return
    if _is_found(tests).any():
        first, second = tests.loc[_is_found(tests), ["first", "second"]].iloc[0]
        gaps = [(each.means[first] - each.means[second], each) for each in alone]
        least, *_, most = (
            f"{gap:z.3f} for {place_of(scores, each.dataset, each.model)}"
            for gap, each in sorted(gaps, key=lambda each: each[0])
        )
        yield f"The lead of {first} over {second} runs from {least} to {most}."
        return
    own = pairs[(pairs["model"] != ALL) & pairs[["first", "second"]].isin(ranked).all(axis=1)]
    place = int(own["difference"].argmax())
    widest = own.iloc[place]
    # A gap that is detected has a sentence of its own.
    if widest["difference"] > _WELL_BEYOND * tests["high"].max() and not _is_found(own).iloc[place]:
        yield (
            f"For {place_of(scores, widest['dataset'], widest['model'])} alone, a larger gap is "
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
        (abs(shortfall), f"{place_of(scores, dataset, model)} with {encoding}")
        for dataset, model, fidelity in scores.cells(metric)
        for ceiling in [scores.cell(dataset, model, f"{metric}_ceiling")]
        for encoding, shortfall in (ceiling - fidelity).mean().dropna().items()
    ]


def _beats(tests: pd.DataFrame) -> str:
    return "; ".join(f"{t['first']} beats {t['second']} {_by(t)}" for _, t in tests.iterrows())


def _by(test: "pd.Series[Any]") -> str:
    digits = decimals(test["difference"])
    gap, low, high = (f"{test[name]:z.{digits}f}" for name in ("difference", "low", "high"))
    if np.isclose(test["low"], test["high"], rtol=0, atol=1e-9):
        return f"by {gap} in every split"
    return f"by {gap} (95% interval {low} to {high})"


def _tests_in(scope: Scope, pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[(pairs["dataset"] == scope.dataset) & (pairs["model"] == scope.model)]


def _is_found(tests: pd.DataFrame) -> "pd.Series[bool]":
    return tests["holm_p_value"] < 1 - CONFIDENCE


def _unranked(scores: Scores, metric: str) -> Iterator[str]:
    for dataset in scores.splits.index:
        for model in scores.models:
            ranked = scores.cell(dataset, model, metric)
            if absent := [each for each in scores.encodings if each not in ranked]:
                yield f"{listed(absent)} for {place_of(scores, dataset, model)}"


def place_of(scores: Scores, dataset: str, model: str) -> str:
    return f"{model} on {dataset}" if len(scores.datasets) > 1 else model


def _cautions(run: Run, scores: Scores) -> Iterator[str]:
    if len(scores.splits) and scores.splits.min() == 1:
        yield (
            "One split cannot support a ranking, an interval or a test: another split often names "
            "another winner. Its places and groups describe this split only. Use --splits 10."
        )
    elif len(scores.splits) and scores.splits.min() < _FEW_SPLITS:
        yield f"From {scores.splits.min()} splits, any count of splits or rows is a rough guess."
    baselines = run.table[run.table["model"] == BASELINE]
    for dataset, rows in baselines.groupby("dataset", sort=False):
        baseline = rows.pivot(index="repeat", columns="metric", values="value")
        where = f"on {dataset}, " if len(scores.datasets) > 1 else ""
        for text in _about_models(scores, str(dataset), baseline):
            yield f"Warning: {where}{text}"


def _about_models(scores: Scores, dataset: str, baseline: pd.DataFrame) -> Iterator[str]:
    decisive = scores.decides["accuracy"]

    def those(metric: str, at_fault: Callable[[str, "pd.Series[float]"], bool]) -> str:
        found = {
            model: [str(name) for name, values in frame.items() if at_fault(model, values)]
            for model in scores.models
            for frame in [scores.cell(dataset, model, metric)]
        }
        return ", ".join(f"{model} ({listed(names)})" for model, names in found.items() if names)

    def lead(values: "pd.Series[float]", metric: str) -> "pd.Series[float]":
        return (values - baseline[metric]).dropna()

    def no_more_accurate(model: str, values: "pd.Series[float]") -> bool:
        return bool(np.round(lead(values, "accuracy").mean(), 12) <= 0)

    def guesses(model: str, values: "pd.Series[float]") -> bool:
        gaps = np.asarray(lead(values, decisive), dtype=np.float64)
        return gaps.mean() <= 0 or corrected_p_value([gaps], scores.overlap) >= 1 - CONFIDENCE

    def overtuned(model: str, values: "pd.Series[float]") -> bool:
        tested = scores.cell(dataset, model, scores.settings["tune_for"])[values.name]
        return bool(values.mean() - tested.mean() > LARGE_TUNING_GAP)

    if weak := those("accuracy", no_more_accurate):
        yield (
            f"always naming the majority class is right in {baseline['accuracy'].mean():.1%} of "
            f"test rows, and these do no better: {weak}."
        )
    if weak := those(decisive, guesses):
        yield (
            f"these are not shown to beat the majority baseline in {in_words(decisive)}: {weak}. "
            "A faithful explanation of such a model may explain only noise."
        )
    if hopeful := those("tuning_score", overtuned):
        yield (
            f"the tuning score is over {LARGE_TUNING_GAP} above the test score for {hopeful}. "
            "Trust the test score."
        )
