"""The global surrogate: a decision tree that imitates the model, and its rules in users' names."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_bool_dtype
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whycheck._arrays import Codes, Floats, Labels, Mask, is_quantity, standard_scores
from whycheck._errors import InputError
from whycheck.games.case import Case
from whycheck.metrics.behaviour import rank_correlation
from whycheck.metrics.predictions import accuracy, matthews, unexplained_share
from whycheck.rules.parser import parse
from whycheck.tables.encoding import Encoding
from whycheck.tables.stored import Arrays
from whycheck.tables.table import Attribute, Table

Measured = tuple[dict[str, float], dict[str, NDArray[Any]]]
"""Scores, and the arrays to store beside them."""
_Path = list[tuple[int, Mask]]
"""For each step down a tree, the attribute that is asked about and the levels that go that way."""
_LEAST_GAIN = 1e-4
"""The share of a quantity's variance that a split must explain. Else each row gets a leaf."""


def imitate(case: Case) -> Measured:
    """Grow a tree on the model's predictions for the training rows, and test it."""
    encoding, has_classes = case.queries.encoding, case.model.outputs.has_classes
    outputs = case.queries.at(case.training)
    taught: Labels = outputs.argmax(axis=1) if has_classes else outputs[:, 1]
    if encoding.categories:
        encoding = _ordered_by_class(encoding, case.training, taught)
    training, test = encoding.transform(case.training), encoding.transform(case.rows)
    if has_classes:
        fitted = DecisionTreeClassifier(random_state=case.seed).fit(training, taught)
        at_nodes = fitted.classes_[fitted.tree_.value[:, 0].argmax(axis=1)].astype(np.int32)
        imitation = at_nodes[fitted.apply(test)]
        fidelity, error = matthews(case.targets, imitation), 1 - accuracy(case.targets, imitation)
        stored = {"surrogate_classes": imitation, "tree_class": at_nodes}
    else:
        fitted = DecisionTreeRegressor(min_impurity_decrease=_LEAST_GAIN, random_state=case.seed)
        fitted.fit(training, standard_scores(taught))
        at_nodes = taught.mean() + taught.std() * fitted.tree_.value[:, 0, 0]
        imitation = at_nodes[fitted.apply(test)]
        fidelity, error = _agreement(case.queries.at(case.rows)[:, 1], imitation)
        stored = {"surrogate_predictions": imitation, "tree_value": at_nodes}
    scores = {
        "surrogate_fidelity": fidelity,
        "surrogate_error": error,
        "surrogate_depth": fitted.get_depth(),
        "surrogate_leaves": fitted.get_n_leaves(),
    }
    tree = fitted.tree_
    asks = tree.children_left >= 0
    # The tree compares in single precision.
    columns = [column.astype(np.float32) for block in encoding.blocks for column in block.T]
    sides = [
        columns[column].astype(np.float64) <= threshold
        for column, threshold in zip(tree.feature[asks], tree.threshold[asks], strict=True)
    ]
    arrays = {
        "tree_left": tree.children_left,
        "tree_right": tree.children_right,
        "tree_attribute": np.where(asks, encoding.owners[tree.feature.clip(0)], -1),
        "tree_rows": tree.n_node_samples,
    }
    goes_left = np.packbits(np.concatenate([np.zeros(0, dtype=bool), *sides]))
    narrow = {name: values.astype(np.int32) for name, values in arrays.items()}
    return scores, {**narrow, **stored, "tree_goes_left": goes_left}


def _agreement(predicted: Floats, imitation: Floats) -> tuple[float, float]:
    """Return the fidelity and the error of a tree that imitates a regressor."""
    if not np.ptp(predicted):
        # As for a constant class: no correlation, and the share of rows on which they differ.
        return 0, float(np.mean(~np.isclose(predicted, imitation)))
    centred = (values[None] - predicted.mean() for values in (predicted, imitation))
    return rank_correlation(*centred).item(), unexplained_share(predicted, imitation)


def _ordered_by_class(encoding: Encoding, training: Codes, taught: Labels) -> Encoding:
    """Rank the encoding's native categories by each class's share of their rows, or their mean.

    The tree splits only on thresholds, and the order of the codes means nothing. For two classes,
    the best split of all rows into two sets of levels is a threshold in this order.
    """
    classes = np.unique(taught)
    classes = classes[-1:] if len(classes) <= 2 else classes
    targets = pd.DataFrame(taught if is_quantity(taught) else taught[:, None] == classes)
    blocks = list(encoding.blocks)
    for owner in encoding.owners[list(encoding.categories)]:
        shares = targets.groupby(training[:, owner]).mean().reindex(range(len(blocks[owner])))
        blocks[owner] = shares.fillna(targets.mean()).rank(method="first").to_numpy()
    width = sum(block.shape[1] for block in blocks)
    return Encoding(tuple(blocks), ("",) * width, np.zeros(width, dtype=bool))


@dataclass(frozen=True)
class StoredAttribute:
    """An attribute as it is stored. If it has a missing level, that is the last."""

    name: str
    levels: list[str]
    kind: str
    """`numeric`, `boolean` or `category`."""
    has_missing: bool

    def condition(self, allowed: Mask) -> str:
        """Write the test that the level is among those allowed, in the syntax of `Rule`."""
        name, known = _as_column(self.name), allowed[: len(allowed) - self.has_missing]
        or_missing = self.has_missing and bool(allowed[-1])
        if or_missing and not known.any():
            return f"{name} is missing"
        if not or_missing and known.all():
            return f"not {name} is missing"
        if self.kind == "numeric":
            options = list(self._ranges(name, known))
        elif or_missing == self.has_missing and (or_missing or 2 * known.sum() > len(known)):
            return self._among(name, ~known, "!=", "not in")
        else:
            return self._among(name, known, "==", "in")
        if or_missing:
            options.append(f"{name} is missing")
        return options[0] if len(options) == 1 else f"({' or '.join(options)})"

    def _among(self, name: str, chosen: Mask, one: str, many: str) -> str:
        written = str.lower if self.kind == "boolean" else _quoted
        texts = [written(self.levels[code]) for code in np.flatnonzero(chosen)]
        if len(texts) == 1:
            return f"{name} {one} {texts[0]}"
        return f"{name} {many} [{', '.join(texts)}]"

    def _ranges(self, name: str, known: Mask) -> Iterator[str]:
        edges = np.flatnonzero(np.diff(known, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            above = [f"{name} > {self.levels[start - 1]}"] if start else []
            below = [f"{name} <= {self.levels[stop - 1]}"] if stop < len(known) else []
            yield " and ".join(above + below)


class Leaf(NamedTuple):
    rule: str
    """Empty for a tree that asks nothing."""
    predicts: Any
    """The position of a class, or a quantity."""
    training_rows: int


def schema_arrays(table: Table) -> dict[str, NDArray[Any]]:
    attributes = table.attributes
    levels = [
        # Every digit of a number, so that a rule's bounds are exact.
        [repr(value).removesuffix(".0") for value in attribute.numbers()[:, 0].tolist()]
        if attribute.numeric
        else attribute.level_names()
        for attribute in attributes
    ]
    return {
        "attributes": np.array(table.names),
        "codes": table.codes,
        **{f"levels_{n}": np.array(names) for n, names in enumerate(levels)},
        "kinds": np.array([_kind(attribute) for attribute in attributes]),
        "has_missing": np.array(
            [attribute.levels.isna().any(axis=None) for attribute in attributes]
        ),
    }


def read_schema(data: Arrays) -> list[StoredAttribute]:
    columns = zip(data["attributes"], data["kinds"], data["has_missing"], strict=True)
    return [
        StoredAttribute(str(name), data[f"levels_{n}"].tolist(), str(kind), bool(has_missing))
        for n, (name, kind, has_missing) in enumerate(columns)
    ]


def walk(schema: list[StoredAttribute], tree: Arrays) -> Iterator[tuple[int, _Path]]:
    """Yield each node of a stored tree with the path to it, left before right."""
    asked = tree["tree_attribute"].tolist()
    ends = np.cumsum([len(schema[n].levels) if n >= 0 else 0 for n in asked])
    goes_left = np.split(np.unpackbits(tree["tree_goes_left"]).astype(bool), ends)
    pending: list[tuple[int, _Path]] = [(0, [])]
    while pending:
        node, path = pending.pop()
        yield node, path
        if asked[node] >= 0:
            pending.append((tree["tree_right"][node], [*path, (asked[node], ~goes_left[node])]))
            pending.append((tree["tree_left"][node], [*path, (asked[node], goes_left[node])]))


def leaves(schema: list[StoredAttribute], tree: Arrays) -> list[Leaf]:
    """Return the tree's rules, largest first, each with one condition for an attribute."""
    rules = []
    for node, path in walk(schema, tree):
        if tree["tree_attribute"][node] < 0:
            allowed: dict[int, Mask] = {}
            for attribute, levels in path:
                allowed[attribute] = levels & allowed.get(attribute, True)
            rule = " and ".join(schema[n].condition(levels) for n, levels in allowed.items())
            rules.append(Leaf(rule, predicted_at(tree, node), int(tree["tree_rows"][node])))
    return sorted(rules, key=lambda leaf: -leaf.training_rows)


def predicted_at(tree: Arrays, node: int) -> Any:
    return tree["tree_class" if "tree_class" in tree else "tree_value"][node].item()


def _kind(attribute: Attribute) -> str:
    if attribute.numeric:
        return "numeric"
    return "boolean" if is_bool_dtype(attribute.levels.dtypes.iloc[0]) else "category"


@cache
def _as_column(name: str) -> str:
    """Quote the name, unless the parser takes it for one as it is."""
    with suppress(InputError):
        if name.isidentifier() and parse(name):
            return name
    return "`" + name.replace("`", "``") + "`"


def _quoted(level: str) -> str:
    return '"' + level.replace("\\", "\\\\").replace('"', '\\"') + '"'
