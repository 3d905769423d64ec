"""From a table as it was read to the rows that are studied, with every step reported."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from whycheck._arrays import Indices, Labels, Mask, digest, is_quantity
from whycheck._errors import InputError, counted, listed, suggestion
from whycheck.reading.table import Reading, learnable_column
from whycheck.runs.task import rng_for, seed_for
from whycheck.studies.encodings.metrics import CLASSES, QUANTITY, TargetKind
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.tables.table import LabelledTable, Table

TEST_SHARE = 0.2
_STRATA, _LEAST_ROWS = 5, 50


@dataclass(frozen=True, eq=False)
class Sample(LabelledTable):
    """The rows of a table that are studied. A quantity has no classes, and floats for labels."""

    name: str
    positive: int | None
    """None unless there are two classes."""
    source_rows: Indices
    """Each row's position in the table as it was read."""
    counts: dict[str, int]
    sorted_classes: tuple[str, ...]
    """With those that were dropped, in the order in which an estimator would sort them."""

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.table.fingerprint(), self.labels, *self.classes)

    @property
    def kind(self) -> TargetKind:
        return CLASSES if self.classes else QUANTITY

    @cached_property
    def strata(self) -> Indices:
        return _strata(self.labels)

    @property
    def training_rows(self) -> int:
        """How many there are in each split."""
        return len(self.labels) - math.ceil(TEST_SHARE * len(self.labels))

    def split(self, seed: int, number: int) -> tuple[Indices, Indices]:
        """Return the training rows and the test rows, which every model and encoding shares."""
        training, test = train_test_split(
            np.arange(len(self.labels)),
            test_size=TEST_SHARE,
            stratify=self.strata,
            random_state=seed_for(seed, self.fingerprint, number, "split"),
        )
        return np.sort(training), np.sort(test)


def clean(name: str, reading: Reading, positive: str | None, settings: EncodingsSettings) -> Sample:
    """Drop the rows and classes that cannot be studied, and sample the rest if they are many."""
    column, is_regression = learnable_column(reading)
    features, target = reading.frame.drop(columns=column), reading.frame[column]
    if features.columns.empty:
        raise InputError(f"{name} has no column besides its target, `{target.name}`.")
    notices = []
    kept, gaps = np.ones(len(target), dtype=bool), features.isna()
    if settings.missing == "drop" and gaps.any(axis=None):
        notices.append(
            f"Dropped {counted(gaps.any(axis=1).sum(), 'row')} with a missing value in "
            f"{listed(gaps.columns[gaps.any()], 5)}; `--missing keep` makes it a level instead."
        )
        kept &= ~gaps.any(axis=1).to_numpy()
    complete = int(kept.sum())

    classes: list[str] = []
    levels = [] if is_regression else pd.factorize(target, sort=True)[1].tolist()
    if is_regression:
        labels = target.to_numpy(np.float64)[kept]
        if complete < _LEAST_ROWS:
            raise InputError(
                f"{name} needs {_LEAST_ROWS} rows or more to study the quantity `{column}`, but "
                f"has {complete}. {' '.join(notices)}".strip()
            )
        notices.append(
            f"The target `{column}` is a quantity, so the models are regressors. "
            f"If each value is a class, add --nominal {column}."
        )
    else:
        kept, labels, classes = _large_classes(name, target, kept, settings.min_class, notices)
    rows = np.flatnonzero(kept)
    if settings.sample and len(rows) > settings.sample:
        rng = rng_for(settings.seed, "sample")
        chosen = stratified_sample(_strata(labels), settings.sample, settings.min_class, rng)
        notices.append(
            f"Studying a stratified sample of {chosen.sum():,} of {len(rows):,} rows; "
            "raise --sample for more."
        )
        rows, labels = rows[chosen], labels[chosen]

    table = Table.from_frame(features.iloc[rows])
    if settings.numbers is None and all(attribute.numeric for attribute in table.attributes):
        notices.append(
            "Every attribute is numeric, so there are no categories to encode. "
            "If some are codes, name them in --nominal or --ordered; or else see --numbers."
        )
    counts = {
        "rows_read": len(target),
        "rows_incomplete": len(target) - complete,
        "rows_in_small_classes": complete - int(kept.sum()),
        "rows": len(rows),
        "attributes": features.shape[1],
    }
    return Sample(
        table,
        labels,
        tuple(classes),
        name,
        _positive(name, positive, classes, labels) if classes else None,
        rows,
        counts,
        tuple(map(str, sorted(levels, key=lambda level: (isinstance(level, str), level)))),
        notices=(*reading.notices, *notices),
    )


def _large_classes(
    name: str, target: "pd.Series[Any]", kept: Mask, least: int, notices: list[str]
) -> tuple[Mask, Indices, list[str]]:
    """Return the kept rows of the classes that have enough, their labels, and those classes."""
    codes, levels = pd.factorize(target, sort=True)
    names = [str(level) for level in levels]
    sizes = np.bincount(codes[kept], minlength=len(names))
    large = np.flatnonzero(sizes >= least)
    if len(large) < 2:
        held = listed(f"{level} has {size}" for level, size in zip(names, sizes, strict=True))
        raise InputError(
            f"{name} needs two classes of {least} rows or more (--min-class), but in "
            f"`{target.name}` {held}. {' '.join(notices)}".strip()
        )
    if small := [f"{names[n]} ({sizes[n]})" for n in np.flatnonzero(sizes) if n not in large]:
        notices.append(f"Dropped the classes of under {least} rows (--min-class): {listed(small)}.")
    kept = kept & np.isin(codes, large)
    return kept, np.searchsorted(large, codes[kept]), [names[n] for n in large]


def _strata(labels: Labels) -> Indices:
    """Return each row's class, or the fifth of the rows in which its quantity lies."""
    if not is_quantity(labels):
        return labels
    return np.asarray(labels.argsort(kind="stable").argsort() * _STRATA // len(labels))


def stratified_sample(labels: Indices, rows: int, least: int, rng: np.random.Generator) -> Mask:
    """Pick about that many rows, and take no class below the `least` size."""
    chosen = np.zeros(len(labels), dtype=bool)
    for label, size in enumerate(np.bincount(labels)):
        wanted = min(max(round(size * rows / len(labels)), least), size)
        chosen[rng.choice(np.flatnonzero(labels == label), wanted, replace=False)] = True
    return chosen


def _positive(name: str, asked: str | None, classes: list[str], labels: Indices) -> int | None:
    """Find the positive class: by default the rarer, and of two equal ones the later."""
    if not asked:
        return None if len(classes) > 2 else int((labels == 1).sum() <= (labels == 0).sum())
    if len(classes) > 2:
        raise InputError(
            f"{name} has {len(classes)} classes, so F1 and AUC are averaged over them and none "
            "is positive. Leave out --positive."
        )
    if asked not in classes:
        raise InputError(
            f"`{asked}` is not a class that is studied in {name}. {suggestion(asked, classes)}"
        )
    return classes.index(asked)
