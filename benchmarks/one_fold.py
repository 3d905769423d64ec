"""One fold of `xor_and_xor`, training and eight explainers, beside torch + shap + lime + captum."""

from functools import partial

import numpy as np
import peers
from timing import timed

from whycheck._arrays import Floats, Mask
from whycheck.explainers.registry import PAPER_METHODS
from whycheck.metrics.ranking import score_rows
from whycheck.studies.bench.fold import FoldTask
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings

LEAST_RATIO = 300

Step = tuple[float, float | None]
"""CPU seconds, and the exact match where the step is an explainer."""


def fold_task() -> FoldTask:
    names = [method.name for method in PAPER_METHODS]
    return plan_bench(BenchSettings.of({"suite": "xor_and_xor", "explainers": names})).tasks[1]


def exact_match(values: Floats, relevant: Mask) -> float:
    return float(score_rows(values, relevant, "signed")["exact_match"].mean())


def ours(task: FoldTask) -> dict[str, Step]:
    fold, seconds = timed(task.train)
    steps: dict[str, Step] = {"training": (seconds, None)}
    for explainer in task.explainers:
        found, seconds = timed(partial(explainer.explain, fold.case, np.random.default_rng(0)))
        steps[explainer.name] = (
            seconds,
            exact_match(found.values, task.dataset.gold.relevant[fold.rows]),
        )
    return steps


def theirs(task: FoldTask, rows: int | None = None) -> dict[str, Step]:
    fold = task.train()
    gold, (training_rows, _) = task.dataset.gold, task.split()
    training, epochs = (
        fold.case.queries.encoding.transform(fold.case.training),
        int(fold.gated.facts["epochs"]),
    )
    _, seconds = timed(partial(peers.train, training, gold.labels[training_rows], epochs))
    steps: dict[str, Step] = {"training": (seconds, None)}
    # Both sides explain the same weights, so that their scores can be compared.
    for name, explain in peers.explainers(
        peers.as_module(fold.case.model.require_network()), training
    ).items():
        values, seconds = timed(partial(explain, fold.case.inputs[:rows], fold.case.targets[:rows]))
        steps[name] = (seconds, exact_match(values, gold.relevant[fold.rows[:rows]]))
    return steps


def main() -> bool:
    task = fold_task()
    # Once untimed on each side, for imports and compilation.
    ours(task)
    theirs(task, rows=2)
    fast, usual = ours(task), theirs(task)
    print(
        f"{len(task.split()[1])} rows explained on both sides; KernelSHAP's time includes k-means."
    )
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
    return usual["total"][0] / fast["total"][0] >= LEAST_RATIO
