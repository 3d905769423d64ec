"""Scores a fold's explanations against truths other than the relevant attributes."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import NotSupported
from whycheck.explainers.base import AttributionMethod, Attributions, output_of
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.shapley import Shapley, affords_structure
from whycheck.games.case import Case
from whycheck.metrics.ranking import pair_auc, scorable, shapley_error
from whycheck.models.model import Output
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, interacting_pairs, judge_sets
from whycheck.runs.task import Row, measured, unmeasured
from whycheck.shapley.pairs import pair_count, pair_places
from whycheck.studies.bench.metrics import SHAPLEY_ERROR
from whycheck.studies.planted.dataset import Dataset

_OTHER_UNIT = 1.5
_Scored = tuple[dict[str, float], str]
"""Scores by name, and a note on them."""


@dataclass(eq=False)
class Truths:
    """A fold's true pairs, sets and Shapley values, each worked out when first needed."""

    dataset: Dataset
    case: Case
    _shapley: dict[Output, Floats] = field(default_factory=dict)

    def scores(
        self, explainer: AttributionMethod, found: Attributions, blank: Row, *, with_error: bool
    ) -> Iterator[Row]:
        """A row for each score that applies to this kind of explanation."""
        if found.pairs is not None:
            yield from _rows(blank, ["pair_auc"], partial(self._of_pairs, found.pairs))
        if found.sets is not None:
            yield from _rows(blank, ["sufficient", "minimal"], partial(self._of_sets, found.sets))
        if with_error and found.has_values:
            error = partial(self._error, explainer, found, blank.players)
            yield from _rows(blank, [SHAPLEY_ERROR], error)

    def _of_pairs(self, values: Floats) -> _Scored:
        if not (scored := scorable(self._pairs)).any():
            raise NotSupported("in each row all pairs interact in the rule, or none does")
        return {"pair_auc": pair_auc(values[scored], self._pairs[scored]).mean()}, ""

    @cached_property
    def _pairs(self) -> Mask:
        inputs, width = self.dataset.inputs, len(self.case.attributes)
        relevant = np.zeros((len(self.case.rows), pair_count(width)), dtype=bool)
        relevant[:, pair_places(inputs.positions, width)] = interacting_pairs(
            *self._truth_table(), inputs.shares()
        )
        return relevant

    def _of_sets(self, sets: Mask) -> _Scored:
        held = sets[:, self.dataset.inputs.positions]
        sufficient, minimal = judge_sets(*self._truth_table(), held)
        # An attribute that the rule does not name can always be spared.
        minimal &= held.sum(axis=1) == sets.sum(axis=1)
        return {"sufficient": sufficient.mean(), "minimal": minimal.mean()}, ""

    def _truth_table(self) -> tuple[Indices, Codes]:
        """The rule's, and each explained row's place in it."""
        inputs = self.dataset.inputs
        if inputs.truth_table is None and self.dataset.rule is None:
            raise NotSupported(
                "true pairs and sets need a rule, or rows that show every case of the relevant "
                "attributes"
            )
        if inputs.truth_table is None:
            raise NotSupported(
                f"true pairs and sets need a rule of at most {MAX_TRUTH_TABLE:,} different cases"
            )
        return inputs.truth_table, inputs.states(self.case.rows)

    def _error(self, explainer: AttributionMethod, found: Attributions, players: str) -> _Scored:
        output = compared_output(explainer, found)
        exact, traits = self._exact(output), explainer.traits
        notes = ["it is measured in the logit of the row's class"] if output == "logit" else []
        if traits.from_zero:
            notes.append("it starts from zeros, not from the training rows")
        elif found.background and found.background.kind == "centres":
            notes.append(
                f"it sums the training rows up in {len(found.background.rows)} cluster centres, "
                "whose error no budget removes; `summary=rows` uses the rows themselves"
            )
        if players == "column" and traits.perturbs and self.case.inputs.shape != exact.shape:
            notes.append("it perturbs columns, but the exact values are those of whole attributes")
        # A slope, since noise alone leaves that near 1.
        rises = exact.sum(axis=1)
        slope = found.values.sum(axis=1) @ rises / (rises @ rises)
        if not traits.built_in and not 1 / _OTHER_UNIT < slope < _OTHER_UNIT:
            mismatch = f"its values do not add up to the change in the {output}"
            if leaves_open(explainer, "output"):
                raise NotSupported(
                    f"{mismatch}, so their unit is unknown; give the function a parameter "
                    '`output="logit"` or `output="probability"`'
                )
            notes.append(mismatch)
        return {SHAPLEY_ERROR: shapley_error(found.values, exact)}, "; ".join(notes)

    def _exact(self, output: Output) -> Floats:
        case = self.case
        if output not in self._shapley:
            if not (affords_structure(case, output) or case.affordable(case.rows).all()):
                raise NotSupported("exact Shapley values cost too much for this table and model")
            method = Shapley(output=output)
            self._shapley[output] = method.explain(case, np.random.default_rng(0)).values
        return self._shapley[output]


def compared_output(explainer: AttributionMethod, found: Attributions) -> Output:
    """The output whose Shapley values an explainer's are compared with.

    Not whichever is closer, since a noisy estimate is always closer to the larger values.
    """
    return output_of(explainer, found) or explainer.traits.stated_output or "probability"


def leaves_open(explainer: AttributionMethod, parameter: str) -> bool:
    """Tell whether it is a user's function that lacks this parameter, so its meaning is a guess."""
    if not isinstance(explainer, FunctionExplainer):
        return False
    return parameter not in inspect.signature(explainer.function).parameters


def _rows(blank: Row, metrics: Iterable[str], score: Callable[[], _Scored]) -> list[Row]:
    try:
        return measured(blank, *score())
    except NotSupported as reason:
        return unmeasured(blank, metrics, "skipped", str(reason))
