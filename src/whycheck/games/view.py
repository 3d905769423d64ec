"""The model as somebody else's explainer sees it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import NotSupported
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Output
from whycheck.parsing.user_model import UserModel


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
        return self._queries.model.outputs.decide(self._deciding().predict_proba(rows))

    def _deciding(self) -> "ModelView":
        return ModelView(self._queries.deciding)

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
        network = self._queries.model.require_network()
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
    """The view of a user's model, which takes their own frame."""

    def __init__(self, queries: Queries, user: UserModel) -> None:
        super().__init__(queries)
        self._user, self._back = user, np.argsort(user.order)
        self._columns, self._owners = list(user.labels), user.table.owners[self._back]
        self._dtypes = user.frame(user.table.codes[:1]).dtypes
        self._takes_numbers = queries.encoding is user.encoding

    def _deciding(self) -> ModelView:
        return _FrameView(self._queries.deciding, self._user.deciding)

    def gradient(self, rows: ArrayLike, target: ArrayLike) -> Floats:
        return super().gradient(rows, target)[:, self._back]

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        self._require_numbers()
        (weights, biases), *others = super().layers
        return [(weights[self._back], biases), *others]

    def _frame(self, rows: Codes) -> pd.DataFrame:
        return self._user.frame(rows)

    def _ask(self, rows: ArrayLike, output: Output) -> Floats:
        if self._takes_numbers:
            return super()._ask(rows, output)
        frame = pd.DataFrame(self._ordered(rows), columns=self._dtypes.index).reset_index(drop=True)
        for name, dtype in self._dtypes[self._dtypes != frame.dtypes].items():
            # An array has lost them. Numbers are left as they come, since they may have moved.
            is_number = dtype.kind in "iuf"
            frame[name] = pd.to_numeric(frame[name]) if is_number else frame[name].astype(dtype)
        self._queries.log.count_unseen(len(frame))
        return self._user.outputs.rescaled(self._user.call(frame), output)

    def _inputs(self, rows: ArrayLike) -> Floats:
        self._require_numbers()
        return super()._inputs(rows)[:, self._user.order]

    def _require_numbers(self) -> None:
        if not self._takes_numbers:
            raise NotSupported("the model has no gradients with respect to the frame's own columns")


def view_of(case: Case) -> ModelView:
    """A user's model takes their frame. Under column players, any model takes encoded columns."""
    return _FrameView(case.queries, case.user) if case.user else ModelView(case.queries)
