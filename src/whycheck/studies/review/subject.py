"""A model with the rows that it is reviewed on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.attributions.teams import affords_exact, choose_exact_output
from whycheck.explaining.attributions.values import Explained, explain_rows
from whycheck.explaining.prepared import PreparedModel, Request
from whycheck.models.model import Output
from whycheck.parsing.user_model import UserModel
from whycheck.runs.task import rng_for
from whycheck.studies.review.settings import ReviewSettings

_MOST_CELLS = 2_000_000
"""Rows x attributes that are explained at most, even where values are exact."""


@dataclass(frozen=True, eq=False)
class Subject:
    """Explains any rows toward one class, with its own rows as the background."""

    name: str
    prepared: PreparedModel
    frame: pd.DataFrame
    """The rows, as the model takes them."""
    target: int
    settings: ReviewSettings

    @property
    def user(self) -> UserModel:
        return self.prepared.checked.user

    @cached_property
    def predicted(self) -> tuple[Floats, Indices]:
        """Each row's output for the target, and its class."""
        outputs, classes = self.prepared.checked.predict(self.prepared.checked.training)
        return outputs[:, self.target], classes

    @cached_property
    def output(self) -> Output | None:
        """The output in which values are exact, if there is one."""
        return choose_exact_output(self.prepared)

    def sample(self, count: int, output: Output | None, most: int | None = None) -> Indices:
        """Choose among so many rows as many as can be explained in that output."""
        most = min(most or count, _MOST_CELLS // len(self.user.table.attributes))
        if not affords_exact(self.prepared, output or "probability", min(count, most)):
            most = min(most, self.settings.max_rows)
        return np.sort(rng_for(self.settings.seed, "review").permutation(count)[:most])

    def explain(
        self, rows: pd.DataFrame, output: Output | None, *, interactions: bool = False
    ) -> Explained:
        asked = {"output": output, "interactions": interactions}
        settings = ExplainSettings(**asked, **self.settings.pick("seed", "jobs"))
        outputs = self.user.outputs
        target = outputs.classes[self.target] if outputs.has_classes else None
        return explain_rows(Request(self.prepared, rows), None, target, settings)
