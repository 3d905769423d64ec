"""The default explainer: Shapley values against the whole background."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
from scipy.special import expit

from whycheck._arrays import Floats, Indices, Mask, batches
from whycheck._parallel import ParallelConfig
from whycheck.explainers.base import (
    AttributionMethod,
    Attributions,
    Method,
    draws_for_tail,
    estimated,
)
from whycheck.explainers.exact_shapley import enumerated_shap
from whycheck.explainers.interventional import exact_steps, interventional_shap
from whycheck.explainers.variates import (
    STRATA,
    ControlVariates,
    compiled_sums,
    own_variates,
    subtract_controls,
    surrogate_variates,
)
from whycheck.explainers.walks import Walks, needs_mixes
from whycheck.games.background import Background, BackgroundSize
from whycheck.games.case import Case, of_outputs
from whycheck.games.queries import Queries
from whycheck.models.model import Output
from whycheck.models.network import NetworkModel
from whycheck.models.sums import SumModel

DRAWS = 1_280
"""Those of an estimate without control variates."""
_CONTROLLED_DRAWS = 588
"""With them, for about the same error."""
_COMPILED_DRAWS, _LEAST_FOR_ONE_SUM, _STEPS_FOR_ONE_SUM = 832, 416, 113_000
"""Where calls are cheap. A single sum gets fewer if it is large, to stay quicker than shap."""
_STEPS_OF_SURROGATE = 600
"""A model that takes fewer steps gains more from further draws than from a surrogate."""
_TRIAL_ROWS, _TRIAL_GAINS, _MOST_TRIAL_ERROR = 24, 150_000, 0.035
_LEAST_CONTROLLED = 64
"""Fewer draws cannot fit slopes."""
_CALLS_TO_FIT, _ROWS_TO_DRAW_FROM, _LEAST_POOL = 96, 256, 2**14
"""For each draw: the calls that a surrogate is fitted on, and the background rows predicted."""
_MOST_HELD = 2**23
CELLS_PER_REQUEST = 2**21
_LEAST_CELLS_PER_STOP = 128
"""What a stop counts as where only its sums are held. Those then stay in the processor's cache."""
_FEW_SECONDS = 5e9


class Shapley(Method):
    """Shapley values for the whole background: exact where affordable, else from real rows.

    This is the default. It reads the structure of trees and linear models, tries every mix of a
    small table, and otherwise estimates with standard errors. It never uses cluster centres.
    """

    name: ClassVar[str] = "shapley"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    with_pairs: ClassVar[bool] = False
    background: BackgroundSize = None
    """The background rows to draw for each row. Four times as many about halve the error."""
    output: Output = "probability"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self._uses_structure(case):
            return interventional_shap(case, self.output, with_pairs=self.with_pairs)
        # Row by row, so that a row's company has no say.
        is_exact = case.affordable(case.rows) & self._uses_whole(case)
        if is_exact.all():
            return self._enumerate(case)
        found = self._estimate(case.among(~is_exact), rng)
        if is_exact.any():
            return _interleave(found, self._enumerate(case.among(is_exact)), is_exact)
        return found

    def _enumerate(self, case: Case) -> Attributions:
        case = case.of_rows(case.levelled(case.rows), case.targets)
        found = enumerated_shap(case, case.whole_levelled, self.output, with_pairs=self.with_pairs)
        return replace(found, background=case.whole)

    def _estimate(self, case: Case, rng: np.random.Generator) -> Attributions:
        some, draws, variates = self._plan(case)
        found = permutation_shapley(some, draws, None, self.output, rng, variates=variates)
        if some.thinned_from:
            note = f"the base value is the mean output of {len(some.training):,} random rows"
            return replace(found, base=some.mean_output(self.output)[case.targets], note=note)
        return replace(found, note="" if self.background else _why_estimated(case, self.output))

    def prepare_estimates(self, case: Case) -> None:
        """Work out now whatever makes each later estimate quick, unless rows will need none."""
        case = case.of_rows(case.training[:1], np.zeros(1, np.int64))
        is_exact = self._uses_structure(case) or case.affords_whole
        if not is_exact and (variates := self._plan(case)[2]):
            variates.prepare()

    def _plan(self, case: Case) -> tuple[Case, int, ControlVariates | None]:
        """Choose the background, the draws and any control variates. The rows have no say."""
        model, draws = case.model, self.background or _CONTROLLED_DRAWS
        if not case.sampler.predict or model.by_column:
            return case, self.background or DRAWS, None
        is_slow = model.steps_per_row is None and not model.network
        # No row is exact against so large a background, so all get the same base value.
        if is_slow and len(case.whole_levelled.rows) > (size := _size_of_pool(draws)):
            case = case.thinned(size)
        if draws < _LEAST_CONTROLLED:
            return case, draws, None
        variates, usual = _choose_variates(case, min(draws, _CONTROLLED_DRAWS), self.output)
        usual = max(usual, 4 * (min(draws_for_tail(case, self.output), DRAWS) // 4))
        return case, self.background or usual, variates

    def _uses_whole(self, case: Case) -> bool:
        return len(case.whole.rows) <= (self.background or np.inf)

    def _uses_structure(self, case: Case) -> bool:
        return self._uses_whole(case) and affords_structure(case, self.output)


def _interleave(estimates: Attributions, exact: Attributions, is_exact: Mask) -> Attributions:
    """Put the exact rows back in their places among the estimated ones."""
    joined: dict[str, Any] = {}
    for name in ("values", "errors", "pairs", "pair_errors"):
        if (known := getattr(estimates, name)) is not None:
            joined[name] = np.empty((len(is_exact), known.shape[1]))
            joined[name][~is_exact], joined[name][is_exact] = known, getattr(exact, name)
    return replace(estimates, **joined)


def _size_of_pool(draws: int) -> int:
    """Count the background rows that a slow model is asked about, at the most."""
    return max(_ROWS_TO_DRAW_FROM * draws, _LEAST_POOL)


def _choose_variates(case: Case, draws: int, output: Output) -> tuple[ControlVariates | None, int]:
    """Return the best control variates for so many draws, and the draws that they call for."""
    own, steps = own_variates(case), case.model.steps_per_row
    least = _COMPILED_DRAWS if steps else _CONTROLLED_DRAWS
    if steps and own and own.parts.outputs == 1:
        least = int(np.clip(4 * (_STEPS_FOR_ONE_SUM // steps // 4), _LEAST_FOR_ONE_SUM, least))
    # Each half of the draws can then be the whole background, which leaves only the orders' error.
    if least < 2 * len(case.whole.rows) <= 1.5 * least:
        least = 2 * len(case.whole.rows)
    # A model that leaps from 0 to 1 hardly follows its sums, and a surrogate does better.
    if own and _trial_error(case, least, output) <= _MOST_TRIAL_ERROR:
        return own, least
    if not own and steps and steps < _STEPS_OF_SURROGATE:
        return None, 2 * _COMPILED_DRAWS
    if surrogate := surrogate_variates(case, _CALLS_TO_FIT * draws, output):
        # The balance of a plain sample is worth as much as a surrogate that misses 40%.
        return surrogate, max(least, 4 * round(DRAWS / 4 * min(surrogate.unexplained / 0.4, 1)))
    return own, DRAWS


@of_outputs
def _trial_error(case: Case, draws: int, output: Output) -> float:
    """Estimate Σ|error| / Σ|value| with the model's own sums, on some rows of the background."""
    own, rng = own_variates(case), np.random.default_rng(0)
    assert own is not None
    count = np.clip(_TRIAL_GAINS // (draws * case.used.sum().clip(1)), 2, _TRIAL_ROWS)
    rows = case.unweighted[rng.integers(len(case.unweighted), size=count)]
    trial = case.anew(rows, case.model.predict(rows).argmax(axis=1), 0, ParallelConfig())
    seeds = rng.integers(2**32, size=len(rows)).tolist()
    values, *_ = _Walker(_LEAST_CONTROLLED, None, output, False, None).estimate(trial, seeds)
    # Exact values would only shift the estimates, so the variances need no tables.
    walker = _Walker(draws, None, output, False, replace(own, tables=[]))
    errors = np.sqrt(2 / np.pi * walker.estimate(trial, seeds)[1])
    return float(errors.sum() / (abs(values).sum() or 1))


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
    variates: ControlVariates | None = None,
) -> Attributions:
    """Estimate Shapley values by walking from drawn background rows to each explained row.

    A walk changes one attribute at a time, and credits each with its step in the output. Every
    draw gets `orders` random orders of its own; with None, one order and its reverse.

    If `is_rescaled`, the steps are taken in the log-odds of two classes, and each walk's are then
    scaled to its whole change in probability. The result is no Shapley value, but it adds up.
    """
    walker = _Walker(draws, orders, "logit" if is_rescaled else output, is_rescaled, variates)
    # With shared draws, one unlucky sample would put every row off in the same direction.
    seeds, (values, variances) = case.row_seeds(rng), np.empty((2, *case.rows.shape))
    # Drawn first, so that threads find the sampler ready.
    last_sample, _ = walker.draw(case, np.random.default_rng(seeds[-1]))
    held = STRATA * variates.parts.outputs * case.rows.shape[1] if variates else 0
    has_moved = np.empty(case.rows.shape, bool)
    for some in batches(len(case.rows), held, _MOST_HELD):
        found = walker.estimate(case.among(some), seeds[some])
        values[some], variances[some], has_moved[some] = found
    controlled = has_moved if variates else None
    return estimated(
        case, last_sample, output, values, variances, adds_up=True, controlled=controlled
    )


class _Piece(NamedTuple):
    """Some of the walks to the row at a position, with the whole sample that they start from."""

    position: int
    sample: Background
    strata: Indices | None
    walks: Walks


@dataclass(frozen=True)
class _Walker:
    """Takes the steps of `permutation_shapley`."""

    draws: int
    orders: int | None
    output: Output
    is_rescaled: bool
    variates: ControlVariates | None

    def draw(self, case: Case, rng: np.random.Generator) -> tuple[Background, Indices | None]:
        if self.variates:
            return self.variates.draw(case, self.draws, rng)
        return case.sample(self.draws, rng), None

    def estimate(self, case: Case, seeds: list[int]) -> tuple[Floats, Floats, Mask]:
        """Return the rows' values, their variances, and whether any step moved the output."""
        values, variances = np.zeros((2, *case.rows.shape))
        has_moved = np.zeros(case.rows.shape, bool)
        exact = self.variates.solve(case.rows, case.parallel) if self.variates else None

        def walk(queries: Queries, positions: Iterable[int]) -> None:
            pieces = (each for n in positions for each in self._plan(case, n, seeds[n]))
            found = self._find_gains(queries, pieces, case.targets)
            for position, parts in groupby(found, key=lambda part: part[0].position):
                ((_, sample, strata, _), *_), by_piece = zip(*parts, strict=True)
                gains = np.concatenate(by_piece)
                sampled = gains[..., 0]
                has_moved[position] = sampled.any(axis=0)
                if self.is_rescaled:
                    ends = queries.at(case.rows[position][None], self.output)
                    sampled *= _secants(ends[0, case.targets[position]], sampled.sum(axis=1))
                if exact is not None and strata is not None:
                    sampled, values[position] = subtract_controls(
                        gains, sample.weights, strata, exact[position]
                    )
                means, variances[position] = sample.average(sampled)
                values[position] += means
                if case.thinned_from:
                    spread = sample.weights @ (gains[..., 0] - values[position]) ** 2
                    variances[position] += spread / len(case.training)

        case.for_each_row(walk)
        return values, variances, has_moved

    def _summed(self, queries: Queries) -> SumModel | NetworkModel | None:
        """Return the model, if its sums are to be followed along the walks."""
        return compiled_sums(queries.model) if self.variates or not queries.is_cached else None

    def _plan(self, case: Case, position: int, seed: int) -> Iterator[_Piece]:
        row, rng = case.rows[position], np.random.default_rng(seed)
        sample, strata = self.draw(case, rng)
        model, width = self._summed(case.queries), len(row)
        if model and not needs_mixes(model.parts):
            width = max(model.parts.outputs, _LEAST_CELLS_PER_STOP)
        cells = (self.orders or 2) * int(case.used.sum()) * width
        for part in batches(len(sample.rows), max(cells, len(row)), CELLS_PER_REQUEST):
            # Where the model does not look, the rows are made to agree, which takes no step.
            others = np.where(case.used, sample.rows[part], row)
            yield _Piece(position, sample, strata, Walks.draw(row, others, self.orders, rng))

    def _find_gains(
        self, queries: Queries, pieces: Iterable[_Piece], targets: Indices
    ) -> Iterator[tuple[_Piece, Floats]]:
        """Yield each piece's draws x attributes x the gains in the output and in each sum."""
        variates, model = self.variates, self._summed(queries)

        def gains_of(piece: _Piece, outputs: Floats, sums: Floats | None = None) -> Floats:
            columns = [outputs[:, targets[piece.position]]]
            if variates:
                columns.append(variates.sums(piece.walks) if sums is None else sums)
            return piece.walks.gains(np.column_stack(columns))

        if model:
            is_own = variates and variates.parts is model.parts
            for piece in pieces:
                queries.log.record_evaluated(piece.walks.stops)
                sums = piece.walks.sums(model.parts)
                outputs = model.from_sums(sums, self.output)
                yield piece, gains_of(piece, outputs, sums if is_own else None)
            return
        requests = ((piece, piece.walks.mixes()) for piece in pieces)
        for piece, outputs in queries.at_each(requests, self.output):
            yield piece, gains_of(piece, outputs)


def _secants(end: float, rises: Floats) -> Floats:
    """As a column: the probability's mean slope over each rise in the log-odds that ends there."""
    spans = np.where(np.abs(rises) < 1e-6, 1e-6, rises)
    return np.asarray((expit(end) - expit(end - spans)) / spans)[:, None]
