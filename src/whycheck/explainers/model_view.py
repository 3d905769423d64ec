"""The model as somebody else's explainer sees it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import NotSupported
from whycheck.explainers.queries import Output, Queries
from whycheck.models.own.native import RAW, Native, as_logits


class ModelView:
    """Rows are a DataFrame or an array of the model's inputs."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._columns: list[Any] = list(queries.encoding.columns)
        self._owners = queries.encoding.owners

    def __call__(self, rows: ArrayLike) -> Floats:
        return self.predict_proba(rows)

    def predict_proba(self, rows: ArrayLike) -> Floats:
        """Rows x classes."""
        return self._ask(rows, "probability")

    def predict(self, rows: ArrayLike) -> Indices:
        """The position of each row's predicted class."""
        return self._queries.decide(self.predict_proba(rows))

    def logits(self, rows: ArrayLike) -> Floats:
        """Rows x classes."""
        return self._ask(rows, "logit")

    def gradient(self, rows: ArrayLike, target: ArrayLike) -> Floats:
        """Rows x columns: the gradient of the logit of `target`, one class or one for each row."""
        inputs = self._inputs(rows)
        return self._queries.gradient(inputs, np.broadcast_to(target, len(inputs)).astype(np.int64))

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's weights (inputs x outputs) and biases. ReLU follows all but the last."""
        network = self._queries.network
        return [(w.copy(), b.copy()) for w, b in zip(network.weights, network.biases, strict=True)]

    def _frame(self, rows: Codes) -> pd.DataFrame:
        return pd.DataFrame(self._queries.encoding.transform(rows), columns=self._columns)

    def _ask(self, rows: ArrayLike, output: Output) -> Floats:
        return self._queries.at_inputs(self._inputs(rows), output)

    def _ordered(self, rows: Any) -> Any:
        if isinstance(rows, pd.Series):
            rows = rows.to_frame().T
        if isinstance(rows, pd.DataFrame) and set(self._columns) <= set(rows.columns):
            return rows[self._columns]
        rows = np.atleast_2d(rows)
        if rows.ndim != 2 or rows.shape[1] != len(self._columns):
            raise ValueError(
                f"the model takes rows x {len(self._columns)} columns, not {rows.shape}"
            )
        return rows

    def _inputs(self, rows: ArrayLike) -> Floats:
        return np.asarray(self._ordered(rows), dtype=np.float64)


class _FrameView(ModelView):
    """Of a user's model whose own frame is not all numbers, or is encoded inside it."""

    def __init__(self, queries: Queries, native: Native) -> None:
        super().__init__(queries)
        self._native, self._owners = native, native.table.owners
        self._columns = [native.labels[position] for position in native.order]

    def _frame(self, rows: Codes) -> pd.DataFrame:
        return self._native.frame(rows)[self._columns]

    def _ask(self, rows: ArrayLike, output: Output) -> Floats:
        native = self._native
        frame = pd.DataFrame(self._ordered(rows), columns=self._columns).reset_index(drop=True)
        dtypes = native.frame(native.table.codes[:1]).dtypes
        for name, dtype in dtypes[dtypes != frame.dtypes[dtypes.index]].items():
            # An array has lost them. Numbers are left as they come, since they may have moved.
            frame[name] = (
                pd.to_numeric(frame[name]) if dtype.kind in "iuf" else frame[name].astype(dtype)
            )
        self._queries.traffic.count_unseen(len(frame))
        outputs = native.call(frame[native.labels])
        return as_logits(outputs, native.call.kind) if output == "logit" else outputs

    def _inputs(self, rows: ArrayLike) -> Floats:
        raise NotSupported("the model has no gradients with respect to the frame's own columns")

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        raise NotSupported("the model's layers do not take the frame's own columns")


def view_of(queries: Queries) -> ModelView:
    native = queries.native
    # Under column players the encoding is a new one, whose columns the explainer is to see.
    whole = native and len(queries.sizes) == len(native.table.attributes)
    return (
        _FrameView(queries, native)
        if native and whole and queries.encoding.name != RAW
        else ModelView(queries)
    )
