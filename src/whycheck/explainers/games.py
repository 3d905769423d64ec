"""What it means for an attribute to be absent, apart from how attributions are estimated.

Kernel and sampled Shapley values and occlusion are all linear in the values of some
coalitions. Each supplies a `Design`, and a game plays it.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from whycheck._arrays import Floats, Indices, Mask, batches, distinct_rows
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case, Explanation
from whycheck.explainers.queries import Output

Baseline = Literal["zero", "background"]
BackgroundSize = Annotated[int, Field(ge=1, le=1_000)]

_VALUES_PER_BATCH = 2**22


class Design(NamedTuple):
    masks: Mask
    """Coalitions x players: who is present."""
    coefficients: Floats
    """Coalitions x players: the attributions are `coalition values @ coefficients`."""
    errors: Callable[[Floats, Floats], Floats] | None = None
    """Their standard errors, from rows x coalition values and the attributions."""


def play_against_background(
    case: Case, background: Background, output: Output, design_for: Callable[[int], Design]
) -> Explanation:
    """Absent attributes take the values of each background row in turn.

    An attribute on which a row agrees with the whole background cannot matter. It gets exactly 0
    and is left out of the game, so `design_for` is asked for that many fewer players.
    """
    values, errors = np.zeros((2, *case.rows.shape))
    has_errors = case.detailed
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
        for batch in batches(len(positions), len(masks), _VALUES_PER_BATCH):
            chosen = positions[batch]
            worth = worth_of(case, masks, background, output, chosen)
            cells = np.ix_(chosen, players)
            values[cells] = worth @ design.coefficients
            if has_errors and design.errors:
                errors[cells] = design.errors(worth, values[cells])
        has_errors &= design.errors is not None
    return Explanation(values, errors=errors if has_errors else None)


def worth_of(
    case: Case,
    masks: Mask,
    background: Background,
    output: Output,
    chosen: Indices | slice = slice(None),
) -> Floats:
    """Chosen rows x masks: the mean output when only a mask's attributes are the row's own."""
    rows, targets = case.rows[chosen], case.targets[chosen]
    parts = [
        case.queries.mixed(rows, targets, masks[part], background.rows, background.weights, output)
        for part in batches(len(masks), len(background.rows), _VALUES_PER_BATCH)
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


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
) -> Explanation:
    if baseline == "zero":
        return Explanation(play_against_zero(case, output, design_for(len(case.attributes))))
    return play_against_background(case, case.background(background_size), output, design_for)
