"""What it means for an attribute to be absent, apart from how attributions are estimated.

Shapley values and occlusion are linear in the values of some coalitions. A method supplies a
`Design`, and a game plays it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, distinct_rows
from whycheck.games.background import Background
from whycheck.games.case import Case
from whycheck.games.queries import Queries, Tag
from whycheck.models.model import Output

Baseline = Literal["zero", "background"]

VALUES_PER_BATCH = 2**22


class Design(NamedTuple):
    masks: Mask
    """Coalitions x players: who is present."""
    coefficients: Floats
    """Coalitions x players: the attributions are `coalition values @ coefficients`."""
    variances: Callable[[Floats, Floats], Floats] | None = None
    """Those that sampling the coalitions gives, from rows x coalition values and attributions."""


def play_against_background(
    case: Case, background: Background, output: Output, design_for: Callable[[int], Design]
) -> tuple[Floats, Floats]:
    """Attributions and their variances, where absent attributes take each background row's values.

    An attribute on which a row agrees with the whole background cannot matter. It gets exactly 0
    and is left out of the game, so `design_for` is asked for that many fewer players.
    """
    values, variances = np.zeros((2, *case.rows.shape))
    in_play = differing(case, background)
    first, kinds = distinct_rows(in_play)
    design_for = cache(design_for)
    for kind, players in enumerate(in_play[first]):
        if not players.any():
            continue
        design = design_for(int(players.sum()))
        masks = np.zeros((len(design.masks), len(players)), dtype=bool)
        masks[:, players] = design.masks
        positions = np.flatnonzero(kinds == kind)
        is_sample = background.kind == "sample"
        held = max(len(masks), background.rows.size if is_sample else 0)
        parts = list(batches(len(positions), held, VALUES_PER_BATCH))
        for batch in case.parallel.tracked(parts, len(parts)):
            chosen = positions[batch]
            cells = np.ix_(chosen, players)
            if is_sample:
                worth, by_row = _row_by_row(case, chosen, masks, design, background, output)
                values[cells], variances[cells] = background.average(by_row)
            else:
                worth = worth_of(case.among(chosen), masks, background, output)
                values[cells] = worth @ design.coefficients
            if case.user and design.variances:
                variances[cells] += design.variances(worth, values[cells])
    return values, variances


def differing(case: Case, background: Background) -> Mask:
    """Rows x attributes: where some background row has another value."""
    return np.asarray(background.varies | (case.rows != background.rows[0]))


def _row_by_row(
    case: Case, chosen: Indices, masks: Mask, design: Design, sample: Background, output: Output
) -> tuple[Floats, Floats]:
    """The masks' worth, and chosen rows x background rows x players of attributions."""
    worth = np.zeros((len(chosen), len(masks)))
    by_row = np.empty((len(chosen), len(sample.rows), design.masks.shape[1]))
    pieces = case.queries.mixes(case.rows[chosen], case.targets[chosen], masks, sample.rows, output)
    for rows, others, outputs in pieces:
        worth[rows] += sample.weights[others] @ outputs
        by_row[rows, others] = outputs @ design.coefficients
    return worth, by_row


def worth_of(
    case: Case, masks: Mask, background: Background, output: Output = "probability"
) -> Floats:
    """Rows x masks: the mean output when only a mask's attributes are the row's own.

    `masks` is masks x attributes, for all rows; or rows x masks x attributes, each row's own.
    """
    if masks.ndim == 3:
        by_row = (
            worth_of(case.among(slice(n, n + 1)), own, background, output)
            for n, own in enumerate(masks)
        )
        return np.vstack(list(by_row))
    return case.queries.mixed(
        case.rows, case.targets, masks, background.rows, background.weights, output
    )


def ask_for_each_row(
    case: Case,
    output: Output,
    requests: Callable[[int], Iterable[tuple[Tag, Codes]]],
    solve: Callable[[int, Iterator[tuple[Tag, Floats]]], None],
) -> None:
    """Ask about the mixes that each row `requests`, and let it `solve` with its target's outputs.

    Both get the row's position. The requests of several rows reach the model together.
    """

    def play(queries: Queries, positions: Iterable[int]) -> None:
        tagged = (((n, tag), mixes) for n in positions for tag, mixes in requests(n))
        for position, parts in groupby(queries.at_each(tagged, output), lambda part: part[0][0]):
            target = case.targets[position]
            solve(position, ((tag, outputs[:, target].copy()) for (_, tag), outputs in parts))

    case.for_each_row(play)


def single_falls(
    case: Case, levels: Sequence[Codes], output: Output
) -> Iterator[tuple[int, Floats]]:
    """Each row's position, and the fall in its output as one attribute takes another level.

    The falls are for all the `levels` of the first attribute, then of the second, and so on.
    """
    owners, codes = np.repeat(np.arange(len(levels)), list(map(len, levels))), np.hstack(levels)

    def requests() -> Iterator[tuple[int, Codes]]:
        for position, row in enumerate(case.rows):
            for part in batches(len(codes), len(row), VALUES_PER_BATCH):
                changed = np.tile(row, (len(codes[part]), 1))
                changed[np.arange(len(changed)), owners[part]] = codes[part]
                yield position, changed

    own = case.queries.at(case.rows, output)
    for position, parts in groupby(case.queries.at_each(requests(), output), key=itemgetter(0)):
        target = case.targets[position]
        falls = own[position, target] - np.concatenate([each[:, target] for _, each in parts])
        falls[codes == case.rows[position, owners]] = 0
        yield position, falls


def play_against_zero(case: Case, output: Output, design: Design) -> Floats:
    """An absent attribute's columns are 0."""
    values = np.zeros(case.rows.shape)
    owners = case.queries.encoding.owners
    for part in batches(len(design.masks), len(owners), VALUES_PER_BATCH):
        present = design.masks[part][:, owners]
        for batch in batches(len(values), present.size, VALUES_PER_BATCH):
            inputs = case.inputs[batch, None] * present
            outputs = case.queries.at_inputs(inputs.reshape(-1, len(owners)), output)
            outputs = outputs.reshape(len(inputs), len(present), -1)
            worth = outputs[np.arange(len(inputs)), :, case.targets[batch]]
            values[batch] += worth @ design.coefficients[part]
    return values
