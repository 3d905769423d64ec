"""The default explainer: Shapley values against the whole background."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import ClassVar, get_args

import numpy as np
from scipy.special import expit

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled
from whycheck.explainers.base import AttributionMethod, Attributions, Method, estimated
from whycheck.explainers.exact_shapley import exact_values
from whycheck.explainers.interventional import exact_steps, interventional_shap
from whycheck.games.background import Background, BackgroundSize
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Output

DRAWS = 1_280
CELLS_PER_REQUEST = 2**21
_FEW_SECONDS = 5e9


class Shapley(Method):
    """Shapley values for the whole background: exact where affordable, else from real rows."""

    name: ClassVar[str] = "shapley"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    background: BackgroundSize = None
    output: Output = "probability"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self._uses_structure(case):
            return interventional_shap(case, self.output)
        whole, exact = case.whole, self._exact_rows(case)
        values, errors = np.zeros((2, *case.rows.shape))
        if exact.any():
            values[exact], _ = exact_values(case.among(exact), whole, self.output)
        if exact.all():
            return Attributions(values, errors=errors, background=whole, exact=True)
        draws = self.background or DRAWS
        found = permutation_shapley(case.among(~exact), draws, None, self.output, rng)
        found = replace(found, note="" if self.background else _why_estimated(case, self.output))
        values[~exact] = found.values
        if found.errors is None:
            return replace(found, values=values)
        errors[~exact] = found.errors
        return replace(found, values=values, errors=errors)

    def _uses_whole(self, case: Case) -> bool:
        return len(case.whole.rows) <= (self.background or np.inf)

    def _uses_structure(self, case: Case) -> bool:
        return self._uses_whole(case) and affords_structure(case, self.output)

    def _exact_rows(self, case: Case) -> Mask:
        # Row by row, so that a row's company has no say.
        return case.affordable(case.rows) & self._uses_whole(case)


def exact_output(explainer: AttributionMethod, case: Case) -> Output | None:
    """Return another output for which `shapley` would be exact, if there is one."""
    if not isinstance(explainer, Shapley) or explainer.background:
        return None
    others = (output for output in get_args(Output) if output != explainer.output)
    offered = (each for each in others if each != "logit" or case.model.outputs.unit(each) == each)
    return next((output for output in offered if affords_structure(case, output)), None)


def affords_structure(case: Case, output: Output) -> bool:
    """Whether exact values from the structure take a few seconds, or no longer than estimates."""
    if not (parts := case.model.as_sum(output)):
        return False
    estimates = case.rows.size * DRAWS * parts.steps_per_row
    return exact_steps(case, output) <= max(_FEW_SECONDS, estimates)


def _why_estimated(case: Case, output: Output) -> str:
    parts = case.model.as_sum(output)
    if math.isfinite(exact_steps(case, output)):
        return (
            "the trees are so large that exact values would be slow, so these are estimates; "
            "`exact_shapley` takes the time"
        )
    return "the trees are too deep for exact values, so these are estimates" if parts else ""


def permutation_shapley(
    case: Case,
    draws: int,
    orders: int | None,
    output: Output,
    rng: np.random.Generator,
    *,
    is_rescaled: bool = False,
) -> Attributions:
    """Estimates Shapley values by walking from drawn background rows to each explained row.

    A walk changes one attribute at a time, and credits each with its step in the output. Every
    draw gets `orders` random orders of its own; with None, one order and its reverse.

    If `is_rescaled`, the steps are taken in the log-odds of two classes, and each walk's are then
    scaled to its whole change in probability. The result is no Shapley value, but it adds up.
    """
    # With shared draws, one unlucky sample would put every row off in the same direction.
    seeds, width = case.row_seeds(rng), case.rows.shape[1]
    values, variances = np.empty((2, *case.rows.shape))

    def requests(
        positions: Iterable[int],
    ) -> Iterator[tuple[tuple[int, Background, Codes, Indices], Codes]]:
        for position in positions:
            own, row = np.random.default_rng(seeds[position]), case.rows[position]
            sample = case.sample(draws, own)
            for part in batches(len(sample.rows), (orders or 2) * width**2, CELLS_PER_REQUEST):
                others = sample.rows[part]
                turns = np.tile(np.arange(width), (len(others), orders or 1, 1))
                turns = own.permuted(turns, axis=2)
                if orders is None:
                    turns = np.concatenate([turns, turns[:, :, ::-1]], axis=1)
                yield (position, sample, others, turns), _steps(row, others, turns)

    def walk(queries: Queries, positions: Iterable[int]) -> None:
        answers = queries.at_each(requests(positions), "logit" if is_rescaled else output)
        for (position, sample), parts in groupby(answers, key=lambda answer: answer[0][:2]):
            row, target = case.rows[position], case.targets[position]
            gains = np.concatenate(
                [_gains(row, *tag[2:], outputs[:, target].copy()) for tag, outputs in parts]
            )
            if is_rescaled:
                gains *= _secants(queries.at(row[None], "logit")[0, target], gains.sum(axis=1))
            values[position], variances[position] = sample.average(gains)

    # Drawn first, so that threads find the sampler ready.
    last_sample = case.sample(draws, np.random.default_rng(seeds[-1]))
    case.for_each_row(walk)
    return estimated(case, last_sample, output, values, variances, adds_up=True)


def _secants(end: float, rises: Floats) -> Floats:
    """As a column: the probability's mean slope over each rise in the log-odds that ends there."""
    spans = np.where(np.abs(rises) < 1e-6, 1e-6, rises)
    return np.asarray((expit(end) - expit(end - spans)) / spans)[:, None]


@compiled
def _steps(row: Codes, others: Codes, turns: Indices) -> Codes:
    """The row; then each other row, followed by the mixes that lie between the two in each order.

    `turns` is others x orders x attributes. An attribute on which the two agree takes no step.
    """
    width = len(row)
    mixes, count = np.empty((1 + turns.size + len(others), width), dtype=np.int32), 1
    for cell in range(width):
        mixes[0, cell] = row[cell]
    for other in range(len(others)):
        start, count, differing = count, count + 1, 0
        for cell in range(width):
            mixes[start, cell], differing = (
                others[other, cell],
                differing + (others[other, cell] != row[cell]),
            )
        for order in turns[other]:
            before, left = start, differing
            for attribute in order:
                if left > 1 and others[other, attribute] != row[attribute]:
                    for cell in range(width):
                        mixes[count, cell] = mixes[before, cell]
                    mixes[count, attribute] = row[attribute]
                    before, count, left = count, count + 1, left - 1
    return mixes[:count]


@compiled
def _gains(row: Codes, others: Codes, turns: Indices, outputs: Floats) -> Floats:
    """Others x attributes: the mean step in the output, from the outputs at `_steps`."""
    gains, count = np.zeros(others.shape), 1
    for other in range(len(others)):
        start, count, differing = count, count + 1, 0
        for cell in range(len(row)):
            differing += others[other, cell] != row[cell]
        for order in turns[other]:
            before, left = outputs[start], differing
            for attribute in order:
                if others[other, attribute] != row[attribute]:
                    left -= 1
                    after = outputs[count if left else 0]
                    gains[other, attribute] += (after - before) / turns.shape[1]
                    before, count = after, count + (left > 0)
    return gains
