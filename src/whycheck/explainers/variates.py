"""Control variates: sums that move as the model does, and whose Shapley values are known.

Shapley values are linear in the model, so for any g and slope b, φ(f) = b φ(g) + φ(f - b g). Only
the second term need be sampled, and it varies far less than φ(f).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled, looking_up
from whycheck._parallel import ParallelConfig
from whycheck.explainers.walks import Walks
from whycheck.fitting.mimic import fit_trees
from whycheck.games.background import Background
from whycheck.games.case import Case, of_background, of_outputs
from whycheck.models.joint import JointSum
from whycheck.models.model import Model, Output
from whycheck.models.network import NetworkModel
from whycheck.models.parts import Sum
from whycheck.models.sums import SumModel
from whycheck.shapley.branches import TooDeep
from whycheck.shapley.tables import Tables, solve_toward, summarise

STRATA = 4
"""The output is steep in a sum for some background rows and flat for others, so each stratum of
the background has its own slopes."""
_RIDGE = 1e-3
_FEW_SECONDS, _USUAL_ROWS = 5e9, 100
_STEPS_SAVED = 700
"""About the steps that control variates spare each attribute of a row."""
_MOST_CLASSES, _MOST_ATTRIBUTES = 5, 40
"""A surrogate takes a fit for each class, and with more attributes is slow and poor."""
_MOST_UNEXPLAINED = 0.5
_MIXES_PER_PAIR = 16


@dataclass(frozen=True, eq=False)
class ControlVariates:
    """Holds some sums, and the tables of their exact values against each stratum."""

    parts: Sum
    strata: Indices
    """The stratum of each row that the sampler may draw, by its position in training."""
    shares: Floats
    """Each stratum's part of the background."""
    tables: list[Tables]
    code: Callable[[Codes], Codes] = np.asarray
    """Turns rows of the case into the codes that the sums take."""
    unexplained: float = 0
    """The share of the model's squared steps that a surrogate missed when it was tested."""

    @classmethod
    def of(cls, case: Case, parts: Sum, training: Codes) -> Self:
        """Set up sums that take the case's background in the codes of `training`."""
        (positions, weights), strata = case.sampler.whole, case.sampler.stratify(STRATA)
        shares, tables = np.bincount(strata[positions], weights).astype(np.float64), []
        whole = summarise(parts, training[positions], weights)
        for stratum, share in enumerate(shares):
            inside = strata[positions] == stratum
            tables.append(whole.against(training[positions[inside]], weights[inside] / share))
        return cls(parts, strata, shares, tables)

    def prepare(self) -> None:
        """Work out the tables that make each later row quick."""
        for tables in self.tables:
            tables.prepare(1 / len(self.tables))

    def sums(self, walks: Walks) -> Floats:
        """Return stops x sums."""
        row, others = self.code(walks.row[None])[0], self.code(walks.others)
        return walks._replace(row=row, others=others).sums(self.parts)

    def solve(self, rows: Codes, parallel: ParallelConfig) -> Floats:
        """Return each stratum's part in the exact values: rows x strata x attributes x sums."""
        (count, width), sums = rows.shape, self.parts.outputs
        values = np.zeros((count, len(self.shares), width, sums))
        rows, outputs = np.repeat(self.code(rows), sums, axis=0), np.tile(np.arange(sums), count)
        for stratum, (share, tables) in enumerate(zip(self.shares, self.tables, strict=False)):
            solved, _ = solve_toward(tables, rows, outputs, width, ParallelConfig(parallel.jobs))
            values[:, stratum] = share * solved.reshape(count, sums, width).transpose(0, 2, 1)
        return values

    def draw(self, case: Case, draws: int, rng: np.random.Generator) -> tuple[Background, Indices]:
        """Draw two independent samples, whose rows take turns. Say in which stratum each lies."""
        halves = [case.sampler.draw(draws // 2, rng, halvings=1) for _ in range(2)]
        positions, weights = (np.ravel(each, "F") for each in zip(*halves, strict=True))
        return Background(case.training[positions], weights / 2, "sample"), self.strata[positions]


def subtract_controls(
    gains: Floats, weights: Floats, strata: Indices, exact: Floats
) -> tuple[Floats, Floats]:
    """Return the draws' gains less what the sums predict, and the exact values of that prediction.

    The odd draws get the slopes that were fitted on the even ones, and the reverse. Slopes that had
    seen their own luck would bias the estimate.

    Args:
        gains: Draws x attributes x the output and then each sum.
        weights: Those of the draws.
        strata: Those of the draws.
        exact: The sums' values, as strata x attributes x sums.
    """
    (draws, _, columns), count = gains.shape, len(exact)
    cells = strata + count * (np.arange(draws) % 2)
    moments = _moments(gains, weights, cells, 2 * count).reshape(2, count, columns, columns)[::-1]
    # The exact values keep a slope small where the draws saw little of a sum but rounding.
    sizes = moments.diagonal(axis1=2, axis2=3)[..., 1:] + (exact**2).sum(axis=1) / draws
    ridge = np.where(sizes > 0, _RIDGE * sizes, 1)[..., None] * np.eye(columns - 1)
    slopes = np.linalg.solve(moments[..., 1:, 1:] + ridge, moments[..., 1:, :1])
    predicted = np.einsum("das,ds->da", gains[..., 1:], slopes.reshape(2 * count, -1)[cells])
    return gains[..., 0] - predicted, (exact @ slopes.mean(axis=0)).sum(axis=0)[:, 0]


@compiled
def _moments(gains: Floats, weights: Floats, cells: Indices, count: int) -> Floats:
    """For each cell, the sum of `(weight * gains).T @ (weight * gains)` over its draws."""
    moments = np.zeros((count, gains.shape[2], gains.shape[2]))
    for draw in range(len(gains)):
        for one in range(gains.shape[2]):
            for two in range(gains.shape[2]):
                total = 0.0
                for attribute in range(gains.shape[1]):
                    total += gains[draw, attribute, one] * gains[draw, attribute, two]
                moments[cells[draw], one, two] += weights[draw] ** 2 * total
    return moments


def compiled_sums(model: Model) -> SumModel | NetworkModel | None:
    """Return the model if whycheck's own code gives its outputs from its `parts`."""
    if isinstance(model, NetworkModel):
        return None if model.by_column else model
    # One that is not compiled must be asked itself, as where a member's tie decides a vote.
    return model if isinstance(model, SumModel) and model.steps_per_row else None


@of_background
def own_variates(case: Case) -> ControlVariates | None:
    """Return a read model's own sums, unless their exact values would cost more than they save."""
    model = case.model if isinstance(case.model, SumModel) else compiled_sums(case.model)
    # A hidden layer has no formula.
    if model is None or not model.formulas or isinstance(model.parts, JointSum):
        return None
    try:
        found = ControlVariates.of(case, model.parts, case.training)
    except TooDeep:
        return None
    saved = _USUAL_ROWS * _STEPS_SAVED * len(case.attributes) * model.parts.steps_per_row
    solving = sum(tables.steps(_USUAL_ROWS) for tables in found.tables)
    return found if solving <= max(_FEW_SECONDS, saved) else None


@of_background
def surrogate_variates(case: Case, calls: int, output: Output) -> ControlVariates | None:
    """Return a surrogate that is fitted on so many calls, unless it would not pay for itself.

    It mimics the model on the background alone, with a seed of its own. So it is the same for one
    row as for a million, and a row's values do not depend on its company.
    """
    classes, width = len(case.model.outputs.classes), len(case.attributes)
    # A network that is read answers about as quickly as a surrogate would.
    if case.model.network or classes > _MOST_CLASSES or width > _MOST_ATTRIBUTES:
        return None
    found = _fit_and_test(case, calls, output)
    return found and replace(found, code=_ranking(case))


def _ranking(case: Case) -> Callable[[Codes], Codes]:
    """Code levels by their place among the background's, which other rows' levels cannot move."""
    by_attribute = zip(case.seen, case.queries.sizes, strict=True)
    return looking_up(
        [seen[:-1].searchsorted(np.arange(size)).astype(np.int32) for seen, size in by_attribute]
    )


@of_outputs
def _fit_and_test(case: Case, count: int, output: Output) -> ControlVariates | None:
    rng, rank = np.random.default_rng(0), _ranking(case)
    own, others = (
        case.unweighted[each] for each in rng.integers(len(case.unweighted), size=(2, count))
    )
    mixes = np.where(rng.random(own.shape) < rng.random((count, 1)), own, others)
    # The first mixes are held out, in pairs that are one step of a walk apart.
    pairs = count // _MIXES_PER_PAIR
    before, after = mixes[:pairs], mixes[pairs : 2 * pairs]
    changed = np.arange(pairs), rng.integers(len(case.attributes), size=pairs)
    after[:] = before
    before[changed], after[changed] = others[changed], own[changed]
    # The background's own outputs are known already.
    known = rng.permutation(len(case.training))[:count]
    # Walks take no step in what the model ignores, so the surrogate must ignore it too.
    rows = rank(case.levelled(np.vstack([mixes, case.training[known]])))
    outputs = np.vstack([case.queries.at(mixes, output), case.training_outputs(output)[known]])
    outputs = outputs[:, 1:] if outputs.shape[1] == 2 else outputs
    steps = outputs[pairs : 2 * pairs] - outputs[:pairs]
    if not (np.isfinite(outputs).all() and steps.any()):
        return None
    scale = abs(steps).max()
    sizes, is_numeric = list(map(len, case.seen)), [each.numeric for each in case.attributes]
    trees = fit_trees(rows[2 * pairs :], outputs[2 * pairs :] / scale, sizes, is_numeric)
    steps, predicted = steps / scale, trees.at(rows[pairs : 2 * pairs]) - trees.at(rows[:pairs])
    unexplained = float(((steps - predicted) ** 2).sum() / (steps**2).sum())
    if unexplained > _MOST_UNEXPLAINED:
        return None
    return replace(ControlVariates.of(case, trees, rank(case.training)), unexplained=unexplained)
