"""Parses a user's model once, and lays what was parsed over any table of levels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, independent_rows
from whycheck.models.model import Model
from whycheck.models.network import Network
from whycheck.models.parsed import ParsedModel, ParsedNetwork
from whycheck.models.sums import SumModel
from whycheck.parsing.composite import ParsedFormula, parse_formula
from whycheck.parsing.decision import follows_largest_output
from whycheck.parsing.estimator import as_network
from whycheck.parsing.guard import tolerance_of
from whycheck.parsing.known import as_native, why_failed
from whycheck.parsing.lineage import joint_columns
from whycheck.parsing.pipeline import WIDEST, PipelineModel, parse_pipeline
from whycheck.parsing.unwrapping import quietly
from whycheck.parsing.user_model import UserModel

_PROBES = 1_000
# A module in single precision rounds more than this; one that is not the guess differs by far more.
_TOLERANCE = 1e-5


class Earlier(NamedTuple):
    """A model over a table that has since gained levels."""

    model: Model
    recoded: Sequence[Codes]
    """For each attribute, its levels' new codes."""


@dataclass(frozen=True, eq=False)
class Structure:
    """What is known of a model's inside. It depends on no rows."""

    parsed: ParsedFormula | None = None
    network: Network | None = None
    has_columns: bool = False
    """Whether its last step can be given encoded columns, without the steps before it."""
    has_joint_columns: bool = False
    """Whether a step makes a column of several attributes, each of whose values may then matter."""
    unread: str = ""
    """Why it has no sums."""

    def over(
        self,
        user: UserModel,
        rows: Codes,
        *,
        with_columns: bool = True,
        earlier: Earlier | None = None,
    ) -> Model:
        """Return the structure as a model of the user's table; or else the user's model, with why.

        As a second guard, it must give the model's own outputs on many rows. That is spared if it
        passed `earlier`, and `rows` are all that have new levels.
        """
        if earlier:
            with suppress(Exception):
                return self._extended(user, rows, earlier)
        model = self._with_columns(user, rows) if with_columns and self.has_columns else user
        if model.network:
            return model
        if self.parsed is None:
            return replace(model, unread=self.unread)
        try:
            joint = joint_columns(self.parsed, user)
            check = partial(self.parsed.checked, model, user.estimator_inputs, joint=joint)
            parsed: SumModel = quietly(check, user.table.codes)
        except Exception as error:
            return replace(model, unread=why_failed(error))
        return replace(parsed, by_predict=not follows_largest_output(user))

    def _extended(self, user: UserModel, rows: Codes, earlier: Earlier) -> Model:
        """Give an earlier model the rows' new levels, or raise if they change more than that."""
        parsed = earlier.model
        last = parsed.read if isinstance(parsed, ParsedModel) else parsed
        model: Model = (
            last.with_levels_of(user, rows, earlier.recoded)
            if isinstance(last, PipelineModel)
            else user
        )
        if isinstance(parsed, ParsedNetwork):
            return replace(parsed, read=model, encoding=model.require_encoding())
        if not (isinstance(parsed, SumModel) and self.parsed):
            return replace(model, unread=parsed.unread)
        inputs = user.estimator_inputs if model is user else lambda codes: model.trees(codes).inputs
        parts = quietly(
            partial(self.parsed.over, inputs, model.sizes), joint_columns(self.parsed, user)
        )
        return replace(parsed, read=model, encoding=model.encoding, parts=parts)

    def _with_columns(self, user: UserModel, rows: Codes) -> Model:
        """Return a network, or a Pipeline's last step, over encoded columns; or else the model."""
        # Whatever goes wrong here, the model as it is remains right.
        with suppress(Exception):
            if model := self._over_columns(user):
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

    def _over_columns(self, user: UserModel) -> Model | None:
        network = self.network
        if not user.steps.transformers:
            if user.encoding and network:
                return _folded(network, user, user, user.order, np.zeros(len(user.order)))
            return None
        last: PipelineModel = parse_pipeline(user, widest=np.inf if network else WIDEST)
        return _folded(network, user, last, last.places, last.constants) if network else last


def parse_model(user: UserModel) -> Structure:
    """Parse what can be, of known classes with known settings."""
    steps = user.steps
    # A classifier's `predict` gives labels, which may equal its probabilities in nearly every row.
    gives_numbers = user.call.is_regressor or as_native(steps.estimator).predicts_numbers
    known_methods = ["predict_proba", "decision_function", *(["predict"] if gives_numbers else [])]
    if steps.method and steps.method not in known_methods:
        return Structure(unread=f"it is the method `{steps.method}`, and not the model itself")
    structure = Structure(has_columns=not (steps.method or steps.mixing))
    with suppress(Exception):
        network = as_network(steps.estimator) if steps.transformers else user.inner_network()
        structure = replace(structure, network=network)
    try:
        parsed = parse_formula(steps.estimator, steps.method)
        return replace(
            structure, parsed=parsed, has_joint_columns=bool(joint_columns(parsed, user))
        )
    except Exception as error:
        return replace(structure, unread=why_failed(error))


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
