"""Fills Numba's cache before the test workers start, so that no two compile the same kernel.

The two jobs take about as long. A kernel that neither reaches is left to the first test to use it.
"""

import gc
import warnings
from concurrent.futures import ProcessPoolExecutor

import one_thread  # noqa: F401

# isort: split
import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression

import whycheck as wc

TABLE = pd.DataFrame(np.random.default_rng(0).integers(20, size=(300, 8))).add_prefix("x")
LABELS = TABLE.sum(axis=1) > 76


def trees():
    return GradientBoostingClassifier(n_estimators=5, random_state=0)


def proofs():
    vote = VotingClassifier([("a", trees()), ("b", LogisticRegression())], voting="soft")
    for model in (trees(), vote, LogisticRegression()):
        explainer = wc.Explainer(model.fit(TABLE, LABELS), TABLE, prepare=False)
        explainer.reasons(TABLE[:2])
        explainer.depends(TABLE[:2], on="x0")


def values():
    explainers = "lime,kernel_shap,exact_shapley,saliency,minimal_flips"
    wc.bench("and", features=8, explainers=explainers, repeats=1, folds=2, jobs=1)
    for model in (trees(), LogisticRegression()):
        explainer = wc.Explainer(model.fit(TABLE, LABELS), TABLE, output="logit", prepare=False)
        explainer.explain(TABLE[:1])
        explainer.explain(TABLE[:1], interactions=True)
        wc.explain(model, TABLE[:1], background=TABLE, interactions=True)
        for method in ("shapley(background=128)", "kernel_shap", "lime"):
            wc.explain(model, TABLE[:1], background=TABLE, method=method)
    wide = TABLE.join(TABLE[::-1].reset_index(drop=True), rsuffix="b")
    wc.explain(lambda rows: rows.std(axis=1), wide[:1], background=wide, interactions=True)
    small = {"splits": 1, "particles": 0, "max_rows": 2, "jobs": 1}
    wc.compare_encodings("monk1", models="mlp", encodings="onehot", **small)


def run(job):
    gc.disable()
    warnings.simplefilter("ignore")
    job()


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(run, [proofs, values]))
