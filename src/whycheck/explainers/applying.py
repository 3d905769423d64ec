"""Runs an explainer on a case, with attributes or columns as the players, and counts its cost."""

import time
from dataclasses import replace

import numpy as np

from whycheck._arrays import Floats
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case, Explainer, Explanation
from whycheck.explainers.columns import Players, column_case
from whycheck.explainers.queries import Output

_ZERO_NOTE = "some levels enter the model as 0, and a zero baseline can never credit those"


def apply_explainer(
    explainer: Explainer, case: Case, players: Players, rng: np.random.Generator
) -> tuple[Explanation, dict[str, float]]:
    """Under column players, each attribute gets the sum of its columns' signed values."""
    by_column = players == "column" and explainer.perturbs
    played = case.shared(column_case) if by_column else case
    traffic = case.queries.traffic
    traffic.clear()
    started = time.perf_counter()
    found = explainer.explain(played, rng)
    seconds = time.perf_counter() - started
    if explainer.from_zero and _has_levels_at_zero(case):
        found = replace(found, note=_ZERO_NOTE)
    cost = {
        "queries": traffic.count,
        # In a benchmark's fold this would depend on which explainers had run before.
        "model_calls": traffic.evaluated if case.queries.native else None,
        "impossible_share": traffic.impossible_share(case.queries.encoding),
        "seconds": seconds,
    }
    if by_column:
        base = base_values(explainer, found, played) if case.detailed else None
        found = Explanation(case.by_attribute(found.values).values, found.note, base, found.output)
    return found, {name: value for name, value in cost.items() if value is not None}


def output_of(explainer: Explainer, found: Explanation) -> Output | None:
    """What the attributions are measured in, where that is known."""
    usual: Output | None = "logit" if explainer.from_zero else None
    return found.output or getattr(explainer, "output", usual)


def background_of(explainer: Explainer, case: Case) -> Background | None:
    """The cluster centres that a built-in explainer compares rows with, if it does."""
    size = getattr(explainer, "background", None)
    return case.background(size) if size and not explainer.from_zero else None


def base_values(explainer: Explainer, found: Explanation, case: Case) -> Floats | None:
    """For each row, its target's output when no attribute is its own."""
    output = output_of(explainer, found)
    if found.base is not None or output is None:
        return found.base
    if explainer.from_zero:
        return case.queries.at_inputs(np.zeros_like(case.inputs[:1]), output).take(case.targets)
    background = background_of(explainer, case) or case.background(20)
    means: Floats = background.weights @ case.queries.at(background.rows, output)
    return means[case.targets]


def _has_levels_at_zero(case: Case) -> bool:
    by_attribute = zip(case.attributes, case.queries.encoding.blocks, case.rows.T, strict=True)
    return any(
        not attribute.numeric and len(block) > 1 and not block[codes].any(axis=1).all()
        for attribute, block, codes in by_attribute
    )
