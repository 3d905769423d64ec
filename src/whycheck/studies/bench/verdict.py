"""A benchmark's verdict: which explainer leads, and which are detectably behind it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent
from whycheck.report.document import Finding, Verdict
from whycheck.stats._means import (
    CONFIDENCE,
    Estimate,
    estimate_mean,
    holm,
    network_interval,
)
from whycheck.studies.bench.analysis import (
    by_own_scores,
    facts,
    is_contender,
    paired_scores,
    pooled,
    with_setups,
)

_LARGE_GAP, _ROUNDING = 0.05, 1e-12
_NOTHING = "Nothing was scored, so there is no verdict."


def bench_verdict(table: pd.DataFrame) -> Verdict:
    """A finding for each combination of model, encoding and players, and kind of explanation."""
    table, chance = with_setups(by_own_scores(table)), facts(table, "chance")
    explained = table.loc[table["metric"] == "rows_explained", "value"].mean()
    findings = []
    for setup, own in table[table["explainer"] != ""].groupby("setup", sort=False):
        further = list(_of_pairs_and_sets(own))
        cells = own[own["metric"] == "exact_match"]
        if cells["value"].count() or not further:
            further.insert(0, _sentences(cells, chance, explained))
        for first, *rest in further:
            findings.append(Finding([f"With {setup!s}: {first}" if setup else first, *rest]))
    return Verdict(findings or [Finding([_NOTHING])])


def _of_pairs_and_sets(cells: pd.DataFrame) -> Iterator[list[str]]:
    def means(metric: str) -> dict[str, str]:
        """Each explainer's mean, best first, with the folds that it rests on if it lacks some."""
        shares = []
        for label, own in cells[cells["metric"] == metric].groupby("explainer", sort=False):
            if len(scored := own[own["status"] == "ok"]):
                part = f" on {len(scored)} of {len(own)} folds" if len(scored) < len(own) else ""
                shares.append((pooled(scored).mean, str(label), part))
        shares.sort(key=lambda each: -each[0])
        return {label: f"{percent(mean)}%{part}" for mean, label, part in shares}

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


def _sentences(cells: pd.DataFrame, chance: "pd.Series[float]", explained: float) -> list[str]:
    if (scores := paired_scores(cells)).index.empty:
        return [_NOTHING]
    contenders = [label for label in cells["explainer"].unique() if is_contender(label)]
    complete = [label for label in contenders if label in scores]
    noun = "network" if (cells["model"] == "mlp").all() else "model"
    sentences = _ranking(scores[complete], chance, noun, explained) if complete else []
    if incomplete := [label for label in contenders if label not in complete]:
        sentences.append(f"Not ranked, for lack of a score on some {noun}s: {listed(incomplete)}.")
    return sentences or ["No explainer in this run is ranked."]


def _ranking(
    scores: pd.DataFrame, chance: "pd.Series[float]", noun: str, explained: float
) -> list[str]:
    """The sentences that rank the explainers, from scores that are networks x explainers.

    `explained` is the number of rows behind each score.
    """
    by_dataset = {str(name): rows for name, rows in scores.groupby(level="dataset", sort=False)}
    means = scores.groupby(level="dataset").mean()
    overall = means.mean().sort_values(ascending=False, kind="stable")
    best, *others = (str(label) for label in overall.index)

    def shown(labels: list[str]) -> str:
        return ", ".join(f"{label} ({percent(overall[label])}%)" for label in labels)

    opening = (
        f"{best} {'scores highest: it ' if others else ''}finds exactly the relevant attributes"
    )
    scope = f", averaged over {counted(len(means), 'data set')}" if len(means) > 1 else ""
    sentences = [f"{opening} in {percent(overall[best])}% of rows{scope}."]
    if len(means) > 1 and means[best].min() < means[best].max():
        sentences.append(
            f"Its weakest is `{means[best].idxmin()}` ({percent(means[best].min())}%)."
        )
    if min(len(rows) for rows in by_dataset.values()) < 2:
        return [*sentences, f"With one {noun} for a data set, no difference can be tested."]

    def gap(label: str) -> Estimate:
        found = estimate_mean([(own[best] - own[label]).to_numpy() for own in by_dataset.values()])
        if found.error > _ROUNDING or not explained > 0:
            return found
        # Scores on few rows are coarse, so gaps can agree by chance. The rows' own error remains.
        size = min(abs(found.mean), 1)
        error = np.sqrt(size * (1 - size) / (explained * len(scores)))
        return Estimate(found.mean, error, len(scores) - len(by_dataset))

    # The leader was picked by its score, so every pair counts as a comparison that was made.
    p_values = np.ones(len(overall) * len(others) // 2)
    p_values[: len(others)] = [gap(label).p_value() for label in others]
    behind = dict(zip(others, holm(p_values) < 1 - CONFIDENCE, strict=False))
    if tied := [label for label in others if not behind[label]]:
        networks = counted(len(scores), noun)
        sentences.append(f"No detectable difference from it on {networks}: {shown(tied)}.")
        if overall[best] - overall[tied].min() > _LARGE_GAP:
            sentences.append("Gaps that large may well be real; more repeats would tell.")
    if worse := [label for label in others if behind[label]]:
        sentences.append(f"Detectably worse: {shown(worse)}.")
    for name, rows in by_dataset.items():
        lows = {label: network_interval([rows[label].to_numpy()]).low for label in overall.index}
        floor = chance.get(name, -np.inf)
        if weak := [label for label, low in lows.items() if low <= floor]:
            sentences.append(f"Not shown to beat chance on `{name}`: {listed(weak)}.")
    return sentences
