"""Control variates: sums that move as the model does, and whose Shapley values are known.

Shapley values are linear in the model, so for any g and slope b, φ(f) = b φ(g) + φ(f - b g). Only
the second term need be sampled, and it varies far less than φ(f).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck._parallel import ParallelConfig
from whycheck.explainers.walks import Walks
from whycheck.games.background import Background
from whycheck.games.case import Case, of_background
from whycheck.models.joint import JointSum
from whycheck.models.model import Model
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
