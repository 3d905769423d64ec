"""Looks for a witness by local search, which finds most of them long before a proof would."""

from collections.abc import Iterator, Sequence

import numpy as np

from whycheck._arrays import Indices, Mask
from whycheck.proofs.branch_and_bound import STEPS_PER_NODE
from whycheck.proofs.oracle import Oracle, SumProver

_CLIMBERS, _MOST_TRIED = 8, 48


def climb(oracle: Oracle, free: Sequence[int], is_open: Mask) -> Iterator[Indices | None]:
    """Move a few rows toward another class, each time to the best bin of one attribute.

    After each pass over the attributes it yields the bins of a witness, or None. The rows that
    have stopped gaining then start again from the best one, with two attributes drawn anew.
    """
    prover, rng = oracle.prover, np.random.default_rng(0)
    assert isinstance(prover, SumProver)
    rule, starts, each = prover.rule, prover.starts, np.arange(_CLIMBERS)
    choices = {n: starts[n] + np.flatnonzero(is_open[starts[n] : starts[n + 1]]) for n in free}
    rows, before = np.tile(oracle.at, (_CLIMBERS, 1)), np.full(_CLIMBERS, -np.inf)
    for attribute, bins in choices.items():
        rows[:, attribute] = rng.choice(bins, _CLIMBERS)
    while True:
        for attribute in rng.permutation(free).tolist():
            bins = rng.permutation(choices[attribute])[:_MOST_TRIED]
            tried = np.repeat(rows[:, None], len(bins) + 1, axis=1)
            tried[:, :-1, attribute] = bins
            scores = rule.scores(oracle.codes(tried.reshape(-1, rows.shape[1])))
            leads = np.delete(scores, oracle.own, axis=1).max(axis=1) - scores[:, oracle.own]
            leads = leads.reshape(_CLIMBERS, -1)
            rows, after = tried[each, leads.argmax(axis=1)], leads.max(axis=1)
            oracle.left -= 16 + int(leads.size * rule.parts.steps_per_row) // STEPS_PER_NODE
        best, oracle.best_lead = rows[after.argmax()], after.max()
        [predicted], [lead] = rule.decide(oracle.codes(best[None]))
        yield best if predicted != oracle.own and lead > rule.slack else None
        for row in np.flatnonzero((after <= before) & (each != after.argmax())):
            rows[row], after[row] = rows[rng.choice([after.argmax(), row])], -np.inf
            for attribute in rng.permutation(free)[:2].tolist():
                rows[row, attribute] = rng.choice(choices[attribute])
        before = after
