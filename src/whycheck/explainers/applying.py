"""Runs an explainer on a case, counts its cost, and says where its values mislead."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from whycheck._arrays import Floats
from whycheck._errors import listed
from whycheck.explainers.case import Case, Explainer, Explanation
from whycheck.explainers.columns import Players, column_case
from whycheck.explainers.queries import Output
from whycheck.tables.table import Table

_FAIR_SHARE = 0.02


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
    cost = {
        "queries": traffic.count,
        # In a benchmark's fold this would depend on which explainers had run before.
        "model_calls": traffic.evaluated if case.queries.native else None,
        "impossible_share": traffic.impossible_share(case.queries.encoding),
        "seconds": seconds,
    }
    notes = [found.note, *_blind_spots(explainer, found, case, by_column)]
    found = replace(found, note="; ".join(filter(None, notes)))
    if case.detailed:
        found = replace(found, base=_base_values(explainer, found, played))
    if by_column:
        summed = case.by_attribute(found.values).values
        found = replace(found, values=summed, errors=None, exact=False)
    return found, {name: value for name, value in cost.items() if value is not None}


def output_of(explainer: Explainer, found: Explanation) -> Output | None:
    """What the attributions are measured in, where that is known."""
    usual: Output | None = "logit" if explainer.from_zero else None
    return found.output or getattr(explainer, "output", usual)


def _base_values(explainer: Explainer, found: Explanation, case: Case) -> Floats | None:
    """For each row, its target's output when no attribute is its own."""
    output, background = output_of(explainer, found), found.background
    if found.base is not None or output is None:
        return found.base
    if explainer.from_zero:
        return case.queries.at_inputs(np.zeros_like(case.inputs[:1]), output).take(case.targets)
    means: Floats
    if background and background.kind == "centres":
        means = background.weights @ case.queries.at(background.rows, output)
    else:
        means = case.training_outputs(output).mean(axis=0)
    return means[case.targets]


def _blind_spots(
    explainer: Explainer, found: Explanation, case: Case, by_column: bool
) -> Iterator[str]:
    if explainer.from_zero and _has_levels_at_zero(case):
        yield "some levels enter the model as 0, and a zero baseline can never credit those"
    widths = np.bincount(case.queries.encoding.owners)
    if found.magnitudes and widths.max() >= 2 * widths.min():
        widest = case.attributes[widths.argmax()].name
        yield (
            "it sums the magnitudes of an attribute's columns, which favours wide attributes "
            f"such as {listed([widest])} ({widths.max():,} columns), whatever their effect"
        )
    centres = found.background
    if case.detailed and not by_column and centres and centres.kind == "centres":
        first, table = centres.rows[0], Table(case.attributes, case.training)
        is_lost = (centres.rows == first).all(axis=0) & (
            (case.training != first).mean(axis=0) >= _FAIR_SHARE
        )
        levels = table.to_names(first[None])[0]
        if lost := [f"{table.names[n]}={levels[n]}" for n in np.flatnonzero(is_lost)]:
            yield (
                f"its cluster centres all have {listed(lost, 5)}, so those levels get 0 whatever "
                "the model makes of the rarer ones; leave `summary` out to use real rows"
            )


def _has_levels_at_zero(case: Case) -> bool:
    by_attribute = zip(case.attributes, case.queries.encoding.blocks, case.rows.T, strict=True)
    return any(
        not attribute.numeric and len(block) > 1 and not block[codes].any(axis=1).all()
        for attribute, block, codes in by_attribute
    )
