"""Shapley values, and the Shapley interaction index of each pair, from every coalition.

A row's *scores* are the values of its attributes, followed by those of any pairs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, all_subsets, batches, compiled
from whycheck._errors import NotSupported
from whycheck.explainers.base import Attributions, Method, estimated, known_exactly, pair_errors
from whycheck.explainers.interventional import exact_steps, interventional_shap
from whycheck.games.background import Background, BackgroundSize, Summary, mix_counts
from whycheck.games.case import CENTRES, MAX_DIFFERING, MOST_CALLS, SAMPLED_ROWS, Case
from whycheck.games.game import (
    VALUES_PER_BATCH,
    Design,
    ask_for_each_row,
    differing,
    play_against_background,
    worth_of,
)
from whycheck.models.model import Output
from whycheck.shapley.pairs import pair_count, pair_place, require_room

_MIXES_PER_REQUEST = 2**15


class ExactShapley(Method):
    """Shapley values from every coalition: exact for as much of the background as it uses.

    Where it can use the model's structure, it takes the whole background however long that takes.
    Otherwise it may afford only 20 to 128 rows, and its values are then reported as estimates.
    """

    name: ClassVar[str] = "exact_shapley"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    with_pairs: ClassVar[bool] = False
    background: BackgroundSize = None
    summary: Summary | None = None
    output: Output = "probability"
    max_players: int = Field(default=14, ge=1, le=MAX_DIFFERING)
    """If more attributes vary, it is skipped unless `budget` suffices. This may be up to 20."""
    budget: int = Field(default=50_000_000, ge=0)
    """With more players than that, the most queries for all the rows together."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self.with_pairs:
            require_room(*case.rows.shape)
        if self._uses_whole(case) and math.isfinite(exact_steps(case, self.output)):
            return interventional_shap(case, self.output, with_pairs=self.with_pairs)
        usual = int(np.clip(MOST_CALLS / case.typical_mixes, CENTRES, SAMPLED_ROWS))
        background = case.background(self.background, self.summary, usual=usual)
        self._require_affordable(case, background)
        return enumerated_shap(case, background, self.output, with_pairs=self.with_pairs)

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


class ExactInteractions(ExactShapley):
    """The values of `exact_shapley`, and the Shapley interaction index of each pair.

    The index is that of Grabisch and Roubens (1999).
    """

    name: ClassVar[str] = "exact_interactions"
    with_pairs: ClassVar[bool] = True
    summary: Summary | None = "rows"
    """Real rows even on the paper's suites, whose cluster centres would hide true pairs."""


def enumerated_shap(
    case: Case, background: Background, output: Output, *, with_pairs: bool = False
) -> Attributions:
    """Return values and any pairs against these rows, which are exact if the rows are all."""
    width, queries = case.rows.shape[1], case.queries
    scores, variances = np.zeros((2, len(case.rows), width + with_pairs * pair_count(width)))
    mixes = mix_counts(case.rows, background.rows)[0].sum()
    fills_table = background.kind != "sample" and queries.tabulated and mixes >= queries.states
    if fills_table and _is_quicker_by_coalition(case, mixes):
        # Counted as the same queries. Mixes of whole attributes are all as possible as a row is.
        queries.log.record(int(mixes), None)
        with queries.log.paused():
            if with_pairs:
                _by_coalition(case, background, output, scores)
            else:
                scores, _ = play_against_background(case, background, output, _every_coalition)
    elif fills_table and not with_pairs:
        for rows in batches(len(scores), background.rows.size, VALUES_PER_BATCH):
            scores[rows] = _over_table(case.among(rows), background, output)
    else:
        _by_background_row(case, background, output, scores, variances)

    values, pairs = scores[:, :width], scores[:, width:] if with_pairs else None
    if background.kind == "whole":
        return known_exactly(values, background, pairs)
    found = estimated(case, background, output, values, variances[:, :width], adds_up=True)
    errors = pair_errors(case, background, output, variances[:, width:]) if with_pairs else None
    return replace(found, pairs=pairs, pair_errors=errors)


def _is_quicker_by_coalition(case: Case, mixes: float) -> bool:
    """Tell whether passes over the table of all outputs cost less than looking up so many mixes."""
    # One pass over the table gives a coalition's worth for a whole batch of rows.
    coalitions = 2 ** int((case.queries.sizes > 1).sum())
    passes = coalitions * (1 + len(case.rows) * coalitions // VALUES_PER_BATCH)
    return not case.model.by_column and bool(passes * case.queries.states < mixes)


def _every_coalition(players: int) -> Design:
    masks, weights = all_subsets(players), _joining_weights()[players]
    sizes = masks.sum(axis=1, keepdims=True)
    return Design(masks, np.where(masks, weights[sizes - 1], -weights[sizes]))


def _by_coalition(case: Case, background: Background, output: Output, scores: Floats) -> None:
    """Fill in values and pairs from each coalition's worth against the background as a whole."""
    width, in_play = case.rows.shape[1], differing(case, background)
    players = np.flatnonzero(in_play.any(axis=0))
    masks, by_bit = np.zeros((2 ** len(players), width), dtype=bool), players[::-1].copy()
    masks[:, players] = all_subsets(len(players))
    parts = list(batches(len(scores), len(masks), VALUES_PER_BATCH))
    for part in case.parallel.tracked(parts, len(parts)):
        by_row = np.ascontiguousarray(worth_of(case.among(part), masks, background, output))
        for own, worth in zip(scores[part], by_row, strict=True):
            _add_game(own, 1.0, worth, by_bit, width, _joining_weights())
    # An attribute that no background row would change has only rounding errors.
    first, second = np.triu_indices(width, 1)
    scores[~np.hstack([in_play, in_play[:, first] & in_play[:, second]])] = 0


def _by_background_row(
    case: Case, background: Background, output: Output, scores: Floats, variances: Floats
) -> None:
    """Fill in the scores, and their variances if the background is a sample.

    Shapley values are linear in the game, so each background row can be played on its own. Only the
    attributes in which the two rows differ then matter, which is far fewer coalitions.
    """
    width, count, is_sample = case.rows.shape[1], len(background.rows), background.kind == "sample"
    # A variance needs each background row's scores apart. Otherwise they are summed as they come.
    lines = np.arange(count) if is_sample else np.zeros(count, np.int64)
    weights = np.ones(count) if is_sample else background.weights
    if is_sample and scores.shape[1] > width:
        require_room(count, width, "background row")

    def requests(position: int) -> Iterator[tuple[Codes, Codes]]:
        row = case.rows[position]
        pieces = np.cumsum(2 ** (row != background.rows).sum(axis=1)) // _MIXES_PER_REQUEST
        for others in np.split(background.rows, np.flatnonzero(np.diff(pieces)) + 1):
            yield others, _every_mix(row, others)

    def solve(position: int, parts: Iterator[tuple[Codes, Floats]]) -> None:
        row, sums, done = case.rows[position], np.zeros((lines[-1] + 1, scores.shape[1])), 0
        for others, worth in parts:
            _add_games(sums, lines[done:], weights[done:], row, others, worth, _joining_weights())
            done += len(others)
        scores[position], variances[position] = (
            background.average(sums) if is_sample else (sums[0], 0)
        )

    ask_for_each_row(case, output, requests, solve)


def _over_table(case: Case, background: Background, output: Output) -> Floats:
    """Return the values of `_by_background_row`, looking each mix up in the table of outputs."""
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
    own, theirs, joining = case.rows * strides, others * strides, _joining_weights()
    return _by_row_in_table(table, case.targets, own, theirs, background.weights, joining)


@cache
def _joining_weights() -> Floats:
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
def _add_games(
    scores: Floats,
    lines: Indices,
    weights: Floats,
    row: Codes,
    others: Codes,
    worth: Floats,
    joining: Floats,
) -> None:
    """Adds the game against each other row to that row's line of `scores`."""
    start = 0
    for other in range(len(others)):
        players = np.flatnonzero(row != others[other])
        end = start + (1 << len(players))
        _add_game(
            scores[lines[other]], weights[other], worth[start:end], players, len(row), joining
        )
        start = end


@compiled
def _add_game(
    scores: Floats, weight: float, worth: Floats, players: Indices, width: int, joining: Floats
) -> None:
    """Adds one game's scores. Bit k of a position in `worth` says whether `players[k]` is in.

    A pair's index is the Shapley value of its second player in the game of what the first adds.
    """
    count = len(players)
    for bit, value in enumerate(_shapley_of_game(worth, joining, count)):
        scores[players[bit]] += weight * value
    if len(scores) == width:
        return
    gains = np.empty(len(worth) // 2)
    for bit in range(1, count):
        below = (1 << bit) - 1
        for rest in range(len(gains)):
            without = np.uint64((rest & ~below) << 1 | rest & below)
            gains[rest] = worth[without + np.uint64(1 << bit)] - worth[without]
        indices = _shapley_of_game(gains, joining, count - 1)
        for lower in range(bit):
            place = pair_place(players[lower], players[bit], width)
            scores[width + place] += weight * indices[lower]


@compiled
def _shapley_of_game(worth: Floats, joining: Floats, players: int) -> Floats:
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
            found = _shapley_of_game(worth[: 1 << count], joining, count)
            for bit in range(count):
                values[row, players[bit]] += weights[other] * found[bit]
    return values
