"""Explains some rows of a user's model, and checks the answer against the model itself."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, NotSupported, notify
from whycheck._parallel import ParallelConfig, core_count
from whycheck.explainers.base import (
    AttributionMethod,
    Attributions,
    Method,
    apply_explainer,
    output_of,
)
from whycheck.explainers.exact_shapley import ExactInteractions, ExactShapley
from whycheck.explainers.interventional import InterventionalShap, prepare_exact
from whycheck.explainers.registry import resolve_explainers
from whycheck.explainers.shapley import Shapley, affords_structure, exact_output
from whycheck.explainers.shapley_interactions import ShapleyWithPairs
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.coded_model import additivity_miss, cautions, row_logits, target_outputs
from whycheck.explaining.labels import table_of
from whycheck.explaining.obstacles import why_no_sum
from whycheck.explaining.prepared import Coding, PreparedModel, Request
from whycheck.explaining.units import (
    LOG_ODDS,
    RAW_SCORE,
    are_mirrored,
    class_name,
    find_target,
    has_log_odds,
    output_name,
    raw_name,
    raw_scores,
    score_name,
)
from whycheck.games.case import Case, of_outputs
from whycheck.metrics.ranking import require_finite
from whycheck.models.model import LARGEST_LOG_ODDS, Output, Outputs
from whycheck.parsing.decision import decision_cut
from whycheck.plugins.calls import describe_failure
from whycheck.proofs.changes import smallest_changes
from whycheck.runs.task import rng_for, seed_for
from whycheck.stats._means import estimate_mean
from whycheck.tables.discretizer import Rows
from whycheck.tables.schema import ByColumn
from whycheck.tables.table import Table

MARGIN = 1.96
"""Standard errors in a 95% margin."""
_ROWS_COMPARED, _ROWS_SAMPLED = 100, 1_000
_FEW_ROWS, _STEPS_A_SECOND = 100, 1e9


@dataclass(frozen=True, eq=False)
class Explained:
    """Attributions, with what it takes to show them. It holds no model and no background."""

    source: Rows
    """The rows, followed by any changed ones."""
    model_outputs: Outputs
    class_names: tuple[str, ...]
    """The classes as people are told them."""
    method: str
    unit: str
    """What the values are measured in, or empty."""
    measure: str
    """The unit as people are told it, such as `log-odds`."""
    is_mirrored: bool
    """Whether there are two classes, and a value toward one is minus that toward the other."""
    values: Floats
    errors: Floats | None
    pairs: Floats | None
    """Rows x pairs of attributes, in the order of `np.triu_indices`, where there are any."""
    pair_errors: Floats | None
    exact: bool
    exact_output: Output | None
    """Another output whose values would be exact, where these are estimates."""
    unread: str
    """Why the model's structure is not read; empty if it is."""
    obstacle: str
    """A sentence on why the output is no sum with exact values; empty if it is one."""
    summary: tuple[str, int] | None
    """The kind and size of the `Background` that the method used, where that is known."""
    background_rows: int
    """The number that the user gave, less any whose weight is 0."""
    is_weighted: bool
    base: Floats
    outputs: Floats
    cut_offs: tuple[float, ...]
    """For each of two classes, the output at which the prediction changes, if that is known."""
    targets: Indices
    is_target_named: bool
    predicted: Indices
    becomes: Indices | None
    """The real model's class for each of `changed`."""
    are_smallest: bool
    """Whether the search for those changes was complete."""
    impossible_share: float | None
    notices: tuple[str, ...]

    @cached_property
    def table(self) -> Table:
        """Only the levels of `rows` and `changed`."""
        return table_of(self.source.exact, self.source.exact.codes)

    @property
    def rows(self) -> Codes:
        return self.table.codes[: len(self.values)]

    @property
    def changed(self) -> Codes | None:
        """Each row after a smallest change that alters its class."""
        return None if self.becomes is None else self.table.codes[len(self.values) :]

    @property
    def by_size(self) -> Indices:
        """The attributes by the mean size of their values, largest first."""
        return np.argsort(-np.abs(self.values).mean(axis=0), kind="stable")

    @property
    def known_errors(self) -> Floats:
        return np.zeros_like(self.values) if self.errors is None else self.errors

    def importance(self) -> pd.DataFrame:
        """Return each attribute's mean absolute value, with a 95% interval over rows."""
        sizes = np.abs(self.values)
        mean, spread = sizes.mean(axis=0), np.array([estimate_mean([n]).margin for n in sizes.T])
        # The mean error bounds that of the mean, even where rows share their draws.
        margin = spread + MARGIN * self.known_errors.mean(axis=0)
        return pd.DataFrame({"mean": mean, "low": (mean - margin).clip(0), "high": mean + margin})

    def without_background(self) -> Self:
        return replace(self, source=Rows.of(self.table, self.table.codes))

    def first(self, count: int) -> Self:
        """Return the same for only the first rows."""
        by_row = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        fewer: dict[str, Any] = {name: each[:count] for name, each in by_row.items()}
        is_kept = np.arange(len(self.source)) % len(self.values) < count
        return replace(self, source=self.source[is_kept], **fewer)


class _Question(NamedTuple):
    """What a call asks of any rows: the values of one method, toward one class."""

    explainer: AttributionMethod
    target: int | None
    """None for each row's own class."""

    @classmethod
    def of(
        cls, prepared: PreparedModel, method: Any, target: Any, settings: ExplainSettings
    ) -> Self:
        outputs = prepared.checked.user.outputs
        explainer, position = _method(method, settings), target_position(outputs, target)
        if settings.output == "logit" and not has_log_odds(outputs):
            raise _no_log_odds(outputs)
        return cls(explainer, None if explainer.traits.finds_flips else position)

    def case(self, coding: Coding) -> Case:
        """Return a case of no rows, whose model has the method's output."""
        output = self.explainer.traits.output
        # By default each class has its own logit, and it always has its own raw score.
        is_asked = "output" in getattr(self.explainer, "model_fields_set", ())
        case = coding.case(with_log_odds=is_asked and output != "raw")
        if output == "raw" and _raw_sample(case) is None:
            raise InputError(
                "the model has no raw score that whycheck knows."
                f"{why_no_sum(case.model, output, coding.given.user)} "
                "Leave the output out, or pass a function that gives the score."
            )
        return case

    def targets(self, count: int, predict: Callable[[], Indices]) -> Indices:
        return predict() if self.target is None else np.full(count, self.target)


@dataclass(frozen=True, eq=False)
class ExactValues:
    """Gives the default method's values alone, without asking the model, where it is trees."""

    question: _Question
    coding: Coding
    solver: InterventionalShap

    @classmethod
    def prepare(
        cls, prepared: PreparedModel, target: Any, settings: ExplainSettings
    ) -> Self | None:
        """Work out the leaf tables, if the default method reads them even for a single row."""
        question = _Question.of(prepared, None, target, settings)
        if (coding := prepared.by_threshold) is None:
            return None
        case, output = question.case(coding), settings.output or "probability"
        if not affords_structure(case.of_rows(case.training[:1], np.zeros(1, np.int64)), output):
            return None
        return cls(question, coding, prepare_exact(case, output))

    @cached_property
    def quick_rows(self) -> int:
        """So many rows surely take under a second, even against trees whose tables are not kept."""
        return _FEW_ROWS if self.solver.tables.steps(_FEW_ROWS) < _STEPS_A_SECOND else 0

    def of(self, columns: ByColumn) -> Floats | None:
        """Return the rows' values, or None if one of them has a value that has no code."""
        if (rows := self.coding.discretizer.encode(columns)) is None:
            return None
        for notice in self.coding.notices.about_rows(rows.codes):
            notify(notice)
        targets = self.question.targets(len(rows), lambda: self.coding.classes(rows.codes))
        return self.solver.solve(rows.codes, targets, ParallelConfig(core_count()))[0]


def explain_rows(
    request: Request,
    method: Any,
    target: Any,
    settings: ExplainSettings,
    progress: Callable[[int, int], None] | None = None,
) -> Explained:
    """Explain the rows with a method, which is by default `shapley`."""
    question = _Question.of(request.prepared, method, target, settings)
    explainer, user, players = question.explainer, request.prepared.checked.user, settings.players
    by_threshold = players == "attribute" and _needs_no_values(explainer)
    # Nearly every row brings a ratio new values, and the thresholds would be found again.
    by_threshold &= not request.prepared.structure.has_joint_columns
    coding, rows, real, predicted = request.code(by_threshold=by_threshold)
    # Only the background has shown that a function's score lies between 0 and 1.
    needs_probability = explainer.traits.output == "logit" and user.outputs.score_is_probability
    if needs_probability and not 0 <= real.min() <= real.max() <= 1:
        raise _no_log_odds(user.outputs)
    targets, label = question.targets(len(rows), lambda: predicted), explainer.label
    parallel = ParallelConfig(settings.jobs or core_count(), progress)
    seed = seed_for(settings.seed, "background")
    case = question.case(coding).anew(rows.codes, targets, seed, parallel)
    notices = list(coding.notices.about(rows.codes, (real, predicted)))
    found, cost = _apply(explainer, case, settings)
    if found.exact or isinstance(explainer, Shapley):
        _require_additive(explainer, found, case, real)
    notices += [
        f"{label}: {each}." for each in cautions(explainer, found, case, real, cost, players)
    ]
    output = output_of(explainer, found)
    unit = "" if output is None else user.outputs.unit(output)
    outputs = target_outputs(explainer, found, case, real)
    measure = _logits_called(case, real, outputs) if unit == "logit" else unit and output_name(user)
    is_mirrored = measure not in ("", RAW_SCORE) and are_mirrored(real)
    if unit == "raw" and (sample := _raw_sample(case)):
        measure, is_mirrored = raw_name(user, *sample), are_mirrored(sample[0])
    becomes = None
    if explainer.traits.finds_flips:
        changed = Rows.of(coding.given.user.table, smallest_changes(case, found.values))
        rows = rows.followed_by([changed.codes], [changed.numbers])
        becomes = coding.given.predict(changed.codes)[1]
    return Explained(
        rows,
        user.outputs,
        class_names=tuple(class_name(user, n) for n in range(len(user.outputs.classes))),
        method=label,
        unit=unit,
        measure=measure,
        is_mirrored=is_mirrored,
        values=found.values,
        pairs=found.pairs,
        errors=found.errors,
        pair_errors=found.pair_errors,
        exact=found.exact,
        exact_output=None if found.exact or players == "column" else exact_output(explainer, case),
        unread=case.model.unread,
        obstacle=why_no_sum(case.model, output or "probability", user),
        summary=(found.background.kind, len(found.background.rows)) if found.background else None,
        background_rows=len(case.training),
        is_weighted=coding.given.weights is not None,
        base=np.full(len(targets), np.nan) if found.base is None else found.base,
        outputs=outputs,
        cut_offs=_cut_offs(case, measure, real, predicted) if is_mirrored else (),
        targets=targets,
        is_target_named=target is not None,
        predicted=predicted,
        becomes=becomes,
        are_smallest=not found.note,
        impossible_share=cost.get("impossible_share"),
        notices=tuple(notices),
    )


def prepare_estimates(prepared: PreparedModel, settings: ExplainSettings) -> None:
    """Work out the tables of the default method's control variates."""
    question = _Question.of(prepared, None, None, settings)
    assert isinstance(question.explainer, Shapley)
    question.explainer.prepare_estimates(question.case(prepared.for_values))


def _apply(
    explainer: AttributionMethod, case: Case, settings: ExplainSettings
) -> tuple[Attributions, dict[str, float]]:
    """Run the method, and turn whatever goes wrong into an error that names it."""
    try:
        found, cost = apply_explainer(
            explainer, case, settings.players, rng_for(settings.seed, explainer.name)
        )
        require_finite(found.values)
        if found.pairs is not None:
            require_finite(found.pairs)
        elif settings.interactions:
            raise NotSupported("it returned no values for pairs")
    except NotSupported as reason:
        if settings.interactions:
            raise InputError(
                f"`{explainer.label}` cannot give interactions here: {reason}."
            ) from None
        raise NotSupported(f"`{explainer.label}` does not apply here: {reason}.") from None
    except Exception as error:
        raise InputError(f"`{explainer.label}` failed: {describe_failure(error)}") from error
    return found, cost


def _needs_no_values(explainer: AttributionMethod) -> bool:
    """Tell whether the method only mixes real rows, so that bins are as good as values."""
    is_exact = isinstance(explainer, ExactShapley) and explainer.summary != "kmeans"
    return is_exact or isinstance(explainer, Shapley)


def _require_additive(
    explainer: AttributionMethod, found: Attributions, case: Case, real: Floats
) -> None:
    """Refuse Shapley values that miss the real model's output, since they cannot be right."""
    if additivity_miss(explainer, found, case, real):
        raise InputError(
            f"the values of `{explainer.label}` do not add up to the model's output, so the model "
            "gave a row different outputs in different calls. Make it repeatable."
        )


def _cut_offs(case: Case, measure: str, real: Floats, predicted: Indices) -> tuple[float, ...]:
    """Return the output toward each of two classes, in this measure, at which `predict` changes."""
    assert case.user is not None
    user, cut = case.user, None
    is_known = user.deciding is user or user.steps.threshold is not None or not case.model.unread
    if user.outputs.has_classes and is_known:
        with suppress(NotSupported):
            cut = decision_cut(user)
            cut = 0.5 * (user.outputs.kind != "margin") if cut is None else cut
    if cut is None or ((real[:, 1] > cut) != predicted)[real[:, 1] != cut].any():
        return ()
    both = np.array([real[0].sum() - cut, cut])
    if measure.startswith(LOG_ODDS):
        return tuple(user.outputs.rescaled(both, "logit"))
    return tuple(both) if measure == output_name(user) else ()


def _logits_called(case: Case, real: Floats, outputs: Floats) -> str:
    """Name the logits: log-odds, unless they are other numbers, such as those before a softmax."""
    some = slice(_ROWS_COMPARED)
    logits = case.shared(row_logits)[some].copy()
    # A library's explainer may have read other logits than the model gives.
    logits[np.arange(len(logits)), case.targets[some]] = outputs[some]
    name = score_name(logits, case.model.outputs, real[some])
    may_be_capped = name == LOG_ODDS and not case.model.as_sum("logit")
    if may_be_capped and (_is_capped(outputs) or _has_capped_rows(case)):
        return f"{LOG_ODDS} (capped at ±{LARGEST_LOG_ODDS:.1f})"
    return name


@of_outputs
def _has_capped_rows(case: Case) -> bool:
    return _is_capped(case.model.predict(some_background(case), "logit"))


@of_outputs
def _raw_sample(case: Case) -> tuple[Floats, Floats] | None:
    """Return the raw scores of some background rows, and their outputs, if there are any."""
    raw = raw_scores(case.model, rows := some_background(case))
    return None if raw is None else (raw, case.model.predict(rows))


def some_background(case: Case) -> Codes:
    """Take up to a thousand of the background's rows, evenly spread."""
    return case.training[:: len(case.training) // _ROWS_SAMPLED + 1]


def _is_capped(logits: Floats) -> bool:
    return bool(np.isclose(abs(logits), LARGEST_LOG_ODDS, rtol=1e-9).any())


def target_position(outputs: Outputs, target: Any) -> int | None:
    """Return the position of the class to explain, or None for each row's own."""
    if target is None or (not outputs.has_classes and str(target) == "1"):
        return 1 if len(outputs.classes) == 2 else None
    position = find_target(outputs, target, "the target")
    return position if isinstance(position, int) else None


def _method(method: Any, settings: ExplainSettings) -> AttributionMethod:
    method = Shapley() if method is None else method
    explainers = (
        [method] if isinstance(method, Shapley) else resolve_explainers([method], own_model=True)
    )
    if len(explainers) > 1:
        raise InputError(f"name one method, not {len(explainers)}. `audit` compares several.")
    explainer = _with_pairs(explainers[0]) if settings.interactions else explainers[0]
    return _measuring_in(settings.output, explainer) if settings.output else explainer


def _with_pairs(explainer: AttributionMethod) -> AttributionMethod:
    """Return the explainer that also gives pairs. A user's own may return some by itself."""
    if isinstance(explainer, Shapley):
        return ShapleyWithPairs(**explainer.model_dump(exclude_unset=True))
    if isinstance(explainer, ExactShapley):
        return ExactInteractions(**explainer.model_dump(exclude_unset=True))
    if explainer.traits.built_in or explainer.traits.package:
        raise InputError(
            f"`{explainer.label}` gives no interactions. Leave the method out, or use "
            f"`{Shapley.name}` or `{ExactInteractions.name}`."
        )
    return explainer


def _no_log_odds(outputs: Outputs) -> InputError:
    gives = f"a {outputs.kind}" if outputs.has_classes else "a quantity"
    return InputError(
        f"the model gives {gives}, not a probability, so it has no log-odds. Leave the output "
        "out, to explain it in its own units; or, for its sum before a log link, give `raw`."
    )


def _measuring_in(output: Output, explainer: AttributionMethod) -> AttributionMethod:
    """Return the explainer with its `output` setting changed to this one."""
    if isinstance(explainer, Method) and "output" in type(explainer).model_fields:
        if "output" in explainer.model_fields_set and explainer.traits.output != output:
            raise InputError(
                f"the output is given as `{output}`, and in the method's settings as "
                f"`{explainer.traits.output}`. Give it once."
            )
        return explainer.model_copy(update={"output": output})
    if explainer.traits.built_in and explainer.traits.output == output:
        return explainer
    raise InputError(
        f"`{explainer.label}` has no choice of output, so it cannot be set to `{output}`. "
        f"Leave the output out, or use a method that has one, such as `{Shapley.name}`."
    )
