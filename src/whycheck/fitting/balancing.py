"""Adds synthetic rows to a training set until its classes are of one size."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Labels, standard_scores
from whycheck._settings import Balance
from whycheck.tables.encoders import Encoder
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Table

_NEIGHBOURS = 5
MANY_ROWS = 10_000
"""A training set with more rows than this is balanced in blocks, and tuned on fewer folds."""
_BLOCK_ROWS = 4_000


class TrainingSet(NamedTuple):
    """What a model learns from. The real rows come first."""

    encoding: Encoding
    inputs: Floats
    labels: Labels


def training_set(
    table: Table, training: Codes, labels: Labels, encoder: Encoder, balance: Balance, seed: int
) -> TrainingSet:
    """Encodes and balances the training rows.

    `smoten` balances before encoding, so its rows are possible. Plain `smote` does it after.
    """
    real = training, labels
    if balance == "smoten":
        training, labels = balance_codes(table, training, labels, seed)
    if encoder.name == "frequency":
        # Counting synthetic rows would tell the model which levels go with the rare class.
        encoding = encoder.fit(table, *real, seed).encoding
        inputs = encoding.transform(training)
    else:
        encoding, inputs = encoder.fit(table, training, labels, seed)
    if balance == "smote":
        inputs, labels = _sampler("SMOTE", labels, seed).fit_resample(inputs, labels)
    return TrainingSet(encoding, inputs, labels)


def balance_codes(
    table: Table, training: Codes, labels: Indices, seed: int
) -> tuple[Codes, Indices]:
    """The training rows and their labels, followed by synthetic ones of the rarer classes."""
    if len(labels) <= MANY_ROWS:
        return _oversampled(table, training, labels, seed)
    # The search for neighbours takes time and memory by the square of a class's rows.
    count = -(-len(labels) // _BLOCK_ROWS)
    blocks = deal_folds(labels, count, np.random.default_rng(seed))
    # A class that would have too few neighbours in a block joins every block.
    is_small = np.bincount(labels)[labels] < count * (_NEIGHBOURS + 1)
    codes, classes = [training], [labels]
    for block in range(count):
        rows = np.flatnonzero((blocks == block) | is_small)
        resampled, balanced = _oversampled(table, training[rows], labels[rows], seed)
        codes.append(resampled[len(rows) :])
        classes.append(balanced[len(rows) :])
    return np.vstack(codes), np.concatenate(classes)


def deal_folds(labels: Indices, folds: int, rng: np.random.Generator) -> Indices:
    """Each row's fold. Classes are dealt out in turn, so one may be smaller than `folds`."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.asarray(np.argsort(order) % folds)


def _oversampled(
    table: Table, training: Codes, labels: Indices, seed: int
) -> tuple[Codes, Indices]:
    """SMOTEN, or SMOTENC with numbers. A new number moves to the nearest one in training."""
    numeric = np.array([attribute.numeric for attribute in table.attributes])
    if not numeric.any():
        codes, balanced = _sampler("SMOTEN", labels, seed).fit_resample(training, labels)
        return codes.astype(np.int32), balanced
    values = training.astype(np.float64)
    for position in np.flatnonzero(numeric):
        numbers = table.attributes[position].numbers()[training[:, position], 0]
        # No unit may decide who is a neighbour.
        values[:, position] = standard_scores(numbers)
    if numeric.all():
        sampler = _sampler("SMOTE", labels, seed)
    else:
        sampler = _sampler("SMOTENC", labels, seed, np.flatnonzero(~numeric).tolist())
    resampled, balanced = sampler.fit_resample(values, labels)
    made = resampled[len(training) :]
    for position in np.flatnonzero(numeric):
        seen, first = np.unique(values[:, position], return_index=True)
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, made[:, position])
        made[:, position] = training[first[nearest], position]
    return np.vstack([training, made.astype(np.int32)]), balanced


def _sampler(name: str, labels: Indices, seed: int, *arguments: Any) -> Any:
    # Imported here, or every worker of every study would wait half a second for it.
    kind = getattr(import_module("imblearn.over_sampling"), name)
    smallest = int(np.bincount(labels).min())
    return kind(*arguments, k_neighbors=min(_NEIGHBOURS, smallest - 1), random_state=seed)
