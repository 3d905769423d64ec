"""What it means for an attribute to be absent, apart from how attributions are estimated.

Exact, kernel and sampled Shapley values and occlusion are all linear in the values of some
coalitions. Each supplies a `Design`, and a game plays it.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from whycheck._arrays import Floats, Mask, batches, distinct_rows
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case
from whycheck.explainers.queries import Output

Baseline = Literal["zero", "background"]
BackgroundSize = Annotated[int, Field(ge=1, le=1_000)]

_VALUES_PER_BATCH = 2**22


class Design(NamedTuple):
    masks: Mask
    """Coalitions x players: who is present."""
    coefficients: Floats
    """Coalitions x players: the attributions are `coalition values @ coefficients`."""


def play_against_background(
    case: Case, background: Background, output: Output, design_for: Callable[[int], Design]
) -> Floats:
    """Absent attributes take the values of each background row in turn.

    An attribute on which a row agrees with the whole background cannot matter. It gets exactly 0
    and is left out of the game, so `design_for` is asked for that many fewer players.
    """
    values = np.zeros(case.rows.shape)
    in_play = (case.rows[:, None] != background.rows).any(axis=1)
    first, kinds = distinct_rows(in_play)
    design_for = cache(design_for)
    for kind, players in enumerate(in_play[first]):
        if not players.any():
            continue
        design = design_for(int(players.sum()))
        masks = np.zeros((len(design.masks), len(players)), dtype=bool)
        masks[:, players] = design.masks
        positions = np.flatnonzero(kinds == kind)
        for part in batches(len(masks), len(background.rows), _VALUES_PER_BATCH):
            for batch in batches(len(positions), len(masks[part]), _VALUES_PER_BATCH):
                chosen = positions[batch]
                worth = case.queries.mixed(
                    case.rows[chosen],
                    case.targets[chosen],
                    masks[part],
                    background.rows,
                    background.weights,
                    output,
                )
                values[np.ix_(chosen, players)] += worth @ design.coefficients[part]
    return values


def play_against_zero(case: Case, output: Output, design: Design) -> Floats:
    """An absent attribute's columns are 0."""
    values = np.zeros(case.rows.shape)
    owners = case.queries.encoding.owners
    for part in batches(len(design.masks), len(owners), _VALUES_PER_BATCH):
        present = design.masks[part][:, owners]
        for batch in batches(len(values), present.size, _VALUES_PER_BATCH):
            inputs = case.inputs[batch, None] * present
            outputs = case.queries.at_inputs(inputs.reshape(-1, len(owners)), output)
            outputs = outputs.reshape(len(inputs), len(present), -1)
            worth = outputs[np.arange(len(inputs)), :, case.targets[batch]]
            values[batch] += worth @ design.coefficients[part]
    return values


def play(
    case: Case,
    baseline: Baseline,
    background_size: int,
    output: Output,
    design_for: Callable[[int], Design],
) -> Floats:
    if baseline == "zero":
        return play_against_zero(case, output, design_for(len(case.attributes)))
    return play_against_background(case, case.background(background_size), output, design_for)
