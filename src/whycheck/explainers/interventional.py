"""Exact Shapley values against the whole background, for an output that is a sum."""

from dataclasses import dataclass, replace

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck._parallel import ParallelConfig
from whycheck.explainers.base import Attributions, known_exactly
from whycheck.games.case import Case, of_background
from whycheck.models.model import Output
from whycheck.shapley.branches import TooDeep
from whycheck.shapley.pairs import pair_count
from whycheck.shapley.tables import Tables, solve_toward, summarise


@dataclass(frozen=True, eq=False)
class InterventionalShap:
    """Gives any rows their values and base values toward any class."""

    tables: Tables
    offsets: Floats
    """For each class, its output less its sum."""
    is_mirrored: bool
    """Whether there is a single sum, for the second class, whose negative is the first's."""

    def solve(
        self, rows: Codes, targets: Indices, parallel: ParallelConfig, *, with_pairs: bool = False
    ) -> tuple[Floats, Floats]:
        """Return rows x attributes of values, followed by any pairs; and each row's base value."""
        width = rows.shape[1] + with_pairs * pair_count(rows.shape[1])
        if not self.is_mirrored:
            values, means = solve_toward(self.tables, rows, targets, width, parallel)
            return values, means + self.offsets[targets]
        values, mean = self.tables.solve(rows, 0, width, parallel)
        if not targets.all():
            values = np.where(targets[:, None], values, 0 - values)
        return values, np.add(self.offsets, (-mean, mean))[targets]


@of_background
def exact_solver(case: Case, output: Output) -> InterventionalShap | None:
    """Set up exact values for the case's background, or return None if the model has none."""
    if not (parts := case.model.as_sum(output)):
        return None
    rows = case.whole.rows
    try:
        tables = summarise(parts, rows, case.whole.weights)
    except TooDeep:
        return None
    sums = parts.at(rows[:1])[0]
    offsets = case.model.predict(rows[:1], output)[0] - (sums if len(sums) > 1 else sums * [-1, 1])
    return InterventionalShap(tables, offsets, len(sums) == 1)


def prepare_exact(case: Case, output: Output) -> InterventionalShap:
    """Work out the tables that make each row quick, for this case and all that are made from it."""
    solver = exact_solver(case, output)
    assert solver is not None
    solver.tables.prepare()
    return solver


def exact_steps(case: Case, output: Output) -> float:
    """Estimate what `interventional_shap` costs for these rows. Infinity means that it cannot."""
    solver = exact_solver(case, output)
    return solver.tables.steps(len(case.rows)) if solver else np.inf


def interventional_shap(case: Case, output: Output, *, with_pairs: bool = False) -> Attributions:
    """Give the case's rows their exact values, and if asked their pairs' interaction indices."""
    solver, width = exact_solver(case, output), case.rows.shape[1]
    assert solver is not None
    scores, base = solver.solve(case.rows, case.targets, case.parallel, with_pairs=with_pairs)
    exact = known_exactly(scores[:, :width], case.whole, scores[:, width:] if with_pairs else None)
    return replace(exact, base=base) if case.user else exact
