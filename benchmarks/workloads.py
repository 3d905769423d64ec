"""Made-up tables and their models: narrow and wide, with few and many classes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


class Workload(NamedTuple):
    model: Any
    table: pd.DataFrame
    labels: np.ndarray
    output: str
    """The unit in which its values are exact, if any is."""

    def save(self, folder: Path) -> None:
        """Write it for Python, and its model and table for the command line."""
        joblib.dump(self, folder / "workload.joblib")
        joblib.dump(self.model, folder / "model.joblib")
        self.table.assign(label=self.labels).to_csv(folder / "table.csv", index=False)


def mixed_table(rows: int, numbers: int, categories: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Make skewed numbers and categories of 2 to 12 levels, with noisy labels of two classes."""
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(rows, numbers + categories))
    table = pd.DataFrame(np.exp(scores[:, :numbers] / 2).round(3)).add_prefix("x")
    for n, own in enumerate(scores[:, numbers:].T):
        levels = [f"v{level}" for level in range(2 + 3 * n % 11)]
        table[f"c{n}"] = pd.Categorical(pd.cut(own, len(levels), labels=levels).astype(str))
    weights = rng.normal(size=scores.shape[1]) * 3 / np.sqrt(scores.shape[1])
    return table, (scores @ weights + scores[:, 0] * scores[:, 1] > rng.logistic(size=rows)) * 1


def booster(scale: int) -> Workload:
    from lightgbm import LGBMClassifier

    table, labels = mixed_table(5_000 * scale, 8, 4)
    model = LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1)
    return Workload(model.fit(table, labels), table, labels, "logit")


def forest(scale: int) -> Workload:
    """Each of 19 classes has its usual levels of 35 attributes, and a row keeps to most."""
    rng, rows = np.random.default_rng(1), 683 * scale
    sizes, labels = rng.integers(2, 6, 35), rng.integers(19, size=rows)
    usual, stray = rng.integers(sizes, size=(19, 35)), rng.integers(sizes, size=(rows, 35))
    codes = np.where(rng.random((rows, 35)) < 0.25, stray, usual[labels])
    table = ("v" + pd.DataFrame(codes).add_prefix("c").astype(str)).astype("category")
    model = make_pipeline(
        OneHotEncoder(sparse_output=False), RandomForestClassifier(random_state=0)
    )
    return Workload(model.fit(table, labels), table, labels, "probability")


def linear(scale: int) -> Workload:
    table, labels = mixed_table(1_000 * scale, 100, 0)
    return Workload(LogisticRegression().fit(table, labels), table, labels, "logit")


def black_box(scale: int) -> Workload:
    table, labels = mixed_table(2_000 * scale, 8, 0)
    model = make_pipeline(PCA(whiten=True), MLPClassifier((32,), random_state=0))
    return Workload(model.fit(table, labels), table, labels, "probability")


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    make.__name__.replace("_", " "): make for make in (booster, forest, linear, black_box)
}
