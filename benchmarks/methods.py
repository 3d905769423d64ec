"""Each method on the 819 test rows of the 12-bit network, beside its peer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import peers
import shap
import shapiq
from one_fold import fold_task
from timing import Comparison, error, show, timed

from whycheck._arrays import Floats
from whycheck.explainers.registry import resolve_explainers
from whycheck.games.case import Case
from whycheck.games.queries import Queries

PEER_ROWS = 60
"""The row-by-row peers are timed on this many rows, and scaled up."""
GRADIENT_METHODS = ("saliency", "gradient_x_input", "integrated_gradients", "lrp", "deeplift")


def ours(spec: str, case: Case, seed: int = 0) -> Floats:
    """With nothing remembered of the model, so the time includes asking it."""
    fresh = replace(case, queries=Queries(case.model))
    return resolve_explainers([spec])[0].explain(fresh, np.random.default_rng(seed)).values


def comparisons() -> Iterator[Comparison]:
    case = fold_task().train().case
    encoding, network = case.queries.encoding, peers.as_module(case.model.require_network())
    # Equal weights, since shap's ExactExplainer takes no others.
    centres, weights = case.background(20).rows, case.background(20).weights
    weights[:] = 1 / len(centres)
    background, training = encoding.transform(centres), encoding.transform(case.training)

    def second_class(inputs: Floats) -> Floats:
        return peers.probabilities(network, inputs)[:, 1]

    def by_shapiq(rows: Floats) -> Floats:
        def game(row: Floats, masks: Floats) -> Floats:
            mixed = np.where(masks[:, None], row, background).reshape(-1, len(row))
            return second_class(mixed).reshape(len(masks), -1).mean(axis=1)

        method = shapiq.KernelSHAP(rows.shape[1], pairing_trick=True, random_state=0)
        found = [method.approximate(2 * rows.shape[1] + 2048, partial(game, row)) for row in rows]
        return np.array([each.get_n_order_values(1) for each in found])

    def compare(
        work: str, spec: str, peer: str, run: Callable[[int], Floats], target: int, exact: Floats
    ) -> Comparison:
        run(2)
        _, seconds = timed(partial(ours, spec, case), repeats=3)
        # Rows share their draws, so a single seed would not show the usual error.
        ours_off = np.mean([error(ours(spec, case, seed)[:PEER_ROWS], exact) for seed in range(10)])
        theirs, their_seconds = timed(partial(run, PEER_ROWS))
        scaled = their_seconds * len(case.rows) / PEER_ROWS
        return Comparison(work, peer, seconds, scaled, target, ours_off, error(theirs, exact))

    def toward_targets(run: Callable[[Floats], Floats]) -> Callable[[int], Floats]:
        return lambda count: run(case.inputs[:count]) * (2 * case.targets[:count, None] - 1)

    exact = ours("exact_shapley", case)
    kernel = partial(
        shap.KernelExplainer(second_class, background).shap_values, l1_reg=False, silent=True
    )
    every = shap.ExactExplainer(second_class, shap.maskers.Independent(background))
    yield compare("KernelSHAP", "kernel_shap", "shap", toward_targets(kernel), 500, exact)
    yield compare("KernelSHAP", "kernel_shap", "shapiq", toward_targets(by_shapiq), 500, exact)
    by_shap = toward_targets(lambda rows: every(rows, silent=True).values)
    in_double = shap.ExactExplainer(
        lambda inputs: case.model.require_network().probabilities(inputs)[:, 1],
        shap.maskers.Independent(background),
    )
    oracle = toward_targets(lambda rows: in_double(rows, silent=True).values)(PEER_ROWS)
    yield compare("Exact Shapley", "exact_shapley", "shap", by_shap, 100, oracle)
    theirs = peers.explainers(network, training)
    limit = ours("lime(samples=100000, alpha=20)", case)
    yield compare(
        "LIME",
        "lime",
        "lime",
        lambda n: theirs["lime"](case.inputs[:n], case.targets[:n]),
        50,
        limit,
    )
    precise = peers.explainers(peers.as_module(case.model.require_network()).double(), training)
    for name in GRADIENT_METHODS:
        spec = "lrp(epsilon=1e-9)" if name == "lrp" else name
        values, seconds = timed(partial(ours, spec, case), repeats=7)
        found, their_seconds = timed(partial(theirs[name], case.inputs, case.targets), repeats=7)
        exact = precise[name](case.inputs, case.targets)
        yield Comparison(
            name, "captum", seconds, their_seconds, 1, error(values, exact), error(found, exact)
        )


def main() -> bool:
    print(f"shap, shapiq and lime are timed on {PEER_ROWS} rows, and scaled up.")
    return show(comparisons())
