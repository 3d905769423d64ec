"""Shapley values and the Shapley interaction index of each pair, from every coalition."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, all_subsets, batches, compiled
from whycheck.explainers.base import Attributions, estimated, pair_errors
from whycheck.explainers.exact_shapley import (
    ExactShapley,
    for_each_rows_mixes,
    is_quicker_by_coalition,
    joining_weights,
    shapley_of_game,
)
from whycheck.explainers.interventional import interventional_shap
from whycheck.games.background import Background, Summary, mix_counts
from whycheck.games.case import Case
from whycheck.games.game import VALUES_PER_BATCH, differing, worth_of
from whycheck.models.model import Output
from whycheck.shapley.pairs import pair_count, pair_place, require_room


class ExactInteractions(ExactShapley):
    """The values of `exact_shapley`, and the Shapley interaction index of each pair.

    The index is that of Grabisch and Roubens (1999).
    """

    name: ClassVar[str] = "exact_interactions"
    summary: Summary | None = "rows"
    """Real rows even on the paper's suites, whose cluster centres would hide true pairs."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        require_room(*case.rows.shape)
        if self._uses_structure(case):
            return interventional_shap(case, self.output, with_pairs=True)
        return exact_interactions(case, self._affordable_background(case), self.output)


def exact_interactions(case: Case, background: Background, output: Output) -> Attributions:
    """Values and pairs against these rows, which are estimates unless the rows are all."""
    width = case.rows.shape[1]
    asked = mix_counts(case.rows, background.rows)[0].sum()
    if background.kind != "sample" and is_quicker_by_coalition(case, asked):
        # Counted as the same queries as the mixes would be.
        case.queries.log.record(int(asked), None)
        with case.queries.log.paused():
            means = _by_coalition(case, background, output)
        variances = np.zeros_like(means)
    else:
        means, variances = _by_background_row(case, background, output)
    values, pairs = np.hsplit(means, [width])
    of_values, of_pairs = np.hsplit(variances, [width])
    if background.kind == "whole":
        found = Attributions(values, errors=of_values, background=background, exact=True)
        return replace(found, pairs=pairs, pair_errors=of_pairs)
    found = estimated(case, background, output, values, of_values, adds_up=True)
    return replace(found, pairs=pairs, pair_errors=pair_errors(case, background, output, of_pairs))


# Below, a row's scores are the values of its attributes, followed by those of its pairs.


def _by_coalition(case: Case, background: Background, output: Output) -> Floats:
    """Rows x scores, from each coalition's worth against the background as a whole."""
    width, players = case.rows.shape[1], np.flatnonzero(case.queries.sizes > 1)
    masks = np.zeros((2 ** len(players), width), dtype=bool)
    masks[:, players[::-1]] = all_subsets(len(players))
    scores = np.zeros((len(case.rows), width + pair_count(width)))
    parts = list(batches(len(scores), len(masks), VALUES_PER_BATCH))
    for part in case.parallel.tracked(parts, len(parts)):
        by_row = np.ascontiguousarray(worth_of(case.among(part), masks, background, output))
        for own, worth in zip(scores[part], by_row, strict=True):
            _add_game(own, 1.0, worth, players, width, joining_weights())
    # An attribute that no background row would change has only rounding errors.
    in_play, (first, second) = differing(case, background), np.triu_indices(width, 1)
    return np.where(np.hstack([in_play, in_play[:, first] & in_play[:, second]]), scores, 0.0)


def _by_background_row(case: Case, background: Background, output: Output) -> tuple[Floats, Floats]:
    """Rows x scores, and their variances if the background is a sample."""
    width, count = case.rows.shape[1], len(background.rows)
    means, variances = np.zeros((2, len(case.rows), width + pair_count(width)))
    # A variance needs each background row's scores apart. Otherwise they are summed as they come.
    if is_sample := background.kind == "sample":
        require_room(count, width, "background row")
        lines, weights = np.arange(count), np.ones(count)
    else:
        lines, weights = np.zeros(count, dtype=np.int64), background.weights

    def solve(position: int, parts: Iterator[tuple[Codes, Floats]]) -> None:
        row, scores, done = case.rows[position], np.zeros((lines[-1] + 1, means.shape[1])), 0
        for others, worth in parts:
            _add_games(scores, lines[done:], weights[done:], row, others, worth, joining_weights())
            done += len(others)
        if is_sample:
            means[position], variances[position] = background.average(scores)
        else:
            means[position] = scores[0]

    for_each_rows_mixes(case, background, output, solve)
    return means, variances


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
    for bit, value in enumerate(shapley_of_game(worth, joining, count)):
        scores[players[bit]] += weight * value
    gains = np.empty(len(worth) // 2)
    for bit in range(1, count):
        below = (1 << bit) - 1
        for rest in range(len(gains)):
            without = np.uint64((rest & ~below) << 1 | rest & below)
            gains[rest] = worth[without + np.uint64(1 << bit)] - worth[without]
        indices = shapley_of_game(gains, joining, count - 1)
        for lower in range(bit):
            place = pair_place(players[lower], players[bit], width)
            scores[width + place] += weight * indices[lower]
