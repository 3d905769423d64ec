"""The data sets of a benchmark: from suites, rules, a table or a gold file, and back to files."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from whycheck._arrays import Indices, distinct_rows
from whycheck._errors import InputError, counted, listed, shortened
from whycheck.reading.gold import EXPLANATION, LABEL, Gold, gold_frame, load_gold
from whycheck.reading.grid import Grid
from whycheck.reading.levels import MAY_MEAN_MISSING, MISSING
from whycheck.reading.sources import Origin, open_source
from whycheck.reading.table import Reading, read
from whycheck.rules.rule import Rule, require_columns
from whycheck.rules.suites import SUITES, TRUTH_FROM_FLIPS, suite_rules
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, Inputs
from whycheck.runs.task import file_name
from whycheck.studies.bench.settings import BenchSettings
from whycheck.studies.planted import (
    Dataset,
    from_boolean_rule,
    from_planted_rules,
    from_rule,
)
from whycheck.tables.embedded import EMBEDDED, GROUPS
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.export import FORMULA_STARTS, csv_bytes, write_atomically
from whycheck.tables.table import Table


def build_datasets(settings: BenchSettings) -> list[Dataset]:
    # A rule that is just a word must not pass for the suite's data set of that name.
    texts = [text.strip() for text in settings.rule]
    rules = {f"({text})" if text.isidentifier() else text: Rule(text) for text in texts}
    if settings.data is not None:
        datasets = _from_file(settings.data, rules, settings)
    else:
        named = suite_rules(settings.suite or ([] if rules else ["basic"]))
        rules = {name: Rule(text) for name, text in named.items()} | rules
        datasets = [_generate(name, rule, settings) for name, rule in rules.items()]
    if not settings.is_given("truth"):
        for dataset in datasets:
            _require_findable_truth(dataset)
    return datasets


def _require_findable_truth(dataset: Dataset) -> None:
    """Refuse a rule whose text makes an attribute relevant that never bears on its value."""
    classes, gold = dataset.inputs.truth_table, dataset.gold
    if dataset.rule is None or classes is None:
        return
    idle = [
        gold.table.names[position]
        for axis, position in enumerate(dataset.inputs.positions)
        if gold.relevant[:, position].any() and not np.diff(classes, axis=axis).any()
    ]
    if idle and classes.min() < classes.max():
        raise InputError(
            f"the value of `{shortened(dataset.name)}` never depends on {listed(idle)}, which its "
            "text makes relevant, so no explainer could be right. Add --truth flips to go by what "
            "the rule computes, or --truth rule to go by its text."
        )


def _generate(name: str, rule: Rule, settings: BenchSettings) -> Dataset:
    """Apply the rule to the embedded table of that name, or else to Boolean features."""
    if name not in EMBEDDED:
        return from_boolean_rule(name, rule, settings.truth, settings.features, settings.seed)
    embedded, papers = EMBEDDED[name], name in SUITES["paper"]
    features = embedded.load().drop(columns=embedded.target)
    table = Table.from_frame(features, GROUPS if papers else {})
    truth = "flips" if name in TRUTH_FROM_FLIPS else settings.truth
    return replace(from_rule(name, rule, truth, table, list(embedded.notices)), papers=papers)


def _from_file(data: Origin, rules: dict[str, Rule], settings: BenchSettings) -> list[Dataset]:
    options = settings.read
    source = open_source(data, options)
    left_out = {name.casefold() for name in (*options.drop, *options.id)}
    if source.has_column(EXPLANATION) and EXPLANATION not in left_out:
        grid, gold = load_gold(source, options, settings.groups)
        if not rules:
            if settings.truth == "flips":
                raise InputError("--truth flips needs a --rule; this file brings its own truth.")
            return [_from_gold(source.name, grid, gold)]
        frame = gold.table.to_frame()
        notices = [f"The labels and explanations of {grid.source} give way to the rule's."]
    else:
        reading = read(source, options)
        if not rules:
            _refuse_misnamed_explanations(reading)
        frame, notices = _features(reading, list(rules.values()))
    if frame.shape[1] < 2:
        raise InputError(f"the table has {counted(frame.shape[1], 'attribute')}. It needs two.")
    table = Table.from_frame(frame, settings.groups)
    if not rules:
        return from_planted_rules(table, settings.truth, settings.seed, notices)
    return [from_rule(name, rule, settings.truth, table, notices) for name, rule in rules.items()]


def _features(reading: Reading, rules: list[Rule]) -> tuple[pd.DataFrame, list[str]]:
    """The table without the columns that would give the answer away, and its notices."""
    frame, notices = reading.frame, list(reading.notices)
    named = {column for rule in rules for column in rule.columns}
    for rule in rules:
        for column in reading.columns:
            if column.kind == "id" and column.name in rule.columns:
                raise InputError(
                    f"the rule names `{column.name}`, which is left out as an id. "
                    "Keep it with --numeric or --nominal."
                )
        require_columns(rule, list(frame.columns), f"a column of {reading.source}")
    if reading.target is not None and reading.target not in named:
        frame = frame.drop(columns=reading.target)
        notices.append(f"The target `{reading.target}` is left out: rules give the labels here.")
    for rule in rules:
        labels = pd.factorize(rule.evaluate(frame))[0]
        copies = [
            name
            for name in frame.columns
            if name not in named
            and labels.any()
            and np.array_equal(pd.factorize(frame[name], use_na_sentinel=False)[0], labels)
        ]
        if copies:
            frame = frame.drop(columns=copies)
            notices.append(
                f"Left out as a copy of the label of `{shortened(str(rule))}`: {listed(copies)}."
            )
    return frame, notices


def _refuse_misnamed_explanations(reading: Reading) -> None:
    """Planting rules in what was meant as a gold file would answer another question."""
    names = set(reading.frame.columns)
    for column in reading.columns:
        texts = [str(text) for text in pd.Series(column.values).dropna().unique()[:20]]
        lists = [re.findall(r"[^\s\[\]'\",;]+", text) for text in texts if text.startswith("[")]
        if len(lists) == len(texts) and any(lists) and all(set(each) <= names for each in lists):
            raise InputError(
                f"`{column.name}` holds lists of columns. If these are the true explanations, name "
                f"the column `{EXPLANATION}`. If not, leave it out with --drop."
            )


def _from_gold(name: str, grid: Grid, gold: Gold) -> Dataset:
    first, kinds = distinct_rows(gold.table.codes)
    conflicts = np.flatnonzero(gold.labels != gold.labels[first][kinds])
    if len(conflicts):
        twin = grid.cells.index[first[kinds[conflicts[0]]]]
        raise InputError(
            f"{grid.place(conflicts[0])} has the same features as {grid.unit} {twin} but another "
            "label, so no model can reach the 100% that the benchmark requires."
        )
    notices = _relevant_zeros(gold)
    if repeats := len(kinds) - len(first):
        notice = (
            f"{grid.source} repeats {counted(repeats, 'row')}, so some test rows are also "
            "training rows, and the gate is easier to pass."
        )
        notices.append(notice)
    gold = replace(gold, notices=(*gold.notices, *notices))
    positions = np.flatnonzero(gold.relevant.any(axis=0))
    kinds_apart = tuple(np.arange(size) for size in gold.table.sizes[positions])
    inputs = Inputs(positions, kinds_apart, _observed_truth_table(gold, positions))
    return Dataset(name, "file", gold, inputs)


def _relevant_zeros(gold: Gold) -> list[str]:
    blocks = signed_encoding(gold.table, gold.table.codes).blocks
    at_zero = [
        ~block[codes].any(axis=1) for block, codes in zip(blocks, gold.table.codes.T, strict=True)
    ]
    shares = (np.transpose(at_zero) & gold.relevant).mean(axis=0)
    # Scaling puts some row of every numeric column at 0, which is not worth a notice.
    names = [name for name, share in zip(gold.table.names, shares, strict=True) if share > 0.01]
    notice = (
        f"{listed(names)}: relevant in rows where it enters the network as 0. A zero baseline "
        "can never credit that value. If it is a category, make it one-hot and group it."
    )
    return [notice] if names else []


def _observed_truth_table(gold: Gold, inputs: Indices) -> Indices | None:
    """The truth table, if the rows hold every combination of the inputs under one label."""
    sizes = gold.table.sizes[inputs].tolist()
    numeric = any(gold.table.attributes[position].numeric for position in inputs)
    if numeric or not 0 < len(sizes) <= 32 or math.prod(sizes) > MAX_TRUTH_TABLE:
        return None
    states = tuple(gold.table.codes[:, inputs].T)
    classes = np.full(sizes, -1, dtype=np.int64)
    classes[states] = gold.labels
    return classes if classes.min() >= 0 and (classes[states] == gold.labels).all() else None


def write_datasets(datasets: list[Dataset], out: Path, *, overwrite: bool) -> list[Path]:
    """Writes gold files into the folder `out`, or one to the file `out` if that has a suffix."""
    to_file = bool(out.suffix) and not out.is_dir()
    if to_file and len(datasets) > 1:
        raise InputError(f"{len(datasets)} data sets need a folder for --out, not {out.name}.")
    contents = {}
    for dataset in datasets:
        gold, name = dataset.gold, dataset.name
        path = out if to_file else out / f"{name if name.isidentifier() else file_name(name)}.csv"
        features = gold.table.to_frame()
        _require_writable(features)
        # A gold file's numbers are read as floats, which must not turn 1 into 1.0.
        floats = features.select_dtypes(float)
        whole = floats.columns[((floats % 1 == 0) & (floats.abs() < 2**53)).all()]
        features = features.astype(dict.fromkeys([*features.select_dtypes(bool), *whole], np.int64))
        frame = gold_frame(features, gold.labels, gold.relevant[:, gold.table.owners])
        contents[path] = csv_bytes(frame)
    try:
        for path, content in contents.items():
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} exists and differs. Add --force to replace it.")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
    return list(contents)


def _require_writable(features: pd.DataFrame) -> None:
    for name in features.columns:
        if name.casefold() in (LABEL, EXPLANATION) or name.startswith(FORMULA_STARTS):
            raise InputError(
                f"a gold file cannot have a feature named `{name}`: the name is reserved, or a "
                "spreadsheet would run it. Rename the column, or leave it out with --drop."
            )
    gaps = {"", *MISSING, *MAY_MEAN_MISSING}
    for name in features.select_dtypes(exclude=["number", bool]).columns:
        for level in features[name].dropna().unique():
            if isinstance(level, str) and (level != level.strip() or level in gaps):
                raise InputError(
                    f"`{name}` has the level {shortened(level)!r}, which a gold file cannot hold: "
                    "it would be read back without its outer spaces, or as missing. "
                    "Rename the level, or leave the column out with --drop."
                )
