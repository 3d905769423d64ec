"""A user's model as it is: asked about frames with its own column names and dtypes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Codes, Floats, Indices, batches
from whycheck._errors import NotSupported
from whycheck.models.estimator import log_odds
from whycheck.models.own.calling import Caller, Kind
from whycheck.models.own.torch_module import TorchModule
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Table

RAW, OPAQUE = "raw", "opaque"
UNSEEN_COLUMNS = (
    "it needs the model's encoded columns, and those are known only for a frame of numbers, or a "
    "Pipeline that encodes column by column and leaves no value missing"
)
_CELLS_PER_CALL = 2**21


def as_logits(outputs: Floats, kind: Kind) -> Floats:
    return log_odds(outputs) if kind == "probability" else outputs


@dataclass(frozen=True, eq=False)
class Native:
    model: Any
    call: Caller
    table: Table
    labels: list[Hashable]
    """The model's columns, in its order. The table knows them as text."""
    threshold: float = 0.5

    @property
    def module(self) -> TorchModule | None:
        owner = getattr(self.call.function, "__self__", None)
        return owner if isinstance(owner, TorchModule) else None

    @cached_property
    def order(self) -> Indices:
        """For each of the table's columns, its position among the model's."""
        return np.asarray(pd.Index(map(str, self.labels)).get_indexer(pd.Index(self.table.columns)))

    @property
    def offsets(self) -> Floats:
        """Added to the outputs, they make the predicted class the largest."""
        offsets = np.zeros(len(self.call.classes))
        if len(offsets) == 2 and self.call.kind != "margin":
            offsets[1] = 1 - 2 * self.threshold
        return offsets

    def frame(self, rows: Codes) -> pd.DataFrame:
        return self._labelled(self.table.to_frame(rows))

    def _labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[list(map(str, self.labels))].set_axis(pd.Index(self.labels), axis=1)

    def of_codes(self, rows: Codes) -> Floats:
        pieces = batches(len(rows), len(self.labels), _CELLS_PER_CALL)
        return np.concatenate([self.call(self.frame(rows[piece])) for piece in pieces])

    def classes_of(self, rows: Codes) -> Indices:
        return np.asarray((self.of_codes(rows) + self.offsets).argmax(axis=1))

    @cached_property
    def encoding(self) -> Encoding:
        """A frame of numbers is its own encoding. Any other is known only by its codes."""
        attributes = self.table.attributes
        if all(
            all(map(is_numeric_dtype, each.levels.dtypes)) and each.levels.notna().all(axis=None)
            for each in attributes
        ):
            blocks = tuple(each.numbers() for each in attributes)
            continuous = np.array([each.numeric for each in attributes])[self.table.owners]
            return Encoding(RAW, blocks, tuple(self.table.columns), continuous)
        codes = tuple(np.arange(size, dtype=np.float64)[:, None] for size in self.table.sizes)
        return Encoding(OPAQUE, codes, tuple(self.table.names), np.zeros(len(codes), dtype=bool))

    def probabilities(self, inputs: Floats) -> Floats:
        if self.encoding.name == OPAQUE:
            raise NotSupported(UNSEEN_COLUMNS)
        frame = pd.DataFrame(inputs, columns=self.table.columns)
        for attribute in self.table.attributes:
            for name, dtype in attribute.levels.dtypes.items():
                with suppress(TypeError, ValueError):
                    restored = frame[name].astype(dtype)
                    if dtype.kind == "f" or (restored == frame[name]).all():
                        frame[name] = restored
        return self.call(self._labelled(frame))

    def logits(self, inputs: Floats) -> Floats:
        if self.module:
            return self.module.logits(inputs[:, np.argsort(self.order)])
        return as_logits(self.probabilities(inputs), self.call.kind)

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        if not self.module or self.encoding.name == OPAQUE:
            raise NotSupported("the model has no gradients")
        if not self._is_differentiable:
            raise NotSupported("the module looks some inputs up, so it has no gradients for them")
        return self.module.gradient(inputs[:, np.argsort(self.order)], targets)[:, self.order]

    @cached_property
    def _is_differentiable(self) -> bool:
        sample = np.random.default_rng(0).permutation(self.table.codes)[:200]
        return bool(
            self.module and self.module.is_differentiable(self.frame(sample).to_numpy(float))
        )
