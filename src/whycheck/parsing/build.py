"""Makes a `Model` of whatever a user brings. This is the one place that tells the kinds apart."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, independent_rows
from whycheck._errors import InputError
from whycheck.models.model import Model
from whycheck.models.network import Network
from whycheck.models.parsed import ParsedModel, ParsedNetwork
from whycheck.parsing.decision import follows_largest_output
from whycheck.parsing.estimator import as_network
from whycheck.parsing.frames import fitted_names, model_columns, numeric_columns, stacked
from whycheck.parsing.guard import (
    require_own_outputs,
    require_steady,
    tolerance_of,
    with_own_classes,
)
from whycheck.parsing.known import as_native
from whycheck.parsing.pipeline import WIDEST, PipelineModel, parse_pipeline
from whycheck.parsing.predictor import Predictor, predictor_of
from whycheck.parsing.readers import read_sum
from whycheck.parsing.torch_module import TorchModel, TorchModule, is_module
from whycheck.parsing.unwrapping import quietly
from whycheck.parsing.user_model import UserModel
from whycheck.plugins.calls import describe_failure, fitted_quietly
from whycheck.plugins.specs import seeded
from whycheck.tables.table import Table

_ROWS_TRIED, _PROBES = 2_000, 1_000
# A module in single precision rounds more than this; one that is not the guess differs by far more.
_TOLERANCE = 1e-5


def user_model(
    source: Any,
    background: pd.DataFrame,
    rows: pd.DataFrame | None = None,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    numeric: list[str] | None = None,
    threshold: float | None = None,
    as_array: bool = False,
    typed: bool = True,
) -> UserModel:
    """The model over a table of the background and then the rows.

    It is refused unless it gives its own outputs for the coded rows. Rows that are not `typed`,
    such as a dict's, have no dtypes of their own to be tried in.
    """
    labels = model_columns(source, background)
    background = background[labels]
    frame = background.reset_index(drop=True) if rows is None else stacked(background, rows)
    named = frame.set_axis([str(label) for label in labels], axis=1)
    if fitted_names(source) is None and not (
        as_array or is_module(source) or hasattr(source, "fit")
    ):
        # Random draws are dealt out by position, which must not depend on the frame's order.
        named = named[sorted(named.columns)]
    try:
        table = Table.from_frame(named, groups, numeric_columns(background, numeric))
    except TypeError as error:
        raise InputError(
            f"each cell must be one value, such as a number or text: {error}."
        ) from None
    training, explained = np.split(table.codes, [len(background)])
    # An estimator says what its outputs are. Of a function, only many rows can show that.
    count = _ROWS_TRIED // 4 if hasattr(source, "fit") or as_native(source).library else _ROWS_TRIED
    tried = np.sort(np.random.default_rng(0).permutation(len(training))[:count])
    probes = np.vstack([training[tried], explained])
    with asking_the_model():
        some = pd.concat([frame.iloc[tried], frame.iloc[len(training) :]], ignore_index=True)
        some.attrs = background.attrs
        user = _of_its_kind(source, some, table, labels, threshold, as_array)
        if threshold is not None and (
            len(user.outputs.classes) != 2 or user.outputs.kind == "margin"
        ):
            raise InputError("`threshold` needs a score, or the probabilities of two classes.")
        values = user.predict(probes)
        if threshold is None:
            user = with_own_classes(user, values)
        of_sample, of_rows = np.split(values, [len(tried)])
        if len(probes) > 2 * _ROWS_TRIED:
            values = user.predict(probes := probes[: 2 * _ROWS_TRIED])
        require_steady(user, probes, values)
        tolerance, sample = tolerance_of(values), background.iloc[tried]
        require_own_outputs(user, sample, of_sample, tolerance, "the background")
        if rows is not None and typed:
            require_own_outputs(user, rows, of_rows, tolerance, "those to explain")
    return user


def refitted_model(user: UserModel, rows: Codes, labels: Indices, seed: int) -> UserModel:
    """A clone of the user's estimator, fitted to these labels of 0 and 1."""
    frame = user.frame(rows)
    source = fitted_quietly(seeded(user.source, seed), frame, labels, seed)
    clone = _of_its_kind(source, frame[:100], user.table, user.labels, None, as_array=False)
    if clone.outputs.kind == "score":
        # A regressor has now learned 0 and 1, so one half parts its classes.
        return replace(clone, outputs=replace(clone.outputs, cut=0.5))
    return clone


def _of_its_kind(
    source: Any,
    sample: pd.DataFrame,
    table: Table,
    labels: list[Hashable],
    threshold: float | None,
    as_array: bool,
) -> UserModel:
    if not is_module(source):
        return UserModel.of(
            source, predictor_of(source, sample, as_array), table, labels, threshold
        )
    module = TorchModule(source, sample)
    call = Predictor(module.probabilities, "probability", tuple(range(module.classes)))
    return TorchModel.of(source, call, table, labels, threshold, module=module)


def parse_model(user: UserModel, rows: Codes, *, with_columns: bool = True) -> Model:
    """Return the model's structure, which is faster and offers more; or else the model, with why.

    Only known classes and settings are parsed. As a second guard, what is parsed must give the
    model's own outputs on many rows.
    """
    steps = user.steps
    # A classifier's `predict` gives labels, which may equal its probabilities in nearly every row.
    gives_numbers = user.call.is_regressor or as_native(steps.estimator).predicts_numbers
    known_methods = ["predict_proba", "decision_function", *(["predict"] if gives_numbers else [])]
    if steps.method and steps.method not in known_methods:
        return replace(user, unread=f"it is the method `{steps.method}`, and not the model itself")
    if steps.mixing:
        return replace(user, unread=steps.mixing)
    model = _with_columns(user, rows) if with_columns and not steps.method else user
    if model.network:
        return model
    is_raw = steps.method == "decision_function"
    read = partial(read_sum, model, steps.estimator, user.estimator_inputs, is_raw=is_raw)
    parsed: Model = quietly(read, user.table.codes)
    if isinstance(parsed, ParsedModel):
        return replace(parsed, by_predict=not follows_largest_output(user))
    return parsed


def _with_columns(user: UserModel, rows: Codes) -> Model:
    """Return a network, or a Pipeline's last step, over encoded columns; or else the model."""
    # Whatever goes wrong here, the model as it is remains right.
    with suppress(Exception):
        if model := _over_columns(user):
            rng, codes = np.random.default_rng(0), user.table.codes
            some = rng.permutation(codes)[:_PROBES]
            probes = np.vstack([some, independent_rows(codes, _PROBES, rng), rows])
            found, expected = model.predict(probes), user.predict(probes)
            # A quantity may have any size.
            slack = tolerance_of(expected) if user.call.is_regressor else _TOLERANCE
            agrees = found.shape == expected.shape and np.allclose(found, expected, 0, slack)
            if agrees and user.agrees_between_rows(model, probes[: 2 * _PROBES]):
                return model
    return user


def _over_columns(user: UserModel) -> Model | None:
    if not user.steps.transformers:
        if user.encoding and (network := user.inner_network()):
            return _folded(network, user, user, user.order, np.zeros(len(user.order)))
        return None
    network = as_network(user.steps.estimator)
    last: PipelineModel = parse_pipeline(user, widest=np.inf if network else WIDEST)
    return _folded(network, user, last, last.places, last.constants) if network else last


def _folded(
    network: Network, user: UserModel, model: Model, places: Indices, constants: Floats
) -> ParsedNetwork:
    """Return the network over the model's encoded columns.

    `places` says where each column goes in the network's input, or -1, and `constants` is that
    input with 0 in those places.
    """
    first, bias = network.weights[0], network.biases[0] + constants @ network.weights[0]
    weights = np.where(places[:, None] >= 0, first[places], 0)
    layers = replace(
        network, weights=(weights, *network.weights[1:]), biases=(bias, *network.biases[1:])
    )
    return ParsedNetwork(
        layers=layers,
        encoding=model.require_encoding(),
        outputs=user.outputs,
        read=model,
        tolerance=_TOLERANCE,
        by_predict=not follows_largest_output(user),
    )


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
