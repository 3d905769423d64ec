"""Turns the settings into tasks: one that describes each table, and one an encoding and split."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import cycle

import numpy as np

from whycheck._errors import InputError, listed
from whycheck.fitting.balancing import MANY_ROWS
from whycheck.fitting.families import BOOSTERS, Family, resolve_families
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.specs import unused_label
from whycheck.reading.table import Reading, learnable_column, read
from whycheck.runs.run import Plan, require_few_tasks
from whycheck.runs.task import DATA_PART, DataTask, Part, Row, file_name, measured
from whycheck.studies.encodings.metrics import accuracy_scores
from whycheck.studies.encodings.named_settings import readings, renumbered, with_weighted_class_last
from whycheck.studies.encodings.sample import Sample, clean
from whycheck.studies.encodings.settings import SAMPLE, EncodingsSettings
from whycheck.studies.encodings.split import SplitTask, mismatch
from whycheck.studies.encodings.surrogate import schema_arrays
from whycheck.tables.encoders import (
    Encoder,
    cross_encoders,
    resolve_encoders,
    resolve_numbers,
    unseen_levels,
)
from whycheck.tables.number_encoders import NUMBERS

_OF_A_SPLIT = ("balance", "particles", "steps", "tuning_folds", "tune_for", "players", "max_rows")


def plan_encodings(settings: EncodingsSettings) -> Plan:
    encoders = resolve_encoders(settings.encodings, allows_native=True)
    numbers = [] if settings.numbers is None else resolve_numbers(settings.numbers)
    sizes = {"splits": settings.splits, "tables": len(settings.tables)}
    # Before any table is read, and again once the tables have said which encodings are crossed.
    require_few_tasks(sizes | {"encodings": len(numbers) or len(encoders)})
    tables = _read_tables(settings)
    is_regression = _is_regression(tables)
    settings = settings.for_target(next(iter(tables)), is_quantity=is_regression)
    families = resolve_families(settings.models, is_regression=is_regression)
    if not settings.sample and all(family.needs_sample for family in families):
        settings = settings.replace(sample=SAMPLE)
    datasets = [with_weighted_class_last(data, families) for data in _datasets(tables, settings)]
    if numbers:
        are_numeric = [each.numeric for data in datasets for each in data.table.attributes]
        if not any(are_numeric):
            raise InputError(
                "`numbers` would have no effect, since no attribute is numeric. If some are "
                "amounts, name them in --numeric."
            )
        encoders = cross_encoders(encoders, numbers, has_categories=not all(are_numeric))
        require_few_tasks(sizes | {"encodings": len(encoders)})
    fitted = {data: [renumbered(family, data) for family in families] for data in datasets}
    # Without the user's tables, which workers have no need of.
    protocol = EncodingsSettings(**settings.pick("seed", "sample", "min_class", *_OF_A_SPLIT))
    references = [
        DataTask(file_name(data.name), partial(_describe, data, settings.splits, settings.seed))
        for data in datasets
    ]
    # Split by split, so that a partial run already compares every encoding on every table.
    splits = [
        SplitTask(data, split, encoder, fitted[data], protocol, has_rivals=len(encoders) > 1)
        for split in range(settings.splits)
        for data in datasets
        for encoder in encoders
    ]
    _require_runnable([task for task in splits if not task.split])
    return Plan.of(
        references,
        splits,
        study=settings.study,
        seed=settings.seed,
        settings={
            "datasets": [data.name for data in datasets],
            "positive": [
                None if data.positive is None else data.classes[data.positive] for data in datasets
            ],
            "models": [family.label for family in families],
            "encodings": [encoder.label for encoder in encoders],
            **settings.pick("missing", "min_class"),
            "sample": settings.sample or SAMPLE,
            **settings.pick("preset", "splits", "accuracy_metric", *_OF_A_SPLIT),
        },
        fingerprints={
            "table": {data.name: data.fingerprint for data in datasets},
            # A built-in one is told by its label, and by any version that the manifest lacks.
            "model": {family.label: family.fingerprint() for family in families if not family.name}
            | {f.label: import_module(f.name).__version__ for f in families if f.name in BOOSTERS},
            "encoding": {e.label: e.fingerprint() for e in encoders if e.transformer is not None}
            | {
                f"numbers: {each.label}": fingerprint_code(each.transformer)
                for each in numbers
                if each.label not in NUMBERS
            },
        },
        notices=[
            *_skipped(families, encoders, settings),
            *(f"{d.name}: {text}" for d in datasets for text in _notices(d, families, settings)),
        ],
    )


def _require_runnable(tasks: list[SplitTask]) -> None:
    """Refuse a study in which every model would be skipped under every encoding."""
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for task in tasks:
        for family, reason in zip(task.families, task.obstacles(), strict=True):
            if not reason:
                return
            by_reason[reason][f"{family.label} with {task.encoder.label}"] = None
    causes = [f"For {listed(cells)}: {reason.rstrip('.')}." for reason, cells in by_reason.items()]
    raise InputError(f"no model can run under any of these encodings. {' '.join(causes)}")


def _notices(data: Sample, families: list[Family], settings: EncodingsSettings) -> Iterator[str]:
    """Say what was done to the table, how the models' settings are read, and what splits lack."""
    yield from data.notices
    is_large = not settings.sample and data.training_rows > SAMPLE
    if is_large and (slow := [family.label for family in families if family.needs_sample]):
        yield (
            f"Only about {SAMPLE:,} of each split's {data.training_rows:,} training rows go to "
            f"{listed(slow)}, to save time. `--sample {len(data.labels)}` gives every model all."
        )
    if is_large and data.training_rows > MANY_ROWS and settings.particles:
        yield (
            f"Studying all {len(data.labels):,} rows, where tuning takes most of the time. "
            "For a first look, use `--particles 0` or `--sample`."
        )
    for family in families:
        yield from readings(family, data)
    splits = (data.split(settings.seed, number) for number in range(settings.splits))
    codes = data.table.codes
    unseen = [unseen_levels(data.table, codes[training], codes[test]) for training, test in splits]
    if affected := list(filter(None, unseen)):
        yield (
            f"In {len(affected)} of {len(unseen)} splits, test rows hold a level that training "
            f"never saw, such as {max(affected, key=len)}."
        )


def _skipped(
    families: list[Family], encoders: list[Encoder], settings: EncodingsSettings
) -> Iterator[str]:
    for encoder in encoders:
        by_reason = defaultdict(list)
        for family in families:
            if reason := mismatch(family, encoder, settings.balance):
                by_reason[reason].append(family.label)
        for reason, labels in by_reason.items():
            yield f"Skipping {encoder.label} for {listed(labels)}: {reason}."


def _read_tables(settings: EncodingsSettings) -> dict[str, Reading]:
    tables: dict[str, Reading] = {}
    for source, target in zip(settings.tables, cycle(settings.target or [""]), strict=False):
        reading = read(source, settings.read.replace(target=target or settings.read.target))
        tables[unused_label(reading.name, tables)] = reading
    return tables


def _is_regression(tables: dict[str, Reading]) -> bool:
    quantities = [name for name, reading in tables.items() if learnable_column(reading)[1]]
    if 0 < len(quantities) < len(tables):
        raise InputError(
            f"the target is a quantity in {listed(quantities)}, but holds classes in "
            f"{listed(name for name in tables if name not in quantities)}. Study them apart."
        )
    return bool(quantities)


def _datasets(tables: dict[str, Reading], settings: EncodingsSettings) -> list[Sample]:
    datasets: dict[str, Sample] = {}
    for name, positive in zip(tables, cycle(settings.positive or [""]), strict=False):
        data = clean(name, tables[name], positive, settings)
        for number in range(0 if data.classes else settings.splits):
            if not all(np.ptp(data.labels[rows]) for rows in data.split(settings.seed, number)):
                raise InputError(
                    f"the target of {name} has one value in so many rows that some split holds no "
                    "other, and so has no R². Cut it into classes, or give more rows."
                )
        for other in datasets.values():
            if other.fingerprint == data.fingerprint:
                raise InputError(
                    f"{other.name} and {name} hold the same rows, which would count as twice the "
                    "evidence. Give one of them."
                )
        datasets[name] = data
    return list(datasets.values())


def _describe(data: Sample, splits: int, seed: int) -> Part:
    """Store a table's rows, and the baseline's scores on each of its splits."""
    blank, baseline = Row(dataset=data.name, truth=""), []
    for split in range(splits):
        training, test = data.split(seed, split)
        taught = data.labels[training]
        guess = np.bincount(taught) / len(taught) if data.classes else taught.mean()
        scores = accuracy_scores(data.labels[test], np.tile(guess, (len(test), 1)), data.positive)
        baseline += measured(replace(blank, model=data.kind.baseline, repeat=split), scores)
    facts = measured(blank, data.counts | {"test_rows": len(test)})
    arrays = {
        "classes": np.array(data.classes, dtype=str),
        "labels": data.labels.astype(np.int32) if data.classes else data.labels,
        "source_rows": data.source_rows,
        **schema_arrays(data.table),
    }
    return Part(DATA_PART, facts + baseline, arrays)
