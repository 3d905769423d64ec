"""The encodings by name. Each is fitted on training rows only."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from whycheck._arrays import Codes, Floats, Indices, Labels, is_quantity, standard_scores
from whycheck._errors import InputError, listed, suggestion
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.specs import each_spec, name_of, settings_of, unfitted, unused_label
from whycheck.tables.encoding import Block, Encoding, assemble, indicator_block, signed_encoding
from whycheck.tables.number_encoders import NUMBERS, NumberEncoder, built_in_numbers
from whycheck.tables.table import Attribute, Table
from whycheck.tables.transformer import chooses_columns, transformer_blocks

ENCODINGS = {
    "ordinal": "One column of 0, 1, 2, ... in the order of the levels. An unseen level lies "
    "between its neighbours, or is -1 if there is no order.",
    "onehot": "A 0/1 column for each level. An unseen level is all 0.",
    "dummy": "A 0/1 column for each level but the first. An unseen level is the training mean.",
    "binary": "The level's number, from 1, in binary digits. An unseen level is all 0.",
    "target": "The smoothed mean of the target among rows of that level, cross-fitted. An unseen "
    "level gets the overall mean.",
    "frequency": "The share of training rows that have that level, or 0 if it is unseen.",
    "native": "The model's own categories. Only in `encodings`, and for boosted trees. An order "
    "among the levels is not used.",
    "signed": "That of Tritscher et al.: flags and one-hot columns are -1/1, and numbers are "
    "scaled to lie between 0 and 1. An unseen level is all -1.",
}
_TARGET_FOLDS = 5


class Fitted(NamedTuple):
    encoding: Encoding
    inputs: Floats
    """The training rows as a model should learn from them: cross-fitted, where labels are used."""


@dataclass(frozen=True, eq=False)
class Encoder:
    label: str
    transformer: Any = None
    """The user's own. Without one, `label` names a built-in encoding."""
    signed_indicators: bool = False
    """One-hot and dummy columns are -1/1, as on the data of Tritscher et al."""
    numbers: NumberEncoder = field(default_factory=NumberEncoder)
    crossed: str = ""
    """The label that it had before it was crossed with `numbers`."""

    @property
    def name(self) -> str:
        """That of a built-in encoding. Empty for a user's own transformer."""
        return self.crossed or self.label if self.transformer is None else ""

    @property
    def takes_numbers(self) -> bool:
        """Whether it encodes the numeric attributes itself, so that `numbers` has no say."""
        return chooses_columns(self.transformer) if not self.name else self.name == "signed"

    def fingerprint(self) -> str:
        return fingerprint_code(self.transformer)

    def fit(self, table: Table, training: Codes, labels: Labels, seed: int) -> Fitted:
        """Fits the encoding, or raises `NotSupported` if it does not apply to the table."""
        learned: dict[int, Block] = {}
        cross_fitted: dict[int, Floats] = {}
        takes_numbers = self.takes_numbers
        chosen = [n for n, each in enumerate(table.attributes) if takes_numbers or not each.numeric]
        if self.transformer is not None:
            learned, cross_fitted = transformer_blocks(
                self.transformer, table, training, labels, seed, chosen
            )
        elif self.name == "target":
            learned, cross_fitted = _target_blocks(table, training, labels, seed, chosen)
        elif self.name == "signed":
            encoding = signed_encoding(table, training)
            return Fitted(encoding, encoding.transform(training))
        for position, attribute in enumerate(table.attributes):
            codes = training[:, position]
            if position not in chosen:
                learned[position], values = self.numbers.fit(attribute, codes, labels, seed)
                cross_fitted |= {} if values is None else {position: values}
            elif position not in learned:
                learned[position] = self._block(attribute, codes)
        blocks = [learned[position] for position in sorted(learned)]
        encoding = assemble(table, blocks, training)
        if self.name == "native":
            encoding = replace(encoding, categories=_categories(table, encoding, training))
        inputs = encoding.transform(training)
        for position, values in cross_fitted.items():
            inputs[:, encoding.owners == position] = values
        return Fitted(encoding, inputs)

    def _block(self, attribute: Attribute, codes: Codes) -> Block:
        block = _BY_LEVEL[self.name](attribute, codes)
        is_signed = self.signed_indicators and self.name in ("onehot", "dummy")
        return block.signed() if is_signed else block


def resolve_encoders(specs: Iterable[Any], *, allows_native: bool = False) -> list[Encoder]:
    """The encoders that these names, transformers or `module:object` texts stand for.

    A study that allows `native` must keep it from models that would take its codes for numbers.
    """
    encoders: dict[str, Encoder] = {}
    for spec in each_spec(specs):
        if isinstance(spec, str) and name_of(spec) in ENCODINGS:
            if spec not in ENCODINGS:
                raise InputError(f"the encoding `{name_of(spec)}` has no settings.")
            if spec == "native" and not allows_native:
                raise InputError(
                    "the encoding `native` works only in `whycheck encodings`. "
                    "Here, give trees `onehot` or `ordinal`."
                )
            encoders[spec] = Encoder(spec)
        else:
            label, transformer = unfitted(spec, "encoding", "transform", ENCODINGS)
            label = unused_label(label, {*encoders, *ENCODINGS})
            encoders[label] = Encoder(label, transformer)
    if not encoders:
        raise InputError(f"no encoding is named. {suggestion('', ENCODINGS)}")
    return list(encoders.values())


def resolve_numbers(specs: Iterable[Any]) -> list[NumberEncoder]:
    """Return the encoders that these names, transformers or `module:object` texts stand for."""
    encoders: dict[str, NumberEncoder] = {}
    for name, spec in _with_names(specs):
        if isinstance(spec, str) and name_of(spec) in NUMBERS:
            label, transformer = built_in_numbers(name_of(spec), settings_of(spec))
        elif isinstance(spec, str) and name_of(spec) in ENCODINGS:
            raise InputError(
                f"`{name_of(spec)}` is an encoding of categories. "
                f"Those of numbers are {listed(NUMBERS)}."
            )
        else:
            label, transformer = unfitted(spec, "encoding", "transform", NUMBERS)
            label = unused_label(label, {*encoders, *NUMBERS})
        if name in encoders or name in NUMBERS:
            raise InputError(f"`{name}` already names an encoding of numbers. Choose another name.")
        encoders[name or label] = NumberEncoder(name or label, transformer)
    if not encoders:
        raise InputError(f"no encoding of numbers is named. {suggestion('', NUMBERS)}")
    return list(encoders.values())


def _with_names(specs: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Pair each with the name that it has in a mapping or in `name=...`, or with an empty one."""
    for spec in each_spec(specs):
        if isinstance(spec, Mapping):
            yield from ((str(name), value) for name, value in spec.items())
        elif isinstance(spec, str) and (named := re.fullmatch(r"([^=(]+)=(.*)", spec)):
            yield named[1].strip(), named[2].strip()
        else:
            yield "", spec


def cross_encoders(
    encoders: list[Encoder], numbers: list[NumberEncoder], *, has_categories: bool
) -> list[Encoder]:
    """Pair each encoding of categories with each of numbers, as in `onehot+bins`.

    Without categories they would all be alike, so only those of numbers are told apart.
    """
    whole = [encoder for encoder in encoders if encoder.takes_numbers]
    rest = [encoder for encoder in encoders if encoder not in whole]
    if not rest:
        raise InputError(
            f"`numbers` would have no effect, since {listed(each.label for each in whole)} encodes "
            "numbers itself. Add an encoding such as `onehot`."
        )
    crossed = {encoder.label: encoder for encoder in whole}
    for encoder, number in product(rest if has_categories else [Encoder("onehot")], numbers):
        label = f"{encoder.label}+{number.label}" if has_categories else number.label
        label = unused_label(label, crossed)
        crossed[label] = replace(encoder, label=label, numbers=number, crossed=encoder.label)
    return list(crossed.values())


def unseen_levels(table: Table, training: Codes, rows: Codes) -> str:
    """Names the categories in `rows` that training never saw, or is empty."""
    return listed(
        f"{attribute.name}={attribute.level_names()[code]}"
        for attribute, seen, met in zip(table.attributes, training.T, rows.T, strict=True)
        if not attribute.numeric
        for code in np.setdiff1d(met, seen)
    )


def _ordinal(attribute: Attribute, codes: Codes) -> Block:
    """A level's rank among those seen.

    An unseen level lies between its neighbours if there is an order, and is -1 otherwise.
    """
    seen, levels = np.unique(codes), np.arange(len(attribute.levels))
    ranks = np.searchsorted(seen, levels).astype(np.float64)
    values = np.where(np.isin(levels, seen), ranks, ranks - 0.5 if attribute.ordered else -1)
    return Block(values[:, None], [attribute.name])


def _onehot(attribute: Attribute, codes: Codes) -> Block:
    return indicator_block(attribute, np.unique(codes))


def _dummy(attribute: Attribute, codes: Codes) -> Block:
    """A column for each seen level but the first.

    An unseen level is the training mean, since all zeros would make it the first level.
    """
    seen, counts = np.unique(codes, return_counts=True)
    block = indicator_block(attribute, seen[1:])
    block.values[np.setdiff1d(np.arange(len(attribute.levels)), seen)] = counts[1:] / len(codes)
    return block


def _binary(attribute: Attribute, codes: Codes) -> Block:
    """A level's number in binary digits. Counting from 1 leaves all zeros for an unseen level."""
    seen, numbers = np.unique(codes), np.zeros(len(attribute.levels), dtype=np.int64)
    numbers[seen] = np.arange(1, len(seen) + 1)
    bits = np.arange(len(seen).bit_length())[::-1]
    values = (numbers[:, None] >> bits) & 1
    return Block(values.astype(np.float64), [f"{attribute.name}:bit{bit}" for bit in bits])


def _frequency(attribute: Attribute, codes: Codes) -> Block:
    """A level's share of the training rows, which is 0 for an unseen one."""
    shares = np.bincount(codes, minlength=len(attribute.levels)) / len(codes)
    return Block(shares[:, None], [attribute.name])


def _native(attribute: Attribute, codes: Codes) -> Block:
    """A code from 0 for each seen level, and one more that all unseen levels share."""
    seen = np.unique(codes)
    values = np.full(len(attribute.levels), len(seen), dtype=np.float64)
    values[seen] = np.arange(len(seen))
    return Block(values[:, None], [attribute.name])


def _categories(table: Table, encoding: Encoding, training: Codes) -> dict[int, int]:
    return {
        column: len(np.unique(training[:, owner]))
        for column, owner in enumerate(encoding.owners.tolist())
        if not table.attributes[owner].numeric
    }


_BY_LEVEL: dict[str, Callable[[Attribute, Codes], Block]] = {
    "ordinal": _ordinal,
    "onehot": _onehot,
    "dummy": _dummy,
    "binary": _binary,
    "frequency": _frequency,
    "native": _native,
}


def _target_blocks(
    table: Table, training: Codes, labels: Labels, seed: int, chosen: list[int]
) -> tuple[dict[int, Block], dict[int, Floats]]:
    """Each categorical attribute's block, and its training values from the other folds' rows."""
    if not chosen:
        return {}, {}
    present = np.unique(labels)
    classes = present[-1:] if len(present) <= 2 or is_quantity(labels) else present
    # A quantity is standardised, so that its unit does not outweigh the other columns.
    targets = standard_scores(labels)[None] if is_quantity(labels) else labels == classes[:, None]
    categories = [np.arange(size) for size in table.sizes[chosen]]

    def shares(rows: Indices) -> list[Floats]:
        # Class by class, so that a fold which lacks one still gives every column.
        by_class = [
            TargetEncoder(categories, target_type="continuous")
            .fit(training[rows][:, chosen], target[rows].astype(np.float64))
            .encodings_
            for target in targets
        ]
        return [np.column_stack(columns) for columns in zip(*by_class, strict=True)]

    blocks = {}
    for position, values in zip(chosen, shares(np.arange(len(labels))), strict=True):
        name = table.names[position]
        columns = [f"{name}:class{each}" for each in classes] if len(classes) > 1 else [name]
        blocks[position] = Block(values, columns)
    cross_fitted = {position: np.empty((len(labels), len(classes))) for position in chosen}
    folds = KFold(min(_TARGET_FOLDS, len(labels)), shuffle=True, random_state=seed)
    for others, own in folds.split(labels):
        for position, values in zip(chosen, shares(others), strict=True):
            cross_fitted[position][own] = values[training[own, position]]
    return blocks, cross_fitted
