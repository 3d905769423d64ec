"""A benchmark's verdict: which explainers lead, which are detectably behind, and which failed."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd

from whycheck._errors import counted, joined, listed, percent
from whycheck.report.document import Finding, Verdict
from whycheck.report.scores import Score
from whycheck.stats._pairs import compare_pairs, find_beaten
from whycheck.stats._ranks import best_first, leaders
from whycheck.studies.bench import analysis
from whycheck.studies.bench.analysis import FOLD, pooled
from whycheck.studies.contenders import describe_budgets, is_contender
from whycheck.studies.tidy import select

_Values: TypeAlias = "pd.Series[float]"
_LARGE_GAP = 0.05
_DECIDING = ("exact_match", "pair_auc", "sufficient", "minimal")
_NOTHING = "Nothing was scored, so there is no verdict."


def bench_verdict(table: pd.DataFrame) -> Verdict:
    """Give a finding for each combination of model, encoding and players, and kind of explanation.

    `table` is the annotated results. Names are sorted wherever scores do not order them, so listing
    them otherwise changes nothing.
    """
    chance, findings = analysis.facts(table, "chance"), []
    deciding = table[table["explainer"].ne("") & table["metric"].isin(_DECIDING)]
    for setup, cells in deciding.groupby("setup"):
        paragraphs = list(_of_pairs_and_sets(cells))
        matches = select(cells, metric="exact_match")
        calls = analysis.calls_per_row(select(table, setup=setup))
        if matches["value"].count() or not paragraphs:
            paragraphs.insert(0, _of_attributions(matches, chance, calls))
        paragraphs[-1] += _setbacks(cells)
        for first, *rest in paragraphs:
            findings.append(Finding([f"With {setup!s}: {first}" if setup else first, *rest]))
    return Verdict(findings or [Finding([_NOTHING])])


def _setbacks(cells: pd.DataFrame) -> Iterator[str]:
    """Name the folds that had no model to explain, and each explainer that lacks another fold."""
    folds = cells.drop_duplicates(FOLD)
    if len(empty := folds[folds["rows"] == 0]):
        names = listed(f"`{name}`" for name in sorted(set(empty["dataset"])))
        cause = "fitting failed" if empty["status"].eq("failed").any() else "no row was explained"
        yield f"Left out, as {cause}: {len(empty)} of {counted(len(folds), 'fold')}, on {names}."
    usable = counted(len(folds) - len(empty), "fold")
    stopped = cells[cells["rows"].gt(0) & cells["status"].ne("ok")]
    for status, rows in stopped.drop_duplicates([*FOLD, "explainer"]).groupby("status"):
        counts = rows.groupby("explainer").size()
        for count in sorted(set(counts), reverse=True):
            names = ", ".join(counts.index[counts == count])
            yield f"{str(status).capitalize()} in {count} of {usable}: {names}."


def _of_pairs_and_sets(cells: pd.DataFrame) -> Iterator[list[str]]:
    def means(metric: str) -> dict[str, str]:
        """Give each explainer's mean, best first, with the folds it rests on if it lacks some."""
        by_label = select(cells, metric=metric).groupby("explainer")
        scores = {str(label): Score.of(rows, pooled) for label, rows in by_label}
        ranked = best_first(pd.Series({k: v.mean for k, v in scores.items()}, dtype=np.float64))
        texts = {}
        for label, share in ranked.dropna().items():
            folds = scores[str(label)].coverage()
            texts[str(label)] = f"{percent(share)}%" + (f" on {folds} folds" if folds else "")
        return texts

    if pairs := means("pair_auc"):
        shares = ", ".join(f"{label} ({share})" for label, share in pairs.items())
        yield [
            f"How often a pair that interacts in the rule outranks one that does not: {shares}.",
            "Guessing gives 50%.",
        ]
    sufficient = means("sufficient")
    for label, share in means("minimal").items():
        yield [
            f"Rows in which the set of {label} is sufficient: {sufficient[label]}; and also "
            f"minimal: {share}."
        ]


def _of_attributions(cells: pd.DataFrame, chance: _Values, calls: _Values) -> list[str]:
    if (scores := analysis.paired_scores(cells)).index.empty:
        return [_NOTHING]
    contenders = sorted(filter(is_contender, cells["explainer"].unique()))
    complete = [label for label in contenders if label in scores]
    noun = "network" if (cells["model"] == "mlp").all() else "model"
    pairs = compare_pairs(analysis.measure_leads(cells))
    sentences = list(_ranking(scores[complete], pairs, chance, calls, noun)) if complete else []
    if len(complete) < len(contenders):
        sentences.append(f"An explainer that lacks a score on some {noun}s is not ranked.")
    return sentences or ["No explainer in this run is ranked."]


def _ranking(
    scores: pd.DataFrame, pairs: pd.DataFrame, chance: _Values, calls: _Values, noun: str
) -> Iterator[str]:
    """Rank the explainers, from scores that are networks x explainers, and the tests of pairs."""
    means = scores.groupby(level="dataset").mean()
    overall = best_first(means.mean())
    best, labels = leaders(overall), [str(label) for label in overall.index]
    others = labels[len(best) :]
    scope = f", averaged over {counted(len(means), 'data set')}" if len(means) > 1 else ""

    def shown(names: list[str]) -> str:
        return ", ".join(f"{label} ({percent(overall[label])}%)" for label in names)

    floors = chance.reindex(means.index, fill_value=0)
    if all(_may_be_chance(scores[label], floors.mean()) for label in labels):
        yield (
            "No explainer is shown to beat chance, which finds exactly the relevant attributes in "
            f"{percent(floors.mean())}% of rows{scope}: {shown(labels)}."
        )
        return
    if len(best) > 1:
        subject = f"{joined(best)} tie: each"
    else:
        subject = f"{best[0]} scores highest: it" if others else best[0]
    share = percent(overall.max())
    yield f"{subject} finds exactly the relevant attributes in {share}% of rows{scope}."
    lowest = means[best].min(axis=1)
    if len(weakest := leaders(-lowest)) < len(means):
        names = listed(f"`{name}`" for name in weakest)
        yield f"{'Its' if len(best) == 1 else 'Their'} weakest: {names} ({percent(lowest.min())}%)."
    if scores.groupby(level="dataset").size().min() < 2:
        yield f"With one {noun} for a data set, no difference can be tested."
        return
    beaten = find_beaten(pairs, best)
    worse = [label for label in others if label in beaten]
    if close := [label for label in others if label not in worse]:
        yield (
            f"No detectable difference from {'it' if len(best) == 1 else 'them'} on "
            f"{counted(len(scores), noun)}: {shown(close)}."
        )
        if overall.max() - overall[close].min() > _LARGE_GAP:
            yield "Gaps that large may well be real; more repeats or rows would tell."
    if worse:
        yield f"Detectably worse: {shown(worse)}."
        yield from describe_budgets(worse, best, calls)
    for name, rows in scores.groupby(level="dataset"):
        if weak := [label for label in labels if _may_be_chance(rows[label], floors[str(name)])]:
            yield f"Not shown to beat chance on `{name}`: {listed(weak)}."


def _may_be_chance(scores: _Values, chance: float) -> bool:
    mean, low, _ = analysis.mean_of(scores)
    # One network gives no interval.
    return bool(np.fmin(mean, low) <= chance)
