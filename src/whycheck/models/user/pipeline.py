"""A fitted scikit-learn Pipeline, read as an encoding and a last step."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn import impute, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.svm import SVC

from whycheck._arrays import Codes, Floats, Indices
from whycheck.models.columns import Columns
from whycheck.models.estimator import as_network
from whycheck.models.model import EstimatorInputs, Model, Output
from whycheck.models.readers import is_plain, own_method
from whycheck.models.svm import accelerated
from whycheck.models.user.frames import owner_of
from whycheck.models.user.model import UserModel
from whycheck.models.user.predictor import Predictor, classifier_predictor, last_step, quietly
from whycheck.tables.encoding import Encoding, assemble
from whycheck.tables.table import Table
from whycheck.tables.transformer import Apply, Moving, as_dense, moving, traced_blocks

_COLUMN_BY_COLUMN = (
    impute.MissingIndicator,
    impute.SimpleImputer,
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.SplineTransformer,
    preprocessing.StandardScaler,
    preprocessing.TargetEncoder,
)
_WRAPPERS = {
    "FixedThresholdClassifier": "estimator_",
    "TunedThresholdClassifierCV": "estimator_",
    "FrozenEstimator": "estimator",
}
"""Those that leave the outputs as they are, and where each keeps its estimator."""
# Past this width, dense rows cost more than the Pipeline's own sparse ones.
_WIDEST = 600
_FEW_LEVELS = 200


def keeps_columns_apart(step: Any) -> bool:
    """Whether each output column is sure to depend on one input column.

    Trying rows cannot show that: a function may combine two columns in one row of a million.
    """
    if step is None or isinstance(step, str | SelectorMixin) or type(step) in _COLUMN_BY_COLUMN:
        return True
    if isinstance(step, Pipeline):
        return all(keeps_columns_apart(each) for _, each in step.steps)
    if type(step) is FeatureUnion:
        return all(keeps_columns_apart(each) for _, each in step.transformer_list)
    if type(step) is ColumnTransformer:
        return all(
            (not isinstance(columns, slice) and np.size(columns) <= 1) or keeps_columns_apart(each)
            for _, each, columns in step.transformers_
        )
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None or isinstance(step.func, np.ufunc)
    return (
        type(step).__module__.startswith("category_encoders.") and "Hash" not in type(step).__name__
    )


def is_plain_throughout(model: Any) -> bool:
    """Whether it `is_plain`, or is a Pipeline of library steps that are known to be as simple.

    Such a model takes each row by itself, and its `predict` names its largest output.
    """
    if type(model) is Pipeline and not own_method(model):
        *transformers, model = (step for _, step in model.steps)
        if not all(map(_keeps_rows_apart, transformers)):
            return False
    if type(model) is CalibratedClassifierCV and not own_method(model):
        inner = (each.estimator for each in model.calibrated_classifiers_)
        return all(is_plain(each) or (type(each) is SVC and not own_method(each)) for each in inner)
    return is_plain(model)


def _keeps_rows_apart(step: Any) -> bool:
    if type(step) is Pipeline:
        return all(_keeps_rows_apart(each) for _, each in step.steps)
    if type(step) is ColumnTransformer:
        return all(_keeps_rows_apart(each) for _, each, _ in step.transformers_)
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None
    return step is None or isinstance(step, str) or type(step) in _COLUMN_BY_COLUMN


def taken_apart(model: Any) -> tuple[list[Any], Any]:
    """The transformers that a row goes through, and the estimator inside all the wrappers."""
    steps, estimator = [], owner_of(model)
    while True:
        transformers, inner = last_step(estimator)
        steps += [] if transformers is None else [transformers]
        inner = getattr(inner, _WRAPPERS.get(type(inner).__name__, ""), inner)
        if inner is estimator:
            return steps, estimator
        estimator = inner


def unknown_levels(model: Any, frame: pd.DataFrame) -> list[str]:
    """The levels in these rows that the model's scikit-learn encoders were not fitted on."""
    transformers, _ = last_step(model)
    found: list[str] = []
    # This is a courtesy, so a step that cannot be followed only ends the search.
    with suppress(Exception):
        _follow(transformers, frame, found)
    return found


def _follow(step: Any, frame: pd.DataFrame, found: list[str]) -> None:
    if hasattr(step, "categories_"):
        for (name, column), known in zip(frame.items(), step.categories_, strict=True):
            levels, has_missing = set(known.tolist()), pd.isna(known).any()
            found += [
                f"{name}={level}"
                for level in column.unique()
                if not (has_missing if pd.isna(level) else level in levels)
            ]
    elif hasattr(step, "transformers_"):
        for _, each, columns in step.transformers_:
            if not isinstance(each, str) and np.size(columns):
                by_name = np.asarray(getattr(columns, "start", columns)).dtype.kind in "OUT"
                _follow(
                    each, pd.DataFrame((frame.loc if by_name else frame.iloc)[:, columns]), found
                )
    elif hasattr(step, "steps"):
        steps = [each for _, each in step.steps if hasattr(each, "transform")]
        for each in steps:
            _follow(each, frame, found)
            if each is steps[-1] or hasattr(each, "categories_"):
                return
            named = hasattr(each, "feature_names_in_")
            passed = pd.DataFrame(quietly(each.transform, frame if named else frame.to_numpy()))
            is_array = isinstance(passed.columns, pd.RangeIndex) and passed.shape == frame.shape
            frame = passed.set_axis(frame.columns, axis=1) if is_array else passed


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineModel(Model):
    """A Pipeline's last step, given its columns without running the steps before it."""

    encoding: Encoding
    estimator: Any
    call: Predictor
    by_predict: bool
    places: Indices
    """Where each column goes in the step's input, or -1."""
    constants: Floats
    """That input, with 0 in those places."""
    names: pd.Index | None = None
    sparse: bool = False

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.outputs.rescaled(self.call(self._own_inputs(inputs)), output)

    @property
    def deciding(self) -> Self:
        if not self.by_predict or self.call.labelling is None:
            return self
        return replace(self, call=self.call.labelling, by_predict=False)

    def trees(self, rows: Codes) -> EstimatorInputs:
        owners, used = np.full(len(self.constants), -1), self.places >= 0
        owners[self.places[used]] = self.encoding.owners[used]
        return EstimatorInputs(
            self.estimator, self._own_inputs(self.encoding.transform(rows)), owners
        )

    def _own_inputs(self, inputs: Floats) -> Any:
        """The inputs in the order and the container that the step was fitted on."""
        full, used = inputs, self.places >= 0
        if not np.array_equal(self.places, np.arange(len(self.constants))):
            full = np.tile(self.constants, (len(inputs), 1))
            full[:, self.places[used]] = inputs[:, used]
        if self.names is not None:
            return pd.DataFrame(full, columns=self.names)
        return csr_matrix(full) if self.sparse else full


def _watched_together(numbers: Apply, table: Table, width: int) -> list[Moving] | None:
    """What moves with each attribute, from moving them all at once. None if a level is refused.

    That takes as many rows as one attribute has levels, where watching each takes their sum.
    """
    try:
        traced = list(Columns(numbers, table.sizes).traced(np.arange(width)))
    except ValueError:
        return None
    found, owners = [], np.array([owner for _, owner, _ in traced])
    for position, (size, codes) in enumerate(zip(table.sizes, table.codes.T, strict=True)):
        own = np.flatnonzero(owners == position)
        values = np.reshape([traced[n][2] for n in own], (len(own), size)).T
        columns, values = moving(values, np.unique(codes))
        found.append((own[columns], values))
    return found


def pipeline_readings(user: UserModel) -> Iterator[Model]:
    """Guesses at a Pipeline's last step over its encoded columns, the fastest first."""
    table, (transformers, estimator) = user.table, last_step(user.source)
    if transformers is None or not keeps_columns_apart(transformers):
        return

    def transform(rows: Codes) -> Any:
        return quietly(transformers.transform, user.frame(rows))

    first = transform(table.codes[:1])
    network = as_network(estimator)
    if first.shape[1] > _WIDEST and not network:
        return

    def numbers(rows: Codes) -> Floats:
        return as_dense(transform(rows))

    # A few levels fit in one call, where watching them together takes three.
    is_large = table.sizes.sum() > _FEW_LEVELS
    found = _watched_together(numbers, table, first.shape[1]) if is_large else None
    blocks, columns = traced_blocks(numbers, table, transformers, found)
    encoding = assemble(table, blocks, table.codes[:1])
    places = np.concatenate([each if len(each) else [-1] for each in columns])
    constants = np.where(np.isin(np.arange(first.shape[1]), places), 0, as_dense(first)[0])
    if network:
        yield user.as_network_model(network, encoding, places, constants)
    if user.call.is_regressor:
        call = replace(user.call, function=estimator.predict)
    else:
        call = replace(classifier_predictor(accelerated(estimator)), kind=user.outputs.kind)
    last = PipelineModel(
        outputs=user.outputs,
        encoding=encoding,
        estimator=estimator,
        call=call,
        by_predict=user.by_predict,
        places=places,
        constants=constants,
        names=first.columns if isinstance(first, pd.DataFrame) else None,
    )
    yield last
    if hasattr(first, "toarray"):
        # XGBoost takes what a sparse matrix leaves out to be missing, not 0.
        yield replace(last, sparse=True)
