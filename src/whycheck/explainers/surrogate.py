"""A surrogate that mimics a model, to serve as its control variate.

It is fitted on the background alone, with a seed of its own. So it is the same for one row as for
a million, and a row's values do not depend on its company.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from whycheck._arrays import Codes, looking_up
from whycheck.explainers.variates import ControlVariates
from whycheck.fitting.mimic import fit_trees
from whycheck.games.case import Case, of_background, of_outputs
from whycheck.models.model import Output

_MOST_CLASSES, _MOST_ATTRIBUTES = 5, 40
"""Each class takes a fit of its own, and with more attributes the trees are slow and poor."""
_MOST_UNEXPLAINED = 0.5
_MIXES_PER_PAIR = 16


@of_background
def surrogate_variates(case: Case, calls: int, output: Output) -> ControlVariates | None:
    """Return a surrogate that is fitted on so many calls, unless it would not pay for itself."""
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
