"""Brings a user's model and their table together, from Python or from the command line."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod, Attributions, output_of
from whycheck.games.background import Sampler
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics.behaviour import additivity_error
from whycheck.models.model import Model
from whycheck.parsing.booster_columns import as_fitted
from whycheck.parsing.build import asking_the_model, user_model
from whycheck.parsing.frames import orders_of
from whycheck.parsing.notices import Notices
from whycheck.parsing.structure import parse_model
from whycheck.parsing.unwrapping import unwrap
from whycheck.parsing.user_model import UserModel
from whycheck.runs.task import seed_for

_ADDITIVITY_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class ModelAndRows:
    """A user's model, its background, and the rows to explain."""

    user: UserModel
    model: Model
    """What explainers ask: a checked reading of `user`, or `user` itself."""
    training: Codes
    rows: Codes
    weights: Floats | None = None
    """A positive weight for each row of the background, unless all count alike."""

    @classmethod
    def of(
        cls, source: Any, background: pd.DataFrame, *, parses: bool = True, **details: Any
    ) -> Self:
        """Check the model, code its background, and parse it. `details` go to `user_model`."""
        details = {"orders": orders_of(background)} | details
        with asking_the_model():
            background = as_fitted(source, background)
        user = user_model(source, background, **details)
        training, rows = user.table.codes, user.table.codes[:0]
        return cls(user, parse_model(user).over(user, rows) if parses else user, training, rows)

    def case(self, rows: Codes, targets: Indices, seed: int) -> Case:
        """A case of these rows, with an empty cache."""
        return Case(
            Queries(self.model),
            self.user.table.attributes,
            rows,
            targets,
            self.training,
            seed_for(seed, "background"),
            summary="rows",
            own_sampler=self._sampler,
            user=self.user,
        )

    def predict(self, rows: Codes) -> tuple[Floats, Indices]:
        """The real model's outputs and classes."""
        with asking_the_model():
            outputs = self.user.predict(rows)
            return outputs, self.user.own_classes(rows, outputs)

    def predict_quickly(self, rows: Codes) -> Floats:
        """Return the outputs, from whycheck's own code if that has the model."""
        is_compiled = self.model.steps_per_row is not None
        with asking_the_model():
            return (self.model if is_compiled else self.user).predict(rows)

    def notices(self, rows: Codes) -> Iterator[str]:
        """Say what to know about the model before trusting any explanation of these rows."""
        return Notices(self.user, self.training, self.predict_quickly).about(rows)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(
            self.user.table.attributes, self.training, self.predict_quickly, self.weights
        )


def model_label(model: Any) -> str:
    steps = unwrap(model)
    name = str(getattr(steps.estimator, "__name__", type(steps.estimator).__name__))
    return f"{name} pipeline" if steps.transformers else name


def cautions(
    explainer: AttributionMethod,
    found: Attributions,
    case: Case,
    real: Floats,
    cost: dict[str, float],
    players: Players,
) -> Iterator[str]:
    """What to know before trusting these values. `real` is the real model's outputs."""
    if gap := additivity_miss(explainer, found, case, real):
        yield (
            f"the base value and attributions miss the model's output by up to {gap:.1g}, "
            "though they should add up to it; do not rely on them"
        )
    if found.note:
        yield found.note
    if players == "column" and (share := cost.get("impossible_share")):
        # Rounded, so that an audit's batches of rows share one note.
        rough = f"about {round(share, 1):.0%}" if share > 0.05 else "a few"
        yield f"{rough} of the rows that it asked the model about are impossible"


def additivity_miss(
    explainer: AttributionMethod, found: Attributions, case: Case, real: Floats
) -> float:
    """Return how far values that should add up miss the output, or 0 if within the tolerance."""
    if not explainer.traits.additive or found.base is None:
        return 0
    outputs = target_outputs(explainer, found, case, real)
    gap = float(additivity_error(found.values, found.base, outputs).max())
    # A quantity may be a rate of one in a million, where any gap is small beside 1.
    sizes = np.abs(found.base).max(), 1e-6 * np.abs(found.values).max()
    least = 1 if case.model.outputs.has_classes else max(sizes)
    return gap if gap > _ADDITIVITY_TOLERANCE * max(least, np.abs(outputs).max()) else 0


def target_outputs(
    explainer: AttributionMethod, found: Attributions, case: Case, real: Floats
) -> Floats:
    """The output for each row's target, in the unit of the attributions."""
    # A library's logits may have an offset or scale of their own, and its adapter has checked them.
    if found.output in ("logit", "raw") and found.base is not None:
        return np.asarray(found.base + found.values.sum(axis=1))
    if (output := output_of(explainer, found)) in ("logit", "raw"):
        real = case.shared(row_logits if output == "logit" else _row_raw_scores)
    return real[np.arange(len(real)), case.targets]


def row_logits(case: Case) -> Floats:
    return case.model.predict(case.rows, "logit")


def _row_raw_scores(case: Case) -> Floats:
    return case.model.predict(case.rows, "raw")
