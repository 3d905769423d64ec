"""The data sets that `--data` gives: a gold file as it is, or a table under some rules."""

import re

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted, listed, shortened
from whycheck.rules.rule import Rule, require_columns
from whycheck.studies.bench.annotated import from_gold
from whycheck.studies.bench.dataset import Dataset
from whycheck.studies.bench.ruled import on_table, planted_in
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.gold import EXPLANATION
from whycheck.tables.gold_source import load_gold
from whycheck.tables.reading.sources import Origin, open_source
from whycheck.tables.reading.table import Reading, read
from whycheck.tables.table import Table


def from_data(data: Origin, rules: dict[str, Rule], settings: BenchSettings) -> list[Dataset]:
    options = settings.read
    source = open_source(data, options)
    left_out = {name.casefold() for name in (*options.drop, *options.id)}
    if source.has_column(EXPLANATION) and EXPLANATION not in left_out:
        grid, gold = load_gold(source, options, settings.groups)
        if not rules:
            if settings.truth == "flips":
                raise InputError("--truth flips needs a --rule; this file brings its own truth.")
            return [from_gold(source.name, grid, gold)]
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
        return planted_in(table, settings.truth, settings.seed, notices)
    return [on_table(name, rule, settings.truth, table, notices) for name, rule in rules.items()]


def _features(reading: Reading, rules: list[Rule]) -> tuple[pd.DataFrame, list[str]]:
    """Without the columns that would give the answer away."""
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
