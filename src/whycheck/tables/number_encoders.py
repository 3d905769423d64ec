"""The encodings of numbers. Each is fitted on the training rows of one attribute at a time."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import KBinsDiscretizer, QuantileTransformer, SplineTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from whycheck._arrays import Codes, Floats, Labels, is_quantity, standard_scores
from whycheck._errors import InputError, shortened, suggestion
from whycheck.plugins.specs import labelled
from whycheck.tables.encoding import Block, number_block
from whycheck.tables.table import Attribute, Table
from whycheck.tables.transformer import transformer_blocks


class TreeBins(BaseEstimator):  # type: ignore[misc]
    """Gives a 0/1 column for each leaf of a small tree that predicts the target from one number."""

    def __init__(self, max_leaf_nodes: int = 10, min_samples_leaf: float = 0.05) -> None:
        self.max_leaf_nodes, self.min_samples_leaf = max_leaf_nodes, min_samples_leaf

    def fit(self, numbers: pd.DataFrame, labels: Labels) -> Self:
        kind = DecisionTreeClassifier
        if is_quantity(labels):
            kind, labels = DecisionTreeRegressor, standard_scores(labels)
        # By rank, since the tree's single precision would merge large numbers such as time stamps.
        seen, ranks = np.unique(numbers.to_numpy()[:, 0], return_inverse=True)
        tree = kind(**self.get_params(), random_state=0).fit(ranks[:, None], labels).tree_
        below = np.sort(tree.threshold[tree.children_left >= 0]).astype(np.int64)
        self.edges_ = (seen[below] + seen[below + 1]) / 2
        return self

    def transform(self, numbers: pd.DataFrame) -> Floats:
        return np.eye(len(self.edges_) + 1)[np.searchsorted(self.edges_, numbers.to_numpy()[:, 0])]


NUMBERS: dict[str, tuple[Any, str]] = {
    "standard": (None, "One column, with a mean of 0 and a standard deviation of 1."),
    "quantile": (QuantileTransformer(), "One column: the share of training rows below the value."),
    "bins": (
        KBinsDiscretizer(10),
        "A 0/1 column for each of up to 10 equally full bins. A column that is mostly one value "
        "may get a single bin, and so be lost.",
    ),
    "tree_bins": (TreeBins(), "A 0/1 column for each of up to 10 bins that a tree chooses."),
    "spline": (SplineTransformer(), "Seven cubic B-splines on evenly spaced knots."),
}
_ROWS_TRIED = 1_000
# About fewer rows or distinct values than quantiles or bins, and a default that is changing.
_EXPECTED = "n_quantiles|Bins whose width|The current default behavior, quantile_method"


@dataclass(frozen=True, eq=False)
class NumberEncoder:
    label: str = "standard"
    transformer: Any = None
    """Without one, numbers are standardised."""

    def fit(
        self, attribute: Attribute, codes: Codes, labels: Labels, seed: int
    ) -> tuple[Block, Floats | None]:
        """Return the attribute's block, and the training rows' columns if those differ from it."""
        numbers = attribute.numbers()
        is_known = np.asarray(~np.isnan(numbers).any(axis=1))
        rows = is_known[codes]
        if self.transformer is None or len(np.unique(codes[rows])) < 2:
            return standardised(attribute, codes), None
        # The missing level is the last, so the others keep their codes without it.
        levels = pd.DataFrame(numbers[is_known], columns=attribute.columns)
        table = Table((Attribute(attribute.name, levels, numeric=True),), codes[rows, None])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _EXPECTED)
            blocks, fitted = transformer_blocks(
                self.transformer, table, table.codes, labels[rows], seed, [0]
            )
        block = blocks[0]
        if not is_known.all():
            median = np.sort(codes[rows])[rows.sum() // 2]
            block = block.with_gaps(attribute, block.values[median])
        if not fitted:
            return block, None
        inputs = block.values[codes]
        inputs[rows, : fitted[0].shape[1]] = fitted[0]
        return block, inputs


def standardised(attribute: Attribute, codes: Codes) -> Block:
    levels = attribute.numbers()
    seen = pd.DataFrame(levels[codes])
    spread = seen.std(ddof=0).to_numpy()
    scaled = (levels - seen.mean().to_numpy()) / np.where(spread > 0, spread, 1)
    return number_block(attribute, scaled, codes)


def built_in_numbers(name: str, settings: dict[str, Any]) -> tuple[str, Any]:
    """Return the label and the transformer of a built-in encoding with these settings."""
    prototype = NUMBERS[name][0]
    known = prototype.get_params() if prototype else {}
    if unknown := [setting for setting in settings if setting not in known]:
        hint = suggestion(unknown[0], known)
        raise InputError(f"the encoding `{name}` has no setting `{shortened(unknown[0])}`. {hint}")
    label = labelled(name, {key: str(value) for key, value in settings.items()})
    transformer = prototype and type(prototype)(**known | settings)
    if settings:
        # scikit-learn checks settings only in `fit`, and every cell of the study would fail.
        numbers = np.arange(_ROWS_TRIED)
        try:
            with warnings.catch_warnings(action="ignore"):
                clone(transformer).fit(pd.DataFrame(numbers), numbers % 2)
        except (TypeError, ValueError) as error:
            raise InputError(f"the encoding `{label}` cannot be fitted: {error}") from None
    return label, transformer
