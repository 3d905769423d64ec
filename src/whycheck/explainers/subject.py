"""A user's fitted model and frames, made ready to be explained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, counted, listed
from whycheck.explainers.background import neutral_encoding
from whycheck.explainers.case import Case
from whycheck.explainers.queries import Queries
from whycheck.models.own.calling import caller_of, quietly
from whycheck.models.own.frames import fitted_names, model_columns, numeric_columns, stacked
from whycheck.models.own.native import Native
from whycheck.models.own.pipelines import last_step, unknown_levels
from whycheck.models.own.torch_module import is_module
from whycheck.models.own.tracing import look_inside
from whycheck.models.protocol import Model
from whycheck.plugins.calls import contained, describe_failure
from whycheck.tables.encoders import unseen_levels
from whycheck.tables.encoding import Encoding
from whycheck.tables.table import Table

_ROWS_TRIED, _MOST_CLASSES = 2_000, 20


@dataclass(frozen=True, eq=False)
class Subject:
    native: Native
    model: Model
    encoding: Encoding
    training: Codes
    rows: Codes
    as_array: bool = False

    def queries(self) -> Queries:
        """With nothing remembered yet."""
        return Queries(self.model, self.encoding, len(self.native.call.classes), native=self.native)

    def case(self, rows: Codes, targets: Indices, seed: int) -> Case:
        attributes = self.native.table.attributes
        return Case(self.queries(), attributes, rows, targets, self.training, seed, self._geometry)

    @cached_property
    def _geometry(self) -> Encoding:
        return neutral_encoding(self.native.table, self.training)

    def predict(self, rows: Codes) -> tuple[Floats, Indices]:
        """The real model's outputs and classes."""
        try:
            outputs = self.native.of_codes(rows)
        except Exception as error:
            raise _failure(error) from error
        return outputs, (outputs + self.native.offsets).argmax(axis=1)

    def notices(self, rows: Codes) -> Iterator[str]:
        native = self.native
        if unknown := unknown_levels(native.model, native.frame(rows)):
            yield (
                f"The model was not fitted on {listed(unknown)}. Its encoder gives such a level no "
                "column, so under dummy coding it passes for the reference level."
            )
        elif unseen := unseen_levels(native.table, self.training, rows):
            yield (
                f"The background has no row with {unseen}. If training had none either, the model "
                "may take it for another level."
            )
        outputs, predicted = self.predict(rows)
        if native.call.kind == "score":
            scores = np.unique(native.of_codes(native.table.codes[:_ROWS_TRIED])[:, 1])
            if 2 < len(scores) <= _MOST_CLASSES and not (scores % 1).any():
                yield (
                    f"The model gives one whole number a row ({listed(scores.astype(int), 5)}), "
                    "which is taken as a score. If these are classes, return a column for each."
                )
        if not np.allclose(native.of_codes(rows[:100]), outputs[:100], atol=1e-5):
            yield "The model gives different outputs for the same rows, so attributions are noisy."
        elif hasattr(native.model, "classes_") and hasattr(native.model, "predict"):
            frame = native.frame(rows)
            own = np.ravel(
                quietly(native.model.predict, frame.to_numpy() if self.as_array else frame)
            )
            if differing := int((np.take(native.call.classes, predicted) != own).sum()):
                yield (
                    f"In {counted(differing, 'row')}, `predict` gives another class than the "
                    "probabilities do. The probabilities decide here; `threshold` moves the cut."
                )


def make_subject(
    model: Any,
    background: pd.DataFrame,
    rows: pd.DataFrame | None = None,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    numeric: list[str] | None = None,
    threshold: float | None = None,
    as_array: bool = False,
) -> Subject:
    labels = model_columns(model, background)
    background = background[labels]
    frame = background.reset_index(drop=True) if rows is None else stacked(background, rows)
    named = frame.set_axis([str(label) for label in labels], axis=1)
    if fitted_names(model) is None and not (as_array or is_module(model) or hasattr(model, "fit")):
        # Random draws are dealt out by position, which must not depend on the frame's order.
        named = named[sorted(named.columns)]
    try:
        table = Table.from_frame(named, groups, numeric_columns(background, numeric))
    except TypeError as error:
        raise InputError(
            f"each cell must be one value, such as a number or text: {error}."
        ) from None
    try:
        with contained(0):
            call = caller_of(model, frame.iloc[:_ROWS_TRIED], as_array)
    except InputError:
        raise
    except Exception as error:
        raise _failure(error) from error
    if threshold is not None and (len(call.classes) != 2 or call.kind == "margin"):
        raise InputError("`threshold` needs a score, or the probabilities of two classes.")
    native = Native(
        model, call, table, labels, _own_threshold(model) if threshold is None else threshold
    )
    training, explained = np.split(table.codes, [len(background)])
    inside = look_inside(native)
    return Subject(native, *inside, training, explained, as_array)


def _failure(error: Exception) -> InputError:
    return InputError(f"the model cannot predict these rows: {describe_failure(error)}")


def _own_threshold(model: Any) -> float:
    """That of scikit-learn's tuned and fixed threshold classifiers, where it is a probability."""
    wrapper = last_step(model)[1]
    if not isinstance(wrapper, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return 0.5
    found = getattr(wrapper, "best_threshold_", getattr(wrapper, "threshold", "auto"))
    if (
        isinstance(found, str)
        or not hasattr(wrapper, "predict_proba")
        or wrapper.response_method == "decision_function"
    ):
        return 0.5
    is_first = getattr(wrapper, "pos_label", None) == wrapper.classes_[0]
    return float(1 - found if is_first else found)
