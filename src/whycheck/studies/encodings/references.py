"""The task that describes a table, and scores the majority baseline on each of its splits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from whycheck.metrics.classification import classification_scores
from whycheck.runs.tasks import Part, Row, file_name
from whycheck.studies.encodings.cleaning import Dataset
from whycheck.studies.encodings.rules import schema_arrays

DATA_PART = "data"
BASELINE = "majority"


@dataclass(frozen=True, eq=False)
class ReferenceTask:
    dataset: Dataset
    splits: int
    seed: int

    @property
    def name(self) -> str:
        return file_name(self.dataset.name)

    @property
    def parts(self) -> list[str]:
        return [DATA_PART]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        data, baseline = self.dataset, []
        for split in range(self.splits):
            training, test = data.split(self.seed, split)
            shares = np.bincount(data.labels[training]) / len(training)
            guesses = np.tile(shares, (len(test), 1))
            scores = classification_scores(data.labels[test], guesses, data.positive)
            scores["accuracy_error"] = 1 - scores["accuracy"]
            baseline += [
                Row(dataset=data.name, truth="", model=BASELINE, repeat=split, metric=k, value=v)
                for k, v in scores.items()
            ]
        facts = [
            Row(dataset=data.name, truth="", metric=metric, value=float(count))
            for metric, count in (data.counts | {"test_rows": len(test)}).items()
        ]
        arrays = {
            "classes": np.array(data.classes),
            "labels": data.labels.astype(np.int32),
            "source_rows": data.source_rows,
            **schema_arrays(data.table),
        }
        yield Part(DATA_PART, facts + baseline, arrays)
