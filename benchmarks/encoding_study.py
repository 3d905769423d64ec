"""CPU time of the default encoding study, beside scikit-learn + imbalanced-learn + shap.

Both sides use one thread and the same splits, tuning folds, swarm, background and masks. shap
is timed on a few rows, and scaled up.
Needs shap. Exits with status 1 if the target is missed.

With `--shuffles N`, counts false findings on N shuffles of the labels instead.
"""

import argparse
import logging
import os
import re
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from default_method import adult_table
from imblearn.over_sampling import SMOTEN
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy.special import ndtr
from scipy.stats import spearmanr
from sklearn import metrics
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from timing import command, timed

import whycheck as wc
from whycheck.fitting.tuning import SPACES, maximise, settings_at
from whycheck.metrics.behaviour import fresh_masks
from whycheck.studies.encodings.analysis import Scores
from whycheck.studies.encodings.plan import plan_encodings
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.studies.encodings.split import SplitTask, explain_locally

LEAST_RATIO, PEER_ROWS = 5, 6
EMPLOYERS, MOST_MEGABYTES, AUC_TOLERANCE = 500, 2_000, 0.003
FOR_TREES = "native,onehot,target,frequency"
NUMBERS = "standard,quantile,bins,tree_bins,spline"
SHOWN = ("tuning_score", "auc", "surrogate_fidelity", "local_fidelity")
MODELS = {"mlp": MLPClassifier, "svm": SVC}
ENCODERS = {
    "ordinal": lambda: OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    "onehot": lambda: OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    "dummy": lambda: OneHotEncoder(drop="first", handle_unknown="ignore", sparse_output=False),
}

Outcome = tuple[dict[str, float], float]
"""Scores, and CPU seconds."""


def ours(task: SplitTask, model: str) -> Outcome:
    (part,), seconds = timed(lambda: list(task.run([task.parts[list(MODELS).index(model)]])))
    return {row.metric: row.value for row in part.rows}, seconds


def theirs(task: SplitTask, model: str) -> Outcome:
    import shap

    started = time.process_time()
    codes, labels, budget = task.dataset.table.codes, task.dataset.labels, task.protocol
    training, test = task.dataset.split(budget.seed, task.split)
    folds = [
        [np.searchsorted(training, rows) for rows in fold] for fold in task.tuning_rows(training)
    ]
    seed = task.seed("model")

    def pipeline(point: np.ndarray, calibrated: bool = False) -> object:
        learner = MODELS[model](random_state=seed, **settings_at(SPACES[model], point))
        if calibrated and model == "svm":
            learner = CalibratedClassifierCV(learner, ensemble=False)
        sampler = SMOTEN(random_state=task.seed("balance"))
        return make_pipeline(sampler, ENCODERS[task.encoder.label](), learner)

    def score(point: np.ndarray) -> float:
        predicted = cross_val_predict(pipeline(point), codes[training], labels[training], cv=folds)
        return metrics.balanced_accuracy_score(labels[training], predicted)

    rng = np.random.default_rng(seed)
    point, best = maximise(score, len(SPACES[model]), budget.particles, budget.steps, rng)
    fitted = pipeline(point, calibrated=True).fit(codes[training], labels[training])

    def output(rows: np.ndarray) -> np.ndarray:
        return fitted.predict_proba(rows.astype(int))[:, 1]

    tree = DecisionTreeClassifier(random_state=seed)
    tree.fit(fitted[1].transform(codes[training]), fitted.predict(codes[training]))
    imitation = tree.predict(fitted[1].transform(codes[test]))
    scores = {
        "tuning_score": best,
        "auc": metrics.roc_auc_score(labels[test], output(codes[test])),
        "surrogate_fidelity": metrics.matthews_corrcoef(fitted.predict(codes[test]), imitation),
    }
    seconds = time.process_time() - started
    # All the training rows, which whycheck can afford on this table.
    background, rows = codes[training].astype(float), codes[test][: budget.max_rows]
    explainer = shap.KernelExplainer(output, background)
    masks = fresh_masks(codes.shape[1], np.random.default_rng(task.seed("masks")).spawn(1)[0])

    def fidelity(row: np.ndarray) -> float:
        attributions = explainer.shap_values(row, l1_reg=False, silent=True)
        mixed = np.where(masks[:, None], row, background).reshape(-1, len(row))
        worth = output(mixed).reshape(len(masks), -1).mean(axis=1)
        return spearmanr(masks @ attributions, worth).statistic

    fidelities, explaining = timed(lambda: [fidelity(row) for row in rows[:PEER_ROWS]])
    scores["local_fidelity"] = np.mean(fidelities)
    return scores, seconds + explaining * len(rows) / len(fidelities)


def speed(splits: int) -> int:
    logging.getLogger("shap").setLevel(logging.ERROR)  # It advises a smaller background.
    tiny = {"particles": 1, "steps": 0, "max_rows": 1}
    for model in MODELS:  # Once untimed on each side, for imports and compilation.
        for side in (ours, theirs):
            side(plan_encodings(EncodingsSettings.of(tiny)).tasks[0], model)
    print(f"The first {splits} of 10 splits of breast-cancer, as whycheck / peers\n")
    print(f"{'':12}" + "".join(f"{title:>20}" for title in ("CPU seconds", *SHOWN)))
    totals = np.zeros(2)
    for task in plan_encodings(EncodingsSettings.of({"splits": splits})).tasks:
        for model in MODELS:
            with threadpool_limits(1):
                (fast, usual), seconds = zip(ours(task, model), theirs(task, model), strict=True)
            totals += seconds
            pairs = [seconds, *((fast[metric], usual[metric]) for metric in SHOWN)]
            cells = (f"{left:.3f} / {right:.3f}".rjust(20) for left, right in pairs)
            print(f"{model} {task.encoder.label:8}" + "".join(cells), flush=True)
    print(f"\n{totals[0]:.1f} s against {totals[1]:.1f} s: {totals[1] / totals[0]:.1f}x")
    return int(totals[1] / totals[0] < LEAST_RATIO)


def adult() -> bool:
    """LightGBM on all of adult, with 500 made-up employers: memory, and AUC beside scikit-learn."""
    table, labels = adult_table()
    table["employer"] = _employers(labels.to_numpy())
    with tempfile.TemporaryDirectory() as folder:
        table.assign(income=labels).to_csv(file := Path(folder, "adult.csv"), index=False)
        study = ["encodings", file, "--target", "income", "--jobs", 1]
        study += ["--models", "lightgbm", "--encodings", FOR_TREES]
        on_auc = [*study, "--accuracy-metric", "auc"]
        runs = {
            "10 splits, on AUC, untuned": [*on_auc, "--particles", 0, "--out", f"{folder}/run"],
            "1 split, on AUC, tuned": [*on_auc, "--splits", 1],
            "1 split, balanced and tuned": [*study, "--splits", 1],
        }
        met = True
        for name, arguments in runs.items():
            seconds, megabytes = command(*arguments)
            print(f"{name:28}{seconds:>5.0f} s{megabytes:>7,.0f} MB", flush=True)
            met &= megabytes < MOST_MEGABYTES
        result = wc.load(f"{folder}/run")
    met &= result.table.query("metric == 'rows'")["value"].item() == len(table)
    print(f"\n{'AUC':10}{'whycheck':>9}{'95% interval':>19}{'scikit-learn':>14}")
    for row in result.summary().query("metric == 'auc' and model == 'lightgbm'").itertuples():
        plain = _plain_auc(table, labels, row.encoding)
        print(f"{row.encoding:10}{row.mean:>9.4f}{row.low:>9.4f} to {row.high:.4f}{plain:>14.4f}")
        met &= abs(row.mean - plain) < AUC_TOLERANCE
    print(f"\n{result.verdict}")
    return bool(met)


def _employers(labels: np.ndarray) -> pd.Categorical:
    """A column with a few large levels and many small ones, each with its own odds of the class."""
    rng = np.random.default_rng(0)
    sizes, odds = 1 / (np.arange(EMPLOYERS) + 20), np.exp(rng.normal(0, 0.7, EMPLOYERS))
    low, high = (rng.choice(EMPLOYERS, len(labels), p=w / w.sum()) for w in (sizes, sizes * odds))
    names = np.array([f"e{number}" for number in rng.permutation(EMPLOYERS)])
    return pd.Categorical(names[np.where(labels, high, low)])


class Frequencies(TransformerMixin, BaseEstimator):
    def fit(self, frame: pd.DataFrame, labels: object = None) -> "Frequencies":
        self.shares_ = {name: frame[name].value_counts(normalize=True) for name in frame}
        return self

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.apply(lambda column: column.astype(str).map(self.shares_[column.name]))


def _plain_auc(table: pd.DataFrame, labels: "pd.Series[bool]", encoding: str) -> float:
    """Five-fold cross-validation that shares no code, and no split, with whycheck."""
    model = LGBMClassifier(n_jobs=1, verbose=-1)
    encoders = {
        "onehot": OneHotEncoder(handle_unknown="ignore"),
        "target": TargetEncoder(cv=StratifiedKFold(5)),
        "frequency": Frequencies(),
    }
    if encoding in encoders:
        step = encoders[encoding], table.select_dtypes("category").columns
        model = make_pipeline(make_column_transformer(step, remainder="passthrough"), model)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cross_val_score(model, table, labels, cv=folds, scoring="roc_auc").mean()


def shuffled() -> bool:
    """How often shuffled labels give LightGBM a best encoding, when the verdict rests on AUC."""
    study = {"models": "lightgbm", "encodings": FOR_TREES, "accuracy_metric": "auc"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return not false_findings(60, particles=0, **study)


def _not_explained(*arguments: object) -> None:
    # Not a Mock, which would keep every fitted model that it is called with.
    raise wc.NotSupported("left out of this benchmark")


def numbers_shuffled() -> bool:
    """How often shuffled labels give a best encoding of numbers, for classes and a quantity."""
    study = {"models": "linear,lightgbm", "encodings": "onehot", "numbers": NUMBERS}
    table, labels = adult_table()
    missed = False
    for name, rows in [
        ("Classes: 400 rows of adult", table.assign(income=labels).sample(400, random_state=0)),
        ("A quantity: diabetes", load_diabetes(as_frame=True).frame),
    ]:
        print(name)
        with warnings.catch_warnings(action="ignore"):
            missed |= false_findings(40, rows, particles=0, max_rows=2, **study)
    return not missed


def numbers_real() -> bool:
    """The encodings of numbers on three real tables, under a linear model and a booster."""
    table, labels = adult_table()
    for name, rows, more in [
        ("adult", table.assign(income=labels), {"accuracy_metric": "auc", "sample": 5_000}),
        ("diabetes", load_diabetes(as_frame=True).frame, {}),
        ("student grades", _grades(), {}),
    ]:
        study = {"models": "linear,lightgbm", "encodings": "onehot", "numbers": NUMBERS}
        study |= {"particles": 4, "steps": 1, "max_rows": 5, "jobs": 1}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = wc.compare_encodings(rows, rows.columns[-1], **study, **more)
        shown = result.summary().query("metric in ['auc', 'r2', 'surrogate_fidelity']")
        means = shown.pivot(index=["metric", "model"], columns="encoding", values="mean")
        print(f"{name}\n{means.round(3).to_string()}\n{result.verdict}\n", flush=True)
    return True


def numbers_planted(spreads: tuple[str, ...] = ("normal", "uniform")) -> bool:
    """How often an encoding beats `standard` on a U-shaped effect, for a line and for a booster."""
    met = True
    for spread, kind in product(spreads, ("quantity", "classes")):
        gains = []
        for seed in range(10):
            dose, trend, idle, noise = np.random.default_rng(seed).normal(size=(4, 1_000))
            dose = dose if spread == "normal" else 4 * ndtr(dose) - 2
            risk = dose**2 + trend / 2 + noise / 2
            table = pd.DataFrame({"dose": dose, "trend": trend, "idle": idle})
            table["y"] = risk if kind == "quantity" else risk > np.median(risk)
            study = {"models": "linear,lightgbm", "numbers": NUMBERS, "particles": 0, "max_rows": 1}
            with warnings.catch_warnings(action="ignore"):
                result = wc.compare_encodings(table, "y", seed=seed, jobs=1, **study)
            pairs = result.details("comparisons").query("question == 'accuracy'")
            gains.append(pairs.query("second == 'standard' and holm_p_value < 0.05"))
        wins = pd.concat(gains).query("model != '(all)'").groupby(["model", "first"])["difference"]
        print(f"{spread} doses, {kind}: wins in 10 runs")
        print(wins.agg(["size", "mean"]).round(3), flush=True)
        counts = wins.size()
        met &= all(counts.get(("linear", name)) == 10 for name in ("bins", "spline"))
        met &= all(counts.get(("lightgbm", name), 0) <= 1 for name in ("bins", "spline"))
    return met


def _grades() -> pd.DataFrame:
    """Cortez and Silva's final grades in mathematics, without the two earlier ones."""
    file = Path(os.environ["WHYCHECK_REFERENCE_DATA"], "awkward", "student-mat.csv")
    return wc.read_table(file, target="G3", drop=["G1", "G2"], numeric=["G3", "age"])


def false_findings(shuffles: int, rows: pd.DataFrame | None = None, **settings: object) -> int:
    """Shuffle the last column, and count the verdicts. Only with `max_rows` does KernelSHAP run."""
    settings = {"particles": 2, "steps": 0, "tuning_folds": 2} | settings
    table = wc.read_table("breast-cancer").dropna() if rows is None else rows.copy()
    target = "class" if rows is None else table.columns[-1]
    explain = explain_locally if "max_rows" in settings else _not_explained
    counts, aucs = Counter(), defaultdict(list)
    for seed in range(shuffles):
        table[target] = table[target].sample(frac=1, random_state=seed).array
        with patch("whycheck.studies.encodings.split.explain_locally", explain):
            result = wc.compare_encodings(table, target, seed=seed, jobs=1, **settings)
        groups = result.details("groups").query(f"grouped == '{Scores(result._run).accuracy}'")
        counts["names a winner"] += " wins:" in result.verdict.replace("no encoding wins", "")
        counts["claims any difference"] += bool(
            re.search(" beats? ", result.verdict.split("\n")[0])
        )
        scores = Scores(result._run)
        counts["models"] += len(scores.guessing) * len(scores.encodings)
        counts["of which may be guessing"] += sum(map(len, scores.guessing.values()))
        counts["Scott-Knott splits"] += int(groups["group"].max() > 1)
        for row in result.summary().query("metric == 'auc' and encoding != ''").itertuples():
            aucs[row.model, row.encoding].append(row.mean)
        if (seed + 1) % 10 == 0 or seed + 1 == shuffles:
            print(f"{seed + 1} shuffles: {dict(counts)}", flush=True)
    for (model, encoding), values in aucs.items():
        error = np.std(values) / np.sqrt(shuffles)
        print(f"AUC of {model}, {encoding}: {np.mean(values):.3f}, standard error {error:.3f}")
    return int(counts["names a winner"] > shuffles / 20)


def main() -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return not speed(splits=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=1, help="how many splits to time")
    parser.add_argument("--shuffles", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.exit(false_findings(given.shuffles) if given.shuffles else speed(given.splits))
