"""How often the 95% intervals of `bench` hold the true score, when few rows are explained.

Networks are trained and scored on many rows, and their mean is taken as the truth. Small runs are
then drawn from them. Exits with status 1 if an interval of exact match holds too seldom.
"""

import sys

import numpy as np

import whycheck as wc
from whycheck.stats._means import CONFIDENCE, network_interval, skewed_interval

SUITE, EXPLAINERS = "and,xor,xor_and_xor,nonlinear_6", "saliency,lrp,integrated_gradients"
SIZES = ((2, 2), (4, 1), (5, 1), (5, 4), (10, 2), (10, 20))
"""The networks of a small run, and the rows that each explains."""
DRAWS = 1_000


def coverage(scores: np.ndarray, networks: int, rows: int, counted_rows: float) -> float:
    """Return the share of small runs whose interval holds the mean of all the networks."""
    rng = np.random.default_rng(0)
    runs = rng.binomial(rows, rng.choice(scores, (DRAWS, networks))) / rows
    distinct, counts = np.unique(np.sort(runs), axis=0, return_counts=True)
    _, lows, highs = np.transpose([network_interval([run], counted_rows) for run in distinct])
    return float(counts[(lows <= scores.mean()) & (scores.mean() <= highs)].sum() / DRAWS)


def error_coverage() -> None:
    """Print how often ten networks' interval holds the mean Shapley error of 80."""
    sweep = "kernel_shap(samples=[32,128], summary=rows, background=50)"
    table = wc.bench("nonlinear_6", explainers=sweep, repeats=16, max_rows=200, jobs=1).table
    for label, errors in table.query("metric == 'shapley_error'").groupby("explainer")["value"]:
        runs = np.random.default_rng(0).choice(errors, (DRAWS, 10))
        _, lows, highs = np.transpose([skewed_interval([run], (0, np.inf)) for run in runs])
        held = (lows <= errors.mean()) & (errors.mean() <= highs)
        print(f"Shapley error of {label}: {held.mean():.1%}")


def main() -> bool:
    table = wc.bench(SUITE, explainers=EXPLAINERS, repeats=6, jobs=1).table
    cells = table.query("metric == 'exact_match' and status == 'ok'")
    pools = [scores.to_numpy() for _, scores in cells.groupby(["dataset", "explainer"])["value"]]
    print(f"The worst of {len(pools)} pairs of data set and explainer")
    print(f"{'networks':>8}{'rows each':>11}{'whycheck':>10}{'networks alone':>16}")
    met = True
    for networks, rows in SIZES:
        ours, without = (
            min(coverage(scores, networks, rows, counted) for scores in pools)
            for counted in (networks * rows, 1e12)
        )
        print(f"{networks:>8}{rows:>11}{ours:>10.1%}{without:>16.1%}", flush=True)
        met &= ours >= CONFIDENCE
    error_coverage()
    return met


if __name__ == "__main__":
    sys.exit(not main())
