"""Whether time and memory follow the job, and not the number of levels or attributes."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from timing import in_a_new_process, timed
from workloads import forest, mixed_table

import whycheck as wc

MOST_MEGABYTES, MOST_SLOWDOWN, MOST_OVERHEAD = 1_500, 3, 3


def levels() -> bool:
    """An audit of 10 of 20,000 rows, with a column of 1,000 levels and of ten times that."""
    met = True
    for count in (1_000, 10_000):
        without, whole, peak = in_a_new_process(_audit, count)
        print(
            f"{count:>6,} levels: {whole:.0f} s, and {without:.0f} s without planted rules: "
            f"{whole / without:.1f}x; {peak:,.0f} MB",
            flush=True,
        )
        met &= peak < MOST_MEGABYTES and (count == 1_000 or whole / without < MOST_SLOWDOWN)
    return met


def attributes() -> bool:
    """Explaining one row with 50 attributes and with ten times that, beside the model's calls."""
    for count in (50, 500):
        whole, in_model, direct, peak = in_a_new_process(_explain, count)
        print(
            f"{count:>4} attributes: {whole:.1f} s, of which the model takes {in_model:.1f} s: "
            f"{whole / in_model:.1f}x; {direct:.1f} s if whycheck may read it; {peak:,.0f} MB",
            flush=True,
        )
    return whole / in_model < MOST_OVERHEAD


def hardest() -> bool:
    """A default audit among 19 classes, and `depends` on a category of 10,000 levels."""
    from lightgbm import LGBMClassifier

    warnings.simplefilter("ignore", wc.Notice)
    table, _ = mixed_table(30_000, 4, 1)
    rng = np.random.default_rng(0)
    codes = rng.integers(10_000, size=len(table))
    table["zip"] = pd.Categorical([f"z{code}" for code in codes])
    labels = np.log(table["x0"]) + rng.normal(size=10_000)[codes] > rng.logistic(size=len(table))
    # Its defaults would all but ignore levels that are so rare.
    model = LGBMClassifier(min_data_per_group=3, cat_smooth=1, n_jobs=1, verbose=-1)
    model.fit(table, labels)
    print(f"depends: {timed(lambda: wc.depends(model, table, on='zip'), repeats=2)[1]:.1f} s")
    model, table, _, _ = forest(1)
    print(f"audit: {timed(lambda: wc.audit(model, table, jobs=1))[1]:.0f} s")
    return True


def _audit(count: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcd"), (20_000, 5))).add_prefix("c")
    table["zip"] = [f"z{code}" for code in rng.integers(count, size=len(table))]
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(table, (table["c0"] == "a") | (table["c1"] == "b"))
    wc.audit(model, table[:200], max_rows=2, planted=False, jobs=1)  # Loads the compiled code.
    without, whole = (
        timed(lambda planted=planted: wc.audit(model, table, max_rows=10, planted=planted, jobs=1))
        for planted in (False, True)
    )
    return without[1], whole[1]


def _explain(count: int) -> tuple[float, ...]:
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(2_000, count))).add_prefix("c")
    fitted, spent = LogisticRegression().fit(table, table["c0"] + table["c1"] > 2), []

    def model(rows: pd.DataFrame) -> np.ndarray:
        started = time.process_time()
        found = fitted.predict_proba(rows)
        spent.append(time.process_time() - started)
        return found

    wc.explain(
        lambda rows: rows.mean(axis=1) / 2, table.iloc[:1, :30], background=table.iloc[:, :30]
    )
    _, whole = timed(lambda: wc.explain(model, table[:1], background=table))
    _, direct = timed(lambda: wc.explain(fitted, table[:1], background=table), repeats=2)
    return whole, sum(spent), direct
