"""Says which encoding answers each question best, and what to know before acting on that."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from whycheck._errors import joined, listed
from whycheck.fitting.families import BOOSTERS
from whycheck.plugins.specs import name_of
from whycheck.report.document import Finding, Verdict, capitalised
from whycheck.stats._means import CONFIDENCE, Estimate, estimate_over_splits, power_over_splits
from whycheck.stats._pairs import ALL, detected, find_beaten
from whycheck.stats._ranks import best_first, leaders, settled
from whycheck.studies.encodings.analysis import Scope, Scores, compare_pairs, trade_off
from whycheck.studies.encodings.metrics import BORDA, CLASSES, in_words
from whycheck.studies.tidy import select

TITLES = {
    "accuracy": "Accuracy",
    "global": "Global interpretability",
    "local": "Local interpretability",
    "tradeoff": "Trade-off",
}
_LARGE_TUNING_GAP = 0.1
_NEAR_CEILING, _LARGE_R2_GAP = 0.02, 0.1
_FEW_SPLITS, _MOST_LEADS = 5, 6
_WELL_BEYOND = 1.25

_POWER = 0.8
_NEVER_CUT = {"logistic", "linear", "forest", "boosting", *BOOSTERS}
_USUAL_SPLITS = 10
_SPLITS = (3, 4, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1_000)


def encodings_verdict(scores: Scores) -> Verdict:
    """Give a finding for each question."""
    scores, findings = Scores(scores.run, by_name=True), []
    if scores.splits.empty:
        findings.append(Finding(["No split is finished, so there is no verdict."]))
    else:
        pairs = _with_catches(scores, compare_pairs(scores))
        for question, title in TITLES.items():
            first, *rest = _answer(scores, question, select(pairs, question=question))
            findings.append(Finding([f"{title}: {first}", *rest, *_unranked(scores, question)]))
    return Verdict(findings, list(_cautions(scores)), is_list=True)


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
        digits = _decimals(worst["difference"])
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
    digits = min(_decimals(means.max() - means.min()), 4)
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
        yield " ".join(_unsettled(scores, scope, alike, question, len(pairs)))


def _behind_the_mean(scores: Scores, scopes: list[Scope], pairs: pd.DataFrame) -> Iterator[str]:
    """Say what a mean over models and tables hides: encodings it lacks, and gaps that differ."""
    pooled, *alone = scopes
    if not alone or (tests := pooled.rows_of(pairs)).empty:
        return
    ranked, somewhere = list(pooled.means.index), {e for each in alone for e in each.means.index}
    if absent := [name for name in scores.encodings if name in somewhere and name not in ranked]:
        yield f"That mean leaves out {listed(absent)}, for lack of a rank everywhere."
    if tests["p_value"].isna().any():
        return
    if len(detected(tests)):
        first, second = detected(tests)[["first", "second"]].iloc[0]
        by_lead = sorted(alone, key=lambda scope: scope.means[first] - scope.means[second])
        least, *_, most = (
            f"{s.means[first] - s.means[second]:z.3f} for {scores.place(s.dataset, s.model)}"
            for s in by_lead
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
    """Say what local fidelity measures here: the model's additivity, or SHAP's error too."""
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
    """Return each mean's distance from its ceiling, and whose it is."""
    return [
        (abs(shortfall), f"{scores.place(dataset, model)} with {encoding}")
        for dataset, model, fidelity in scores.cells(metric)
        for ceiling in [scores.cell(dataset, model, f"{metric}_ceiling")]
        for encoding, shortfall in (ceiling - fidelity).mean().dropna().items()
    ]


def _beats(tests: pd.DataFrame) -> str:
    """Word the leads. Of many, those that beat the same encodings share a clause, without gaps."""
    clauses: dict[tuple[str, str], list[str]] = {}
    is_brief = len(tests) > _MOST_LEADS
    for name, rows in tests.groupby("first", sort=False):
        gaps = " and ".join(f"{test['second']} {_by(test)}" for _, test in rows.iterrows())
        beaten, catch = joined(list(rows["second"])) if is_brief else gaps, rows["catch"].iloc[0]
        alone = "" if is_brief and not catch else str(name)
        clauses.setdefault((beaten + catch, alone), []).append(str(name))
    text = "; ".join(
        f"{joined(names)} {'beats' if len(names) == 1 else 'beat'} {beaten}"
        for (beaten, _), names in clauses.items()
    )
    return f"{text} (the table `comparisons` has the gaps)" if is_brief else text


def _by(test: "pd.Series[Any]") -> str:
    digits = _decimals(test["difference"])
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


def _cautions(scores: Scores) -> Iterator[str]:
    if scores.splits.min() == 1:
        yield (
            "One split cannot support a ranking, an interval or a test: another split often names "
            "another winner. Its places and groups describe this split only. Use --splits 10."
        )
    elif scores.splits.min() < _FEW_SPLITS:
        yield f"From {scores.splits.min()} splits, any count of splits or rows is a rough guess."
    for dataset, rows in scores.run.table.groupby("dataset"):
        where = f"on {dataset}, " if len(scores.datasets) > 1 else ""
        for text in _about_models(scores, str(dataset), rows):
            yield f"Warning: {where}{text}"


def _about_models(scores: Scores, dataset: str, results: pd.DataFrame) -> Iterator[str]:
    def those(encodings_of: Callable[[str], Iterable[str]]) -> str:
        by_model = {model: sorted(set(encodings_of(model))) for model in scores.models}
        return ", ".join(f"{model} ({listed(names)})" for model, names in by_model.items() if names)

    baseline = select(results, model=CLASSES.baseline, metric="accuracy")
    majority = baseline.set_index("repeat")["value"]

    def no_more_accurate(model: str) -> Iterable[str]:
        leads = scores.cell(dataset, model, "accuracy").sub(majority, axis=0).mean()
        return leads.index[settled(leads.to_numpy(np.float64)) <= 0]

    def overtuned(model: str) -> Iterable[str]:
        tuned = scores.cell(dataset, model, "tuning_score").mean()
        excess = tuned - scores.cell(dataset, model, scores.settings["tune_for"]).mean()
        return excess.index[excess > _LARGE_TUNING_GAP]

    if broken := those(lambda model: select(results, status="failed", model=model)["encoding"]):
        yield f"these failed in some or all splits: {broken}."
    if weak := those(no_more_accurate):
        yield (
            f"always naming the majority class is right in {majority.mean():.1%} of "
            f"test rows, and these do no better: {weak}."
        )
    if weak := those(lambda model: scores.guessing[dataset, model]):
        yield (
            f"these are not shown to beat the {scores.kind.baseline} baseline in "
            f"{in_words(scores.accuracy)}, so they win nothing: {weak}."
        )
    if hopeful := those(overtuned):
        yield (
            f"the tuning score is over {_LARGE_TUNING_GAP} above the test score for {hopeful}. "
            "Trust the test score."
        )


def _unsettled(
    scores: Scores, scope: Scope, alike: list[str], question: str, tests: int
) -> Iterator[str]:
    """Say how far apart these encodings may truly be, and what it takes to find half that gap.

    `tests` is the number that Holm's correction spans.
    """
    metric = scores.decides[question]
    gaps = [list(map(settled, scope.gaps(*pair))) for pair in permutations(alike, 2)]
    if not np.concatenate([each for pair in gaps for each in pair]).any():
        yield "They score the same in every split."
        return
    # The largest upper bound needs no correction: it fails only if that of the largest gap does.
    estimates = (estimate_over_splits(pair, scores.overlap) for pair in gaps)
    widest = max(estimates, key=lambda each: each.mean + each.margin)
    reach = widest.mean + widest.margin
    largest_possible = scope.widest_gap(scores, metric) if metric == BORDA else 1
    # A gap that is the same in every split gives no spread to go by.
    if reach >= largest_possible or np.isclose(widest.error, 0, atol=1e-12):
        yield "So few splits could miss a gap of any size."
        return
    digits = _decimals(reach)
    bound = math.ceil(reach * 10**digits) / 10**digits
    subject = "A mean gap" if scope.model == ALL else "A gap"
    among = "" if len(alike) == len(scope.means) else f" among {listed(alike)}"
    yield f"{subject} above {bound:.{digits}f}{among} is ruled out."
    if metric == BORDA:
        return  # Points are ranks, whose spread need not shrink with more rows.
    needs = _needs(scores, scope, widest, reach / 2, (1 - CONFIDENCE) / tests, question)
    yield f"To detect one of {reach / 2:.{digits}f} would take {needs}."


def _needs(
    scores: Scores, scope: Scope, estimate: Estimate, gap: float, level: float, question: str
) -> str:
    """Name the splits, or rows, with which the test would find that gap four times in five."""
    splits = min(map(len, scope.tables))
    power = partial(power_over_splits, splits=splits, overlap=scores.overlap, gap=gap, level=level)
    planned = max(splits, _USUAL_SPLITS)

    def lack(log_factor: float) -> float:
        # The variance of a score falls in proportion to the rows that it is measured on.
        smaller = replace(estimate, error=estimate.error / math.exp(log_factor / 2))
        return _POWER - power(smaller, planned=planned)

    enough = next((n for n in _SPLITS if n > splits and power(estimate, planned=n) >= _POWER), 0)
    if lack(0) <= 0:
        return f"about {enough or planned:,} splits"
    factor = math.exp(brentq(lack, 0, math.log(100), xtol=1e-3))
    if len(scope.tables) == 1 and len(scores.facts):
        named = scores.splits.index[0] if scope.dataset == ALL else scope.dataset
        rows = f"about {_rounded(factor * scores.facts['rows'].to_dict()[named]):,.0f} rows"
    else:
        rows = f"about {_rounded(factor):g} times the rows"
    if planned > splits:
        rows += f" and {planned} splits"
    raised = ["--sample"] if _would_be_cut(scores, scope, factor) else []
    if raised := raised + (["--max-rows"] if question == "local" else []):
        rows += f", with {' and '.join(raised)} raised to match"
    if enough:
        return f"about {enough:,} splits, or {rows}"
    return f"{rows}; more splits alone cannot do it, since they share rows"


def _would_be_cut(scores: Scores, scope: Scope, factor: float) -> bool:
    """Tell whether the same command might sample so many times the rows down again."""
    if scores.facts.empty:
        return False
    facts, sample = scores.facts, scores.settings["sample"]
    usable = facts["rows_read"] - facts["rows_incomplete"] - facts["rows_in_small_classes"]
    models = scores.models if scope.model == ALL else [scope.model]
    may_be_slow = any(name_of(model) not in _NEVER_CUT for model in models)
    is_cut = (facts["rows"] < usable).any()
    return bool(is_cut or (may_be_slow and factor * facts["rows"].max() > sample))


def _decimals(gap: float) -> int:
    """Count the decimals that show two digits of a gap: at least 3, and at most 6."""
    return min(max(3, 1 - math.floor(math.log10(gap))), 6) if gap > 1e-9 else 3


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
