"""A fitted scikit-learn Pipeline, read as an encoding and a last step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.pipeline import Pipeline

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import NotSupported
from whycheck.models.columns import Columns
from whycheck.models.model import EstimatorInputs, Model, Output
from whycheck.parsing.known import as_native, look_up
from whycheck.parsing.predictor import Predictor, classifier_predictor
from whycheck.parsing.user_model import UserModel
from whycheck.tables.encoding import Encoding, assemble
from whycheck.tables.transformer import Apply, Moving, as_dense, traced_blocks

# Past this width, dense rows cost more than the Pipeline's own sparse ones.
WIDEST = 600


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineModel(Model):
    """A Pipeline's last step, given its columns without running the steps before it."""

    encoding: Encoding
    estimator: Any
    call: Predictor
    places: Indices
    """Where each column goes in the step's input, or -1."""
    constants: Floats
    """That input, with 0 in those places."""
    example: Any
    """A row of that input, in the container that the step is to get."""

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.outputs.rescaled(self.call(self._own_inputs(inputs)), output)

    @cached_property
    def deciding(self) -> Self:
        return self if self.call.labelling is None else replace(self, call=self.call.labelling)

    def trees(self, rows: Codes) -> EstimatorInputs:
        owners, used = np.full(len(self.constants), -1), self.places >= 0
        owners[self.places[used]] = self.encoding.owners[used]
        return EstimatorInputs(
            self.estimator, self._own_inputs(self.encoding.transform(rows)), owners
        )

    def with_levels_of(self, user: UserModel, rows: Codes, recoded: Sequence[Codes]) -> Self:
        """Return the same over the user's table, whose new levels are all in these rows."""
        inputs, is_placed = as_dense(user.estimator_inputs(rows)), self.places >= 0
        is_constant = ~np.isin(range(len(self.constants)), self.places)
        if (inputs != self.constants)[:, is_constant].any() or not np.isfinite(inputs).all():
            raise NotSupported("the rows move a column that no level had moved")
        columns, blocks = np.where(is_placed, inputs[:, self.places], 0), []
        for position, old in enumerate(self.encoding.blocks):
            block = np.empty((user.sizes[position], old.shape[1]))
            block[rows[:, position]] = columns[:, self.encoding.owners == position]
            block[recoded[position]] = old
            blocks.append(block)
        return replace(self, encoding=replace(self.encoding, blocks=tuple(blocks)))

    def _own_inputs(self, inputs: Floats) -> Any:
        """The inputs in the order and the container that the step was fitted on."""
        full, used = inputs, self.places >= 0
        if not np.array_equal(self.places, np.arange(len(self.constants))):
            full = np.tile(self.constants, (len(inputs), 1))
            full[:, self.places[used]] = inputs[:, used]
        if isinstance(self.example, pd.DataFrame):
            frame = pd.DataFrame(full, columns=self.example.columns)
            for position in np.flatnonzero(self.example.dtypes != np.float64).tolist():
                dtype = self.example.dtypes.iloc[position]
                frame.isetitem(position, _restored(full[:, position], dtype))
            return frame
        full = _restored(full, self.example.dtype)
        return csr_matrix(full) if hasattr(self.example, "toarray") else full


def _restored(values: Floats, dtype: Any) -> Any:
    """Return the values in the Pipeline's own dtype, unless they are a point between rows."""
    if dtype == np.float64:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    return cast if np.array_equal(cast, values) else values


def parse_pipeline(user: UserModel, *, widest: float) -> PipelineModel:
    """Return a Pipeline's last step over its encoded columns. Its steps must keep those apart."""
    table, steps = user.table, user.steps
    example = user.estimator_inputs(table.codes[:1])
    if example.shape[1] > widest:
        raise NotSupported("it makes too many columns")
    if isinstance(example, pd.DataFrame):
        if not all(isinstance(dtype, np.dtype) for dtype in example.dtypes):
            raise NotSupported("its last step takes categories, or another of pandas' dtypes")
    elif not hasattr(example, "toarray"):
        example = np.asarray(example)

    def numbers(rows: Codes) -> Floats:
        return as_dense(user.estimator_inputs(rows))

    moving = _moving_columns(numbers, table.sizes, example.shape[1])
    # Only for the names of its columns.
    naming = Pipeline([(str(number), step) for number, step in enumerate(steps.transformers)])
    blocks, columns = traced_blocks(numbers, table, naming, moving)
    places = np.concatenate([each if len(each) else [-1] for each in columns])
    constants = np.where(np.isin(np.arange(example.shape[1]), places), 0, as_dense(example)[0])
    fast = as_native(steps.estimator).accelerated()
    if user.call.is_regressor:
        call = replace(user.call, function=steps.estimator.predict)
    else:
        call = classifier_predictor(steps.with_threshold(fast))
        labelling = None if user.deciding is user else call.labelling
        call = replace(call, kind=user.outputs.kind, labelling=labelling)
    # Dense rows are faster, where they are known to mean the same.
    takes_dense = look_up(steps.estimator).takes_dense or fast is not steps.estimator
    if hasattr(example, "toarray") and takes_dense:
        example = example.toarray()
    return PipelineModel(
        outputs=user.outputs,
        encoding=assemble(table, blocks, table.codes[:1]),
        estimator=steps.estimator,
        call=call,
        places=places,
        constants=constants,
        example=example,
    )


def _moving_columns(numbers: Apply, sizes: Indices, width: int) -> list[Moving]:
    """List, for each attribute, the columns that move with it and their values at its levels."""
    by_attribute: list[dict[int, Floats]] = [{} for _ in sizes]
    for column, owner, values in Columns(numbers, sizes).traced(np.arange(width)):
        if np.ptp(values):
            by_attribute[owner][column] = values
    return [
        (np.array([*moved], dtype=np.int64), np.reshape([*moved.values()], (len(moved), size)).T)
        for moved, size in zip(by_attribute, sizes, strict=True)
    ]
