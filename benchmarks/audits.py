"""The audit: its time, and how its verdicts vary with the seed."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from default_method import adult, adult_table
from lightgbm import LGBMClassifier
from timing import command, timed

import whycheck as wc
from whycheck._arrays import Floats, Indices

SEEDS, TRIALS, DRAWS, MOST_TOLD_APART = 10, 40, 4, 0.05
_AHEAD, _BEHIND = ["leader", "close"], ["behind", "like a control", "ruled out"]
RACE = [
    "shapley(background=[8,32,128,512,2048], output=logit)",
    "kernel_shap(background=[4,16,64,256], samples=128, output=logit)",
    "shap.sampling(nsamples=[128,512,2048,8192,32768], output=logit)",
    "shap.permutation(background=[4,16,64,256,1024], max_evals=29, output=logit)",
    "shap.kernel(background=[4,16,64,256], nsamples=128, output=logit)",
    "shapiq.KernelSHAP(background=[4,16,64,256], budget=128, pairing_trick=True, output=logit)",
]


def speed() -> bool:
    """The default audit of boosted trees on adult, in CPU seconds."""
    warnings.simplefilter("ignore", wc.Notice)
    table, labels = adult_table()
    for name, audit in {
        "lightgbm": partial(wc.audit, *adult()),
        "boosting": partial(wc.audit, "boosting", table.assign(income=labels), target="income"),
    }.items():
        audit(max_rows=2, planted=False, jobs=1)
        print(f"{name}: {timed(partial(audit, jobs=1))[1]:.0f} s", flush=True)
    return True


def race() -> bool:
    """Error against model calls for LightGBM on adult. `shapley` must lead from 1,000 calls on."""
    table, labels = adult_table()
    with tempfile.TemporaryDirectory() as folder:
        file, model, out = (Path(folder, name) for name in ("adult.csv", "adult.txt", "race"))
        table.assign(income=labels).to_csv(file, index=False)
        LGBMClassifier(n_jobs=1, verbose=-1).fit(table, labels).booster_.save_model(model)
        flags = ["--target", "income", "--max-rows", 100, "--no-planted", "--jobs", 1]
        command(
            "audit", file, "--model", model, *flags, "--out", out, "--explainers", ",".join(RACE)
        )
        errors = wc.load(out).summary().query("metric == 'relative_shapley_error' and rows > 0")
    print(errors[["explainer", "queries_per_row", "mean", "low", "high"]].to_string(index=False))
    is_ours = errors["explainer"].str.startswith("shapley")
    ours, others = errors[is_ours], errors[~is_ours].query("queries_per_row >= 1_000")
    # Ours at its nearest smaller budget.
    nearest = ours["queries_per_row"].searchsorted(others["queries_per_row"]) - 1
    return bool((ours["mean"].to_numpy()[nearest] < others["mean"]).all())


def seeds() -> bool:
    """Whether verdicts on breast cancer contradict each other, or tell two copies apart."""
    warnings.simplefilter("ignore", wc.Notice)
    results = [wc.audit("boosting", seed=seed, planted=False, jobs=1) for seed in range(SEEDS)]
    verdicts = pd.concat([each.details("verdicts") for each in results])
    for question, rows in verdicts.groupby("question", sort=False):
        print(f"{question}: {rows['recommended'].fillna('none').value_counts().to_dict()}")
    found = sorted({each for pair in permutations(results, 2) for each in contradictions(*pair)})
    print(f"Contradictions over {SEEDS} seeds: {found or 'none'}", flush=True)
    return _share_told_apart() <= MOST_TOLD_APART and not found


def contradictions(first: wc.Result, second: wc.Result) -> list[tuple[str, str]]:
    """What one recommends and the other rules out, or puts behind where the other has it ahead."""
    places = [
        each.details("places").set_index(["question", "explainer"]) for each in (first, second)
    ]
    places = pd.concat([each["place"] for each in places], axis=1, keys=["first", "second"])
    chosen = first.details("verdicts").dropna(subset="recommended")
    is_chosen = places.index.isin(list(zip(chosen["question"], chosen["recommended"], strict=True)))
    is_ahead = is_chosen | places["first"].isin(_AHEAD)
    return places.index[is_ahead & places["second"].isin(_BEHIND)].tolist()


def _share_told_apart() -> float:
    copies = [_copy(name, DRAWS) for name in ("one", "other")]
    apart = split = 0
    for seed in range(TRIALS):
        result = wc.audit("boosting", explainers=copies, seed=seed, planted=False, jobs=1)
        places = result.details("places").groupby("question")["place"].apply(set)
        apart += any({"leader", "behind"} <= each for each in places)
        split += any({"leader", "like a control"} <= each for each in places)
    print(f"Two copies were told apart in {apart} of {TRIALS} runs", flush=True)
    print(f"In {split}, only one of them was shown to beat the controls on some question")
    return apart / TRIALS


def _copy(name: str, draws: int) -> Callable[..., Floats]:
    """Occlusion against a few background rows that all rows share: the hard case for a test."""

    def occlusion(model: Any, rows: Any, background: Any, target: Indices, rng: Any) -> Floats:
        donors = background.iloc[np.repeat(rng.integers(len(background), size=draws), len(rows))]
        repeated, each = pd.concat([rows] * draws, ignore_index=True), np.arange(len(rows))
        changed = pd.concat([repeated.assign(**{n: donors[n].array}) for n in rows])
        outputs = model(changed).reshape(rows.shape[1], draws, len(rows), -1).mean(axis=1)
        return (model(rows)[each, target] - outputs[:, each, target]).T

    # An explainer is seeded by its name.
    occlusion.__name__ = name
    return occlusion
