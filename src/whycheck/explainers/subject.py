"""A user's fitted model and frames, made ready to be explained."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, counted, listed
from whycheck.explainers.background import neutral_encoding
from whycheck.explainers.case import Case
from whycheck.explainers.queries import Queries
from whycheck.explainers.sampling import Sampler
from whycheck.models.own.calling import caller_of
from whycheck.models.own.frames import fitted_names, model_columns, numeric_columns, stacked
from whycheck.models.own.guard import (
    has_threshold,
    overruled,
    require_own_outputs,
    tolerance_of,
    unsteadiness,
    with_own_classes,
)
from whycheck.models.own.native import Native
from whycheck.models.own.pipelines import unknown_levels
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
    unsteadiness: str = ""
    """How the model's output depends on more than the row, if it does."""

    def queries(self) -> Queries:
        """A new query layer for this model, with an empty cache."""
        return Queries(self.model, self.encoding, len(self.native.call.classes), native=self.native)

    def case(self, rows: Codes, targets: Indices, seed: int) -> Case:
        return Case(
            self.queries(),
            self.native.table.attributes,
            rows,
            targets,
            self.training,
            seed,
            summary="rows",
            geometry=self._geometry,
            own_sampler=self._sampler,
        )

    @cached_property
    def _geometry(self) -> Encoding:
        return neutral_encoding(self.native.table, self.training)

    @cached_property
    def _sampler(self) -> Sampler:
        with _asking_the_model():
            outputs = self.native.of_codes(self.training)
        return Sampler(self.native.table.attributes, self.training, outputs)

    def predict(self, rows: Codes) -> tuple[Floats, Indices]:
        """The real model's outputs and classes."""
        with _asking_the_model():
            return self.native.of_codes(rows), self.native.classes_of(rows)

    def notices(self, rows: Codes) -> Iterator[str]:
        """What to know about the model before trusting any explanation of these rows."""
        native = self.native
        if unknown := unknown_levels(native.model, native.frame(np.vstack([rows, self.training]))):
            yield (
                f"The model was not fitted on {listed(unknown)}. Its encoder gives such a level no "
                "column, so under dummy coding it passes for the reference level."
            )
        elif unseen := unseen_levels(native.table, self.training, rows):
            yield (
                f"The background has no row with {unseen}. If training had none either, the model "
                "may take it for another level."
            )
        if self.unsteadiness:
            yield f"{self.unsteadiness}, so no attributions of it can be relied on."
        elif native.by_predict and not has_threshold(native) and (count := overruled(native, rows)):
            yield (
                f"In {counted(count, 'row')}, `predict` gives another class than the one with the "
                f"highest {native.call.kind}. The class of `predict` is the one used here."
            )
        is_declared = native.call.labelling or hasattr(native.model, "decision_function")
        if native.call.kind == "margin" and not is_declared:
            yield (
                f"The model gives {len(native.call.classes)} numbers a row that are no class "
                "probabilities, and the highest is taken for its class. If they are separate "
                "targets, pass a function that gives one of them."
            )
        if len(native.call.classes) == 2:
            assert self._sampler.outputs is not None
            outputs = np.vstack([self._sampler.outputs, native.of_codes(rows)])
            yield from _about_scores(native, outputs[:, 1])


def _about_scores(native: Native, scores: Floats) -> Iterator[str]:
    kind, span = native.call.kind, f"from {scores.min():,.6g} to {scores.max():,.6g}"
    levels, above = np.unique(scores), scores > native.cut
    may_be_labels = kind == "score" and not native.call.is_regressor
    if may_be_labels and 2 < len(levels) <= _MOST_CLASSES and not (levels % 1).any():
        yield (
            f"The model gives one whole number a row ({listed(levels.astype(int), 5)}), "
            "which is taken as a score. If these are classes, return a column for each."
        )
    if not native.has_classes:
        yield (
            f"The model gives a number ({span}), not a class, and is explained in those units. "
            "If a decision rests on it, give its `threshold`."
        )
    elif above.any() and not above.all():
        return
    elif kind == "score" or native.threshold is not None:
        yield (
            f"The model's {kind} runs {span}, always on one side of the threshold {native.cut:g}, "
            "so every row is in one class. If that is not the cut you use, give `threshold`."
        )
    elif native.module:
        yield (
            "The module puts every row in one class. If it predicts a quantity, pass a function "
            "that calls it, or its output is taken for a logit."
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
    typed: bool = True,
) -> Subject:
    """Codes the frames, and refuses unless the model gives its own outputs for the coded rows.

    Rows that are not `typed`, such as a dict's, have no dtypes of their own to be tried in.
    """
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
    training, explained = np.split(table.codes, [len(background)])
    tried = np.sort(np.random.default_rng(0).permutation(len(training))[:_ROWS_TRIED])
    probes = np.vstack([training[tried], explained])
    with _asking_the_model(), contained(0):
        some = pd.concat([frame.iloc[tried], frame.iloc[len(training) :]], ignore_index=True)
        call = caller_of(model, some, as_array)
        if threshold is not None and (len(call.classes) != 2 or call.kind == "margin"):
            raise InputError("`threshold` needs a score, or the probabilities of two classes.")
        native = with_own_classes(Native(model, call, table, labels, threshold), probes)
        outputs = native.of_codes(probes := probes[: 2 * _ROWS_TRIED])
        if not (unsteady := unsteadiness(native, probes, outputs)):
            tolerance, sample = tolerance_of(outputs), background.iloc[tried]
            require_own_outputs(native, sample, training[tried], tolerance, "the background")
            if rows is not None and typed:
                require_own_outputs(native, rows, explained, tolerance, "those to explain")
    return Subject(native, *look_inside(native, explained), training, explained, unsteady)


@contextmanager
def _asking_the_model() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the model cannot predict these rows: {describe_failure(error)}"
        ) from error
