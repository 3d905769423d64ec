"""Splits KernelSHAP's misses into those of the definition, the model and the sampling."""

from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import listed
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.report.bench_notes import short_names
from whycheck.report.bench_tables import with_margin
from whycheck.report.figures.diagrams import stacked_losses
from whycheck.report.pages.page import Chart, Section
from whycheck.report.view import Sheet
from whycheck.runs.run import Run
from whycheck.stats._means import Estimate, estimate_mean
from whycheck.studies.bench.summary import facts

# At their default settings only, under which the two share a background.
_PAIR = [ExactShapley.name, KernelShap.name]
_CAUSES = {
    "definition": "Lost by the rule's own Shapley values: they and relevance are different ideas.",
    "model": "Lost on top by exact Shapley values of the model: its quirks, and its background.",
    "sampling": "Lost on top by KernelSHAP, which estimates those values from a sample.",
}


def losses_section(run: Run, cells: pd.DataFrame) -> Section:
    of_rule, short = facts(run.table, "rule_shapley"), short_names(run)
    pairs = cells[cells["explainer"].isin(_PAIR) & cells["dataset"].isin(of_rule.index)]
    losses: dict[str, list[Estimate]] = {}
    perfect = []
    for (dataset, setup), rows in pairs.groupby(["dataset", "setup"], sort=False):
        scores = rows.pivot(index=["repeat", "fold"], columns="explainer", values="value")
        exact, kernel = scores.reindex(columns=_PAIR).dropna().to_numpy().T
        name, ceiling = f"{short[str(dataset)]} {setup!s}".strip(), of_rule[str(dataset)]
        if len(exact) and min(ceiling, *exact, *kernel) == 1:
            perfect.append(name)
        elif len(exact):
            gaps = np.array([1 - ceiling]), ceiling - exact, exact - kernel, 1 - kernel
            losses[name] = [estimate_mean([gap]) for gap in gaps]
    title = "Why KernelSHAP misses"
    points = [
        f"Nothing is lost at any step on {listed((f'`{name}`' for name in perfect), 8)}."
    ] * bool(perfect)
    if not losses:
        return Section(title, points=points)
    means = pd.DataFrame(
        [[100 * each.mean for each in row[:-1]] for row in losses.values()],
        list(losses),
        list(_CAUSES),
    )
    sheet = Sheet(
        "Points lost",
        "± is half the 95% interval. Where rows are sampled, the model's part also holds the luck "
        "of that sample; under column players, the harm of perturbing columns.",
        ["data set", *_CAUSES, "in all"],
        [[[name, *map(_points, row[:-1]), with_margin(row[-1])] for name, row in losses.items()]],
        terms=_CAUSES,
    )
    return Section(
        title,
        "The points of exact match between KernelSHAP and 100% have three causes. A negative part "
        "is a gain: one error happens to undo another.",
        [Chart("Points lost, by cause", partial(stacked_losses, means, "points of exact match"))],
        [sheet],
        points,
    )


def _points(loss: Estimate) -> str:
    # No gap between two shares lies further from the mean than -1 or 1 does.
    reach = min(loss.margin, 1 + abs(loss.mean))
    return f"{100 * loss.mean:z.1f}" + f" ±{100 * reach:.1f}" * pd.notna(loss.margin)
