"""The task that describes a data set: its rows, and the scores to read all others against."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from whycheck._arrays import distinct_rows
from whycheck.metrics.ranking import Ranking, chance, scorable, score_rows
from whycheck.rules.suites import SUITES
from whycheck.rules.truth_table import uniform_shapley
from whycheck.runs.tasks import Part, Row, file_name
from whycheck.studies.bench.datasets import Dataset

DATA_PART = "data"


@dataclass(frozen=True, eq=False)
class ReferenceTask:
    dataset: Dataset
    ranking: Ranking

    @property
    def name(self) -> str:
        return file_name(self.dataset.name)

    @property
    def parts(self) -> list[str]:
        return [DATA_PART]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        dataset, relevant = self.dataset, self.dataset.gold.relevant
        scored = scorable(relevant)
        facts = {
            "rows": len(scored),
            "rows_left_out": (~scored).sum(),
            "chance": chance(relevant[scored]),
        }
        if dataset.truth_table is not None:
            shapley = np.zeros(relevant.shape)
            codes = dataset.gold.table.codes[:, dataset.inputs]
            shapley[:, dataset.inputs] = uniform_shapley(dataset.truth_table, codes)
            scores = score_rows(shapley[scored], relevant[scored], self.ranking)
            facts["rule_shapley"] = scores["exact_match"].mean()
        if dataset.rule and dataset.name in SUITES["linear"]:
            facts["linear_svm_accuracy"] = linear_svm_accuracy(dataset)
        rows = [
            Row(dataset=dataset.name, truth=dataset.truth, metric=metric, value=float(value))
            for metric, value in facts.items()
        ]
        yield Part(DATA_PART, rows, _arrays(dataset))


def linear_svm_accuracy(dataset: Dataset) -> float:
    """1 shows that the rule is linearly separable."""
    codes = dataset.gold.table.codes[:, dataset.inputs]
    first, _ = distinct_rows(codes)
    inputs, labels = 2.0 * codes[first] - 1, dataset.gold.labels[first]
    # The margin shrinks with each feature, and a soft one would give up a row of linear_10.
    return float(SVC(kernel="linear", C=1e6).fit(inputs, labels).score(inputs, labels))


def _arrays(dataset: Dataset) -> dict[str, NDArray[Any]]:
    gold, table = dataset.gold, dataset.gold.table
    shown = [int(position) for position in dataset.inputs if not table.attributes[position].numeric]
    first, patterns = distinct_rows(table.codes[:, shown])
    level_names = {
        position: [
            f"{table.names[position]}={name}" for name in table.attributes[position].level_names()
        ]
        for position in shown
    }
    pattern_names = [
        " ".join(names[row[position]] for position, names in level_names.items()) or "any"
        for row in table.codes[first]
    ]
    return {
        "rule": np.array(dataset.rule),
        "attributes": np.array(table.names),
        "columns": np.array(table.columns),
        "owners": table.owners,
        "values": table.to_frame().to_numpy(),
        "classes": np.array(gold.classes),
        "labels": gold.labels,
        "relevant": gold.relevant,
        "patterns": patterns,
        "pattern_names": np.array(pattern_names),
    }
