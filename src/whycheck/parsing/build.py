"""Makes a checked black box of whatever a user brings, over the values of their table."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices
from whycheck._errors import InputError
from whycheck.models.model import Outputs
from whycheck.parsing.booster_columns import find_levels
from whycheck.parsing.frames import fitted_names, model_columns, numeric_columns
from whycheck.parsing.guard import (
    require_own_outputs,
    require_steady,
    tolerance_of,
    with_own_classes,
)
from whycheck.parsing.known import as_native
from whycheck.parsing.predictor import Predictor, predictor_of
from whycheck.parsing.torch_module import TorchModel, TorchModule, is_module
from whycheck.parsing.user_model import UserModel
from whycheck.plugins.calls import describe_failure, fitted_quietly
from whycheck.plugins.specs import seeded
from whycheck.tables.table import Attribute, Table

_ROWS_TRIED = 2_000


def user_model(
    source: Any,
    background: pd.DataFrame,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    numeric: list[str] | None = None,
    threshold: float | None = None,
    as_array: bool = False,
    orders: Mapping[str, Sequence[Any]] | None = None,
) -> UserModel:
    """Return the model over its background's values, if it gives its own outputs for those."""
    labels = model_columns(source, background)
    background = background[labels]
    named = background.reset_index(drop=True).set_axis([str(label) for label in labels], axis=1)
    if fitted_names(source) is None and not (
        as_array or is_module(source) or hasattr(source, "fit")
    ):
        # Random draws are dealt out by position, which must not depend on the frame's order.
        named = named[sorted(named.columns)]
    with one_value_a_cell():
        table = Table.from_frame(named, groups, numeric_columns(background, numeric))
    attributes = tuple(_in_order(attribute, orders or {}) for attribute in table.attributes)
    table = replace(table, attributes=attributes)
    # An estimator says what its outputs are. Of a function, only many rows can show that.
    count = _ROWS_TRIED // 4 if hasattr(source, "fit") or as_native(source).library else _ROWS_TRIED
    tried = np.sort(np.random.default_rng(0).permutation(len(named))[:count])
    probes, sample = table.codes[tried], background.iloc[tried]
    with asking_the_model():
        user = _of_its_kind(source, sample.reset_index(drop=True), table, labels, as_array)
        if threshold is not None:
            if len(user.outputs.classes) != 2 or user.outputs.kind == "margin":
                raise InputError("`threshold` needs a score, or the probabilities of two classes.")
            user = replace(user, outputs=replace(user.outputs, cut=threshold))
        values = user.predict(probes)
        if threshold is None:
            if isinstance(user, TorchModel):
                user.module.require_logits(values[:, 1])
            user = with_own_classes(user, values)
        require_steady(user, probes, values)
        require_own_outputs(user, sample, values, tolerance_of(values), "the background")
    return replace(user, tolerance=tolerance_of(values))


def _in_order(attribute: Attribute, orders: Mapping[str, Sequence[Any]]) -> Attribute:
    """Give an attribute the user's order of its levels, spelt as the model spells them."""
    own = {}
    for name in orders.keys() & set(attribute.columns):
        if isinstance(dtype := attribute.levels[name].dtype, pd.CategoricalDtype):
            places = zip(orders[name], find_levels(orders[name], dtype.categories), strict=True)
            own[name] = [
                *dict.fromkeys(dtype.categories[n] if n >= 0 else level for level, n in places)
            ]
    return replace(attribute, orders=own) if own else attribute


def refitted_model(user: UserModel, rows: Codes, labels: Indices, seed: int) -> UserModel:
    """A clone of the user's estimator, fitted to these labels of 0 and 1."""
    frame = user.frame(rows)
    source = fitted_quietly(seeded(user.source, seed), frame, labels, seed)
    clone = _of_its_kind(source, frame[:100], user.table, user.labels, as_array=False)
    if clone.outputs.kind == "score":
        # A regressor has now learned 0 and 1, so one half parts its classes.
        return replace(clone, outputs=replace(clone.outputs, cut=0.5))
    return clone


def _of_its_kind(
    source: Any, sample: pd.DataFrame, table: Table, labels: list[Hashable], as_array: bool
) -> UserModel:
    make: Callable[..., UserModel]
    if is_module(source):
        module = TorchModule(source, sample)
        call = Predictor(module.probabilities, "probability", tuple(range(module.classes)))
        make = partial(TorchModel, module=module)
    else:
        make, call = UserModel, predictor_of(source, sample, as_array)
    cut = call.cut if call.kind == "score" else None
    outputs = Outputs(call.classes, call.kind, cut, score_is_probability=call.score_is_probability)
    user = make(source=source, call=call, table=table, labels=labels, outputs=outputs)
    return user.with_encoding()


@contextmanager
def one_value_a_cell() -> Iterator[None]:
    """Turn the error that coding a list or a dict in a cell gives into one that says so."""
    try:
        yield
    except TypeError as error:
        raise InputError(
            f"each cell must be one value, such as a number or text: {error}."
        ) from None


@contextmanager
def asking_the_model() -> Iterator[None]:
    """Turns whatever the model raises into an error that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the model cannot predict these rows: {describe_failure(error)}"
        ) from error
