"""CPU time of one fold of `xor_and_xor`, beside torch + shap + lime + captum, on one thread.

Needs the `peers` extra and a POSIX system. Exits with status 1 if a target is missed.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from whycheck._arrays import Floats, Mask
from whycheck.explainers.registry import PAPER_METHODS
from whycheck.metrics.ranking import score_rows
from whycheck.studies.bench.fold import FoldTask
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings

LEAST_RATIO = 50
MOST_MEGABYTES = 1_000

Step = tuple[float, float | None]
"""CPU seconds, and the exact match where the step is an explainer."""
Returned = TypeVar("Returned")


def timed(work: Callable[..., Returned], *arguments: object) -> tuple[Returned, float]:
    started = time.process_time()
    returned = work(*arguments)
    return returned, time.process_time() - started


def exact_match(values: Floats, relevant: Mask) -> float:
    return float(score_rows(values, relevant, "signed")["exact_match"].mean())


def ours(task: FoldTask) -> dict[str, Step]:
    fold, seconds = timed(task.train)
    steps: dict[str, Step] = {"training": (seconds, None)}
    for explainer in task.explainers:
        found, seconds = timed(explainer.explain, fold.case, np.random.default_rng(0))
        steps[explainer.name] = (
            seconds,
            exact_match(found.values, task.dataset.gold.relevant[fold.rows]),
        )
    return steps


def theirs(task: FoldTask, rows: int | None = None) -> dict[str, Step]:
    import peers
    import torch

    torch.set_num_threads(1)
    fold = task.train()
    gold, (training_rows, _) = task.dataset.gold, task.split()
    training = fold.case.queries.encoding.transform(fold.case.training)
    network, seconds = timed(
        peers.train, training, gold.labels[training_rows], int(fold.gated.facts["epochs"])
    )
    steps: dict[str, Step] = {"training": (seconds, None)}
    # Both sides explain the same weights, so that their scores can be compared.
    weights, biases = fold.case.queries.model.weights, fold.case.queries.model.biases
    for layer, weight, bias in zip(network[::2], weights, biases, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    for name, explain in peers.explainers(network, training).items():
        values, seconds = timed(explain, fold.case.inputs[:rows], fold.case.targets[:rows])
        steps[name] = (seconds, exact_match(values, gold.relevant[fold.rows[:rows]]))
    return steps


def peak_megabytes() -> float:
    """Of a process that runs five folds with every explainer, as a worker does."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--suite", "xor_and_xor", "--repeats", "1", "--jobs", "1", "--out", folder]
        command = [sys.executable, "-m", "whycheck", "bench", *flags]
        subprocess.run(command, check=True, capture_output=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> int:
    megabytes = peak_megabytes()
    names = [method.name for method in PAPER_METHODS]
    task = plan_bench(BenchSettings.of({"suite": "xor_and_xor", "explainers": names})).tasks[1]
    # Once untimed on each side, for imports and compilation.
    ours(task)
    theirs(task, rows=2)
    with threadpool_limits(1):
        fast, usual = ours(task), theirs(task)
    print(f"One fold of xor_and_xor, {len(task.split()[1])} rows explained\n")
    print(f"{'':22}{'CPU seconds':^28}{'exact match':^20}")
    print(f"{'':22}{'whycheck':>10}{'peers':>9}{'ratio':>9}{'whycheck':>11}{'peers':>8}")
    for steps in (fast, usual):
        steps["total"] = (sum(seconds for seconds, _ in steps.values()), None)
    for name, (seconds, score) in fast.items():
        peer_seconds, peer_score = usual[name]
        scores = "" if score is None else f"{score:>11.1%}{peer_score:>8.1%}"
        print(
            f"{name:22}{seconds:>10.3f}{peer_seconds:>9.3f}{peer_seconds / seconds:>8.1f}x{scores}"
        )
    print(f"\nPeak memory of a worker: {megabytes:.0f} MB")
    ratio = usual["total"][0] / fast["total"][0]
    return int(ratio < LEAST_RATIO or megabytes > MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
