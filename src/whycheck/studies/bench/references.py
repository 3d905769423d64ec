"""The task that describes a data set: its rows, and the scores to read all others against."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from whycheck._arrays import Indices, distinct_rows
from whycheck.metrics.ranking import Ranking, chance, scorable, score_rows
from whycheck.rules.inputs import kind_names
from whycheck.rules.suites import SUITES
from whycheck.rules.truth_table import uniform_shapley
from whycheck.runs.tasks import Part, Row, file_name
from whycheck.studies.bench.dataset import Dataset
from whycheck.tables.stored import table_arrays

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
        if (inputs := dataset.inputs).truth_table is not None:
            shapley, states = np.zeros(relevant.shape), inputs.states(dataset.gold.table.codes)
            shapley[:, inputs.positions] = uniform_shapley(
                inputs.truth_table, states, inputs.shares()
            )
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
    codes = dataset.gold.table.codes[:, dataset.inputs.positions]
    first, _ = distinct_rows(codes)
    inputs, labels = 2.0 * codes[first] - 1, dataset.gold.labels[first]
    # The margin shrinks with each feature, and a soft one would give up a row of linear_10.
    return float(SVC(kernel="linear", C=1e6).fit(inputs, labels).score(inputs, labels))


def _patterns(dataset: Dataset) -> tuple[Indices, list[str]]:
    """Each row's combination of the inputs, and their names. Unbinned numbers are left out."""
    table, inputs = dataset.gold.table, dataset.inputs
    names = {
        axis: kind_names(attribute, kinds)
        for axis, (position, kinds) in enumerate(zip(inputs.positions, inputs.kinds, strict=True))
        if not (attribute := table.attributes[position]).numeric or kinds.max() + 1 < len(kinds)
    }
    states = inputs.states(table.codes)
    first, patterns = distinct_rows(states[:, list(names)])
    return patterns, [
        " ".join(each[state[axis]] for axis, each in names.items()) or "any"
        for state in states[first]
    ]


def _arrays(dataset: Dataset) -> dict[str, NDArray[Any]]:
    gold, table = dataset.gold, dataset.gold.table
    patterns, pattern_names = _patterns(dataset)
    return {
        "rule": np.array(str(dataset.rule or "")),
        **table_arrays(table),
        "inputs": dataset.inputs.positions,
        "classes": np.array(gold.classes),
        "labels": gold.labels,
        "relevant": gold.relevant,
        "patterns": patterns,
        "pattern_names": np.array(pattern_names),
    }
