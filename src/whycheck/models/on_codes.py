"""A network's logits straight from codes, without building its inputs."""

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, batches, compiled
from whycheck.models.network import BLOCK, Network
from whycheck.tables.encoding import Encoding


class OnCodes:
    """`network.logits(encoding.transform(rows))`

    The first layer is a sum over attributes, so each level's term is worked out once.
    """

    def __init__(self, network: Network, encoding: Encoding) -> None:
        self._network, first = network, network.weights[0]
        terms = [block @ first[encoding.owners == n] for n, block in enumerate(encoding.blocks)]
        self._terms = np.concatenate(terms)
        self._starts = np.cumsum([0, *map(len, terms)])

    def logits(self, rows: Codes) -> Floats:
        logits = np.empty((len(rows), len(self._network.biases[-1])))
        for block in batches(len(rows), 1, BLOCK):
            sums = _summed(np.ascontiguousarray(rows[block]), self._starts, self._terms)
            logits[block] = self._network.onward(sums)[-1]
        return logits


@compiled
def _summed(rows: Codes, starts: Indices, terms: Floats) -> Floats:
    """`terms[starts[:-1] + rows].sum(axis=1)`"""
    sums = np.zeros((len(rows), terms.shape[1]))
    for row in range(len(rows)):
        for attribute in range(rows.shape[1]):
            level = np.uint64(starts[attribute] + rows[row, attribute])
            for unit in range(terms.shape[1]):
                sums[row, unit] += terms[level, unit]
    return sums
