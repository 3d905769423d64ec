import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, all_subsets, batches, compiled
from whycheck._errors import NotSupported
from whycheck.explainers.base import Attributions, Method, estimated
from whycheck.explainers.interventional import exact_steps, interventional_shap
from whycheck.games.background import Background, BackgroundSize, Summary, mix_counts
from whycheck.games.case import CENTRES, MAX_DIFFERING, MOST_CALLS, SAMPLED_ROWS, Case
from whycheck.games.game import VALUES_PER_BATCH, Design, differing, play_against_background
from whycheck.games.queries import Queries
from whycheck.models.model import Output

_MIXES_PER_REQUEST = 2**15


class ExactShapley(Method):
    """Shapley values from every coalition: exact for as much of the background as it uses.

    Where it can use the model's structure, it takes the whole background however long that takes.
    Otherwise it may afford only 20 to 128 rows, and its values are then reported as estimates.
    """

    name: ClassVar[str] = "exact_shapley"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    background: BackgroundSize = None
    summary: Summary | None = None
    output: Output = "probability"
    max_players: int = Field(default=14, ge=1, le=MAX_DIFFERING)
    """If more attributes vary, it is skipped unless `budget` suffices. This may be up to 20."""
    budget: int = Field(default=50_000_000, ge=0)
    """With more players than that, the most queries for all the rows together."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self._uses_structure(case):
            return interventional_shap(case, self.output)
        background = self._affordable_background(case)
        values, variances = exact_values(case, background, self.output)
        if background.kind == "whole":
            return Attributions(values, errors=variances, background=background, exact=True)
        return estimated(case, background, self.output, values, variances, adds_up=True)

    def _uses_structure(self, case: Case) -> bool:
        return self._uses_whole(case) and math.isfinite(exact_steps(case, self.output))

    def _affordable_background(self, case: Case) -> Background:
        usual = int(np.clip(MOST_CALLS / case.typical_mixes, CENTRES, SAMPLED_ROWS))
        background = case.background(self.background, self.summary, usual=usual)
        self._require_affordable(case, background)
        return background

    def _uses_whole(self, case: Case) -> bool:
        is_summed_up = (self.summary or case.summary) == "kmeans"
        return len(case.whole.rows) <= (self.background or (CENTRES if is_summed_up else np.inf))

    def _require_affordable(self, case: Case, background: Background) -> None:
        if differing(case, background).sum(axis=1).max() <= self.max_players:
            return
        counts, most = mix_counts(case.rows, background.rows)
        if most.max() > MAX_DIFFERING:
            raise NotSupported(
                f"a row and a background row differ in more than {MAX_DIFFERING} players"
            )
        if counts.sum() > self.budget and not (background.kind == "whole" and case.affords_whole):
            raise NotSupported(
                f"there are more than max_players={self.max_players} players, and visiting every "
                f"coalition would take more than budget={self.budget:,} queries"
            )


def exact_values(case: Case, background: Background, output: Output) -> tuple[Floats, Floats]:
    """Shapley values against these rows, and their variances if the rows are a sample."""
    queries, asked = case.queries, mix_counts(case.rows, background.rows)[0].sum()
    if background.kind == "sample" or not queries.tabulated or asked < queries.states:
        return _by_background_row(case, background, output)
    if is_quicker_by_coalition(case, asked):
        # Counted as the same queries. Mixes of whole attributes are all as possible as a row is.
        queries.log.record(int(asked), None)
        with queries.log.paused():
            return play_against_background(case, background, output, _every_coalition)
    pieces = batches(len(case.rows), background.rows.size, VALUES_PER_BATCH)
    values = np.concatenate([_over_table(case.among(rows), background, output) for rows in pieces])
    return values, np.zeros_like(values)


def is_quicker_by_coalition(case: Case, mixes: float) -> bool:
    """Whether passes over the table of all outputs cost less than looking up that many mixes."""
    if not case.queries.tabulated or case.model.by_column:
        return False
    # One pass over the table gives a coalition's worth for a whole batch of rows.
    coalitions = 2 ** int((case.queries.sizes > 1).sum())
    passes = coalitions * (1 + len(case.rows) * coalitions // VALUES_PER_BATCH)
    return bool(passes * case.queries.states < mixes)


def _every_coalition(players: int) -> Design:
    masks, weights = all_subsets(players), joining_weights()[players]
    sizes = masks.sum(axis=1, keepdims=True)
    return Design(masks, np.where(masks, weights[sizes - 1], -weights[sizes]))


# Shapley values are linear in the game, so each background row can be played on its own. Only the
# attributes in which the two rows differ then matter, which is far fewer coalitions.


def _by_background_row(case: Case, background: Background, output: Output) -> tuple[Floats, Floats]:
    values, variances = np.empty((2, *case.rows.shape))

    def solve(position: int, parts: Iterator[tuple[Codes, Floats]]) -> None:
        by_row = [_against_each(case.rows[position], *part, joining_weights()) for part in parts]
        values[position], variances[position] = background.average(np.concatenate(by_row))

    for_each_rows_mixes(case, background, output, solve)
    return values, variances


def for_each_rows_mixes(
    case: Case,
    background: Background,
    output: Output,
    solve: Callable[[int, Iterator[tuple[Codes, Floats]]], None],
) -> None:
    """Gives `solve` each row's position, and the background in parts, with their mixes' outputs."""

    def requests(positions: Iterable[int]) -> Iterator[tuple[tuple[int, Codes], Codes]]:
        for position in positions:
            row = case.rows[position]
            pieces = np.cumsum(2 ** (row != background.rows).sum(axis=1)) // _MIXES_PER_REQUEST
            for others in np.split(background.rows, np.flatnonzero(np.diff(pieces)) + 1):
                yield (position, others), _every_mix(row, others)

    def play(queries: Queries, positions: Iterable[int]) -> None:
        answers = queries.at_each(requests(positions), output)
        for position, parts in groupby(answers, key=lambda answer: answer[0][0]):
            target = case.targets[position]
            solve(position, ((others, each[:, target].copy()) for (_, others), each in parts))

    case.for_each_row(play)


def _over_table(case: Case, background: Background, output: Output) -> Floats:
    queries, others = case.queries, background.rows
    differs = (case.rows[:, None] != others).reshape(-1, others.shape[1])
    ends = np.cumsum(2 ** differs.sum(axis=1))

    def rows_at(chosen: Indices) -> Codes:
        pairs = np.searchsorted(ends, chosen, side="right")
        bits = (chosen[:, None] >> (differs[pairs].cumsum(axis=1) - 1).clip(min=0)) & 1
        row, other = np.divmod(pairs, len(others))
        return np.where(bits, case.rows[row], others[other])

    queries.record(int(ends[-1]), rows_at)
    table, strides = queries.whole_table(output)
    return _by_row_in_table(
        table,
        case.targets,
        case.rows * strides,
        others * strides,
        background.weights,
        joining_weights(),
    )


@cache
def joining_weights() -> Floats:
    """Players x k: the weight of joining k others, and 0 for sizes that no player can join."""
    weights = np.zeros((MAX_DIFFERING + 1, MAX_DIFFERING + 2))
    for players in range(1, MAX_DIFFERING + 1):
        weights[players, :players] = 1 / (players * comb(players - 1, np.arange(players)))
    return weights


@compiled
def _every_mix(row: Codes, others: Codes) -> Codes:
    """Each other row's mixes in turn. Bit k of a mix's place says if it has the kth difference."""
    width, start = len(row), 0
    mixes = np.empty(width * (1 << (others != row).sum(axis=1)).sum(), dtype=np.int32)
    for other in others:
        own, filled = mixes[start:], width
        own[:width] = other
        for player in np.flatnonzero(row != other):
            for cell in range(filled):
                own[filled + cell] = own[cell]
            own[filled + player : 2 * filled : width] = row[player]
            filled *= 2
        start += filled
    return mixes.reshape(-1, width)


@compiled
def _against_each(row: Codes, others: Codes, worth: Floats, joining: Floats) -> Floats:
    """Others x attributes: the Shapley values against each, from the outputs at `_every_mix`."""
    values, start = np.zeros(others.shape), 0
    for other in range(len(others)):
        players = np.flatnonzero(row != others[other])
        end = start + (1 << len(players))
        found = shapley_of_game(worth[start:end], joining, len(players))
        for bit, player in enumerate(players):
            values[other, player] = found[bit]
        start = end
    return values


@compiled
def shapley_of_game(worth: Floats, joining: Floats, players: int) -> Floats:
    """Bit k of a coalition's position in `worth` says whether player k is in it."""
    weights = joining[players]
    sizes, inside = np.zeros(len(worth), dtype=np.int64), np.empty(len(worth))
    outside = 0.0
    for coalition in range(len(worth)):
        size = sizes[coalition] = sizes[coalition >> 1] + (coalition & 1)
        outside += weights[size] * worth[coalition]
        inside[coalition] = (weights[size - 1] + weights[size]) * worth[coalition]
    values = np.empty(players)
    # Sum the half that holds the last player, fold it onto the other, and go on with one fewer.
    for player in range(players - 1, -1, -1):
        half = 1 << player
        values[player] = inside[half : 2 * half].sum() - outside
        for coalition in range(half):
            inside[coalition] += inside[half + coalition]
    return values


@compiled
def _by_row_in_table(
    table: Floats,
    targets: Indices,
    rows: Indices,
    others: Indices,
    weights: Floats,
    joining: Floats,
) -> Floats:
    """`_by_background_row`, where the sum of a row's terms is its place in the table."""
    values, players = np.zeros(rows.shape), np.empty(rows.shape[1], dtype=np.int64)
    keys, worth = np.empty(table.shape[1], dtype=np.int64), np.empty(table.shape[1])
    for row in range(len(rows)):
        for other in range(len(others)):
            keys[0], count = others[other].sum(), 0
            for player in range(rows.shape[1]):
                step = rows[row, player] - others[other, player]
                if step:
                    for coalition in range(1 << count):
                        keys[(1 << count) + coalition] = keys[coalition] + step
                    players[count], count = player, count + 1
            for coalition in range(1 << count):
                worth[coalition] = table[targets[row], keys[coalition]]
            found = shapley_of_game(worth[: 1 << count], joining, count)
            for bit in range(count):
                values[row, players[bit]] += weights[other] * found[bit]
    return values
