"""A user's model as it is: asked about frames with its own column names and dtypes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Codes, Floats, Indices, batches
from whycheck._errors import NotSupported
from whycheck.models.model import (
    CELLS_PER_CALL,
    UNSEEN_COLUMNS,
    EstimatorInputs,
    Model,
    Output,
)
from whycheck.models.network import Network
from whycheck.parsing.estimator import as_network
from whycheck.parsing.predictor import Predictor
from whycheck.parsing.unwrapping import Unwrapped, unwrap
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class UserModel(Model):
    encoding: Encoding | None = None
    source: Any
    """The object that the user gave."""
    call: Predictor
    table: Table
    labels: list[Hashable]
    """The model's columns, in its order. The table knows them as text."""
    tolerance: float = 0
    """How far two of its outputs for the background may lie apart, and still be the same."""

    def over(self, table: Table) -> Self:
        """Return the model over other levels of the same attributes, known only by their codes."""
        model = replace(self, table=table, encoding=None)
        vars(model).update(steps=self.steps, order=self.order)
        return model

    def with_encoding(self) -> Self:
        """Return the model with its columns as its encoding, if they are numbers with no gaps."""
        table = self.table
        for levels in (attribute.levels for attribute in table.attributes):
            if not all(map(is_numeric_dtype, levels.dtypes)) or levels.isna().any(axis=None):
                return replace(self, encoding=None)
        blocks = tuple(attribute.numbers() for attribute in table.attributes)
        continuous = np.array([attribute.numeric for attribute in table.attributes])[table.owners]
        return replace(self, encoding=Encoding(blocks, tuple(table.columns), continuous))

    @property
    def owners(self) -> Indices:
        """The attribute of each column, in the model's order."""
        return self.table.owners[np.argsort(self.order)]

    @property
    def sizes(self) -> Indices:
        return super().sizes if self.by_column else self.table.sizes

    @cached_property
    def steps(self) -> Unwrapped:
        return unwrap(self.source)

    @cached_property
    def order(self) -> Indices:
        """For each of the table's columns, its position among the model's."""
        positions = {str(label): n for n, label in enumerate(self.labels)}
        return np.array([positions[name] for name in self.table.columns], dtype=np.int64)

    def frame(self, rows: Codes) -> pd.DataFrame:
        """The rows as the model takes them."""
        frame = self.table.to_frame(rows, np.argsort(self.order))
        frame.columns = pd.Index(self.labels)
        return frame

    def frame_every_level(self) -> pd.DataFrame:
        """Return rows of which the nth holds each attribute's nth level. Short ones start over."""
        sizes = self.table.sizes
        return self.frame((np.arange(sizes.max())[:, None] % sizes).astype(np.int32))

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        if self.by_column:
            return super().predict(rows, output)
        # By codes, so that values reach the model as they are, never by way of floats.
        pieces = batches(len(rows), len(self.labels), CELLS_PER_CALL)
        found = np.concatenate([self.call(self.frame(rows[piece])) for piece in pieces])
        return self.outputs.rescaled(found, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        self.require_encoding()
        frame = pd.DataFrame(inputs, columns=self.table.columns)
        for attribute in self.table.attributes:
            for name, dtype in attribute.levels.dtypes.items():
                with suppress(TypeError, ValueError):
                    restored = frame[name].astype(dtype)
                    if dtype.kind == "f" or (restored == frame[name]).all():
                        frame[name] = restored
        frame = frame[list(map(str, self.labels))].set_axis(pd.Index(self.labels), axis=1)
        return self.outputs.rescaled(self.call(frame), output)

    @cached_property
    def deciding(self) -> Self:
        """The model that gives 1 for the class that `predict` names, if that has a say."""
        if self.call.labelling is None or self.outputs.cut is not None:
            return self
        return replace(self, call=self.call.labelling)

    def own_classes(self, rows: Codes, outputs: Floats | None = None) -> Indices:
        """As `decide`. The rows' `outputs`, if at hand, spare a call where they name the class."""
        if outputs is None or self.deciding is not self:
            return self.decide(rows)
        return self.outputs.decide(outputs)

    def estimator_inputs(self, rows: Codes) -> Any:
        """The rows as the estimator inside all the wrappers gets them."""
        frame = self.frame(rows)
        return self.steps.transform(frame.to_numpy() if self.call.takes_array else frame)

    def trees(self, rows: Codes) -> EstimatorInputs:
        if not hasattr(self.source, "fit"):
            return super().trees(rows)
        if self.steps.transformers:
            raise NotSupported(UNSEEN_COLUMNS)
        return EstimatorInputs(self.steps.estimator, self.frame(rows), self.owners)

    def agrees_between_rows(self, reading: Model, rows: Codes) -> bool:
        """Whether a reading also holds at points that are no rows, where the model takes them."""
        return True

    def inner_network(self) -> Network | None:
        """Return the network that takes the model's own columns, if that is all there is to it."""
        return None if self.steps.transformers else as_network(self.steps.estimator)
