"""KernelSHAP on users' models, beside shap's KernelExplainer over whole attributes."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
import shap
from timing import Comparison, error, reference_file, show, timed

import whycheck as wc
from whycheck._arrays import Floats
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings
from whycheck.studies.model_loading import fit_pipeline
from whycheck.tables.table import Table

ROWS, ROWS_WITH_EXACT_VALUES, BACKGROUND = 55, 5, 20
FLOW_GROUPS = {
    name: [f"f{number}" for number in range(first, last + 1)]
    for name, first, last in [
        ("weekday", 1, 7),
        ("source", 10, 13),
        ("destination", 15, 18),
        ("protocol", 22, 24),
    ]
}


def compare(
    work: str,
    model: Any,
    predict: Callable[[pd.DataFrame], Floats],
    frame: pd.DataFrame,
    target: int,
    groups: dict[str, list[str]] | None = None,
) -> Comparison:
    """whycheck's time is that of the whole call to `explain`, its checks included."""
    drawn = frame.drop_duplicates().sample(ROWS + BACKGROUND, random_state=0)
    table = Table.from_frame(drawn, groups)
    second = getattr(model, "classes_", [0, 1])[1]

    def ours(method: str, rows: int) -> Floats:
        given = {"background": drawn[ROWS:], "groups": groups, "target": second}
        return wc.explain(model, drawn[:rows], method=method, **given).values.to_numpy()

    def theirs(rows: int) -> Floats:
        def of_codes(codes: Floats) -> Floats:
            return predict(table.to_frame(codes.astype(np.int32)))[:, 1]

        explainer = shap.KernelExplainer(of_codes, table.codes[ROWS:].astype(float))
        return explainer.shap_values(table.codes[:rows].astype(float), l1_reg=False, silent=True)

    ours("kernel_shap", 2)
    theirs(1)
    exact = ours("exact_shapley", ROWS_WITH_EXACT_VALUES)
    (fast, seconds), (usual, their_seconds) = (
        timed(partial(ours, "kernel_shap", ROWS)),
        timed(partial(theirs, ROWS)),
    )
    return Comparison(
        work, "shap", seconds, their_seconds, target, error(fast, exact), error(usual, exact)
    )


def comparisons() -> Iterator[Comparison]:
    for work, source, family, target in [
        ("breast cancer, SVM Pipeline", "breast-cancer", "svm", 20),
        ("mushroom, forest Pipeline", reference_file("uci/mushroom.arff"), "forest", 3),
    ]:
        frame = wc.read_table(source)
        labels = frame.pop("class")
        model = fit_pipeline(family, frame, labels, numeric=[], seed=0, is_regression=False)
        yield compare(work, model, model.predict_proba, frame, target)
    given = {"data": reference_file("flows/real_flow.csv"), "groups": FLOW_GROUPS}
    case = plan_bench(BenchSettings.of(given)).tasks[0].train().case
    module = peers.as_module(case.model.require_network())
    frame = pd.DataFrame(case.inputs, columns=case.queries.encoding.columns)
    yield compare(
        "real_flow.csv, torch network",
        module,
        lambda rows: peers.probabilities(module, rows.to_numpy()),
        frame,
        3,
        FLOW_GROUPS,
    )


def main() -> bool:
    print(
        f"{ROWS} rows against the same {BACKGROUND}; errors on the first {ROWS_WITH_EXACT_VALUES}."
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wc.Notice)
        return show(comparisons())
