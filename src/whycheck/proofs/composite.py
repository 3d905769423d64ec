"""Proofs about members that are joined through links, and about trees added to terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.models.additive import Additive
from whycheck.models.decision import DecisionRule
from whycheck.models.ensemble import TreeEnsemble
from whycheck.proofs.circuit import Circuit, complete
from whycheck.proofs.linear import term_ranges
from whycheck.proofs.oracle import Ranges
from whycheck.proofs.trees import Lead, TreeProver, runs_of


@dataclass(eq=False, kw_only=True)
class CompositeProver(TreeProver):
    """Searches all the members at once. A tree is copied for each gate that it feeds."""

    terms: Additive | None

    @property
    def method(self) -> str:
        return "a search of the model's members"

    def _make_leads(self) -> Callable[[int, int], Lead]:
        terms, owners = np.zeros((0, self.rule.parts.outputs)), np.diff(self.starts)
        if self.terms:
            terms = self.terms.values[np.repeat(self.terms.starts, owners) + self.examples]
        # Not a method, whose cache would keep the prover and its tables alive.
        wire = partial(_wire, self.rule, self.ensemble, terms, self.starts, self.order)
        leads = lru_cache(len(self.rule.offsets))(wire)
        leads(0, 1)
        return leads

    def _marks(self, attribute: int) -> list[Indices]:
        if self.terms is None:
            return super()._marks(attribute)
        values = self.terms.values[self.terms.starts[attribute] :]
        return [values[: len(self.ensemble.bins[attribute])].view(np.int64)]

    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        lead = self.leads(own, rival)
        circuit, trees = lead.circuit, lead.runs.ensemble
        assert circuit is not None
        gates, values = circuit.tree_gates[trees.groups[:-1]], trees.values[:, 0]
        found = []
        for (first, end), slack in zip(pairwise(trees.groups), circuit.slacks[gates], strict=True):
            roots = trees.roots[first : end + 1]
            found.append(self._tree_ranges(trees, roots, values, attribute, domains, 2 * slack))
        found += [term_ranges(terms, self.starts, attribute, domains) for terms in circuit.terms]
        gates, count = np.append(gates, circuit.term_gates), len(circuit.parents)
        lows, highs = np.array([ranges[:2] for ranges in found]).T
        least = complete(circuit, np.bincount(gates, lows, count).astype(float), -1.0)
        most = complete(circuit, np.bincount(gates, highs, count).astype(float), 1.0)
        return max(found, key=lambda each: each.spread)._replace(
            least_first=least,
            most_second=most,
            can_rise=any(each.can_rise for each in found),
            nodes=sum(1 + each.nodes for each in found),
        )


def _wire(
    rule: DecisionRule,
    ensemble: TreeEnsemble,
    terms: Floats,
    starts: Indices,
    order: Codes,
    own: int,
    rival: int,
) -> Lead:
    """Lay out a rival's lead. `terms` is bins x the model's sums."""
    circuit, matrix = Circuit.wire(rule, own, rival)
    fed = np.union1d(np.flatnonzero(matrix.any(axis=0)), [0] * (not matrix.any())).astype(np.int64)
    trees, by_gate = ensemble.times(matrix[:, fed]), (terms @ matrix).T
    has_terms = by_gate.any(axis=1)
    circuit = circuit._replace(
        tree_gates=np.repeat(fed, np.diff(trees.groups)),
        term_gates=np.flatnonzero(has_terms),
        terms=np.ascontiguousarray(by_gate[has_terms]),
    )
    runs = runs_of(trees, starts, order, len(rule.offsets) - 1)
    return Lead(runs, runs.leaves(trees.values[:, 0].copy()), 0.0, circuit)
