"""Explains some rows of a user's model, and checks the answer against the model itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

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
from whycheck.explainers.exact_interactions import ExactInteractions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.interventional import InterventionalShap, prepare_exact
from whycheck.explainers.registry import resolve_explainers
from whycheck.explainers.shapley import Shapley, affords_structure, exact_output
from whycheck.explainers.shapley_interactions import ShapleyWithPairs
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.coded_model import additivity_miss, cautions, row_logits, target_outputs
from whycheck.explaining.labels import table_of
from whycheck.explaining.prepared import Coding, PreparedModel, Request
from whycheck.explaining.units import (
    LOG_ODDS,
    RAW_SCORE,
    are_mirrored,
    class_name,
    find_class,
    output_name,
    score_name,
)
from whycheck.games.case import Case, of_outputs
from whycheck.metrics.ranking import require_finite
from whycheck.models.model import LARGEST_LOG_ODDS, Output, Outputs
from whycheck.plugins.calls import describe_failure
from whycheck.proofs.changes import smallest_changes
from whycheck.runs.task import rng_for, seed_for
from whycheck.tables.discretizer import Rows
from whycheck.tables.schema import ByColumn
from whycheck.tables.table import Table

_ROWS_COMPARED, _ROWS_FOR_CAP = 100, 1_000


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
    summary: tuple[str, int] | None
    """The kind and size of the `Background` that the method used, where that is known."""
    background_rows: int
    """The number that the user gave, less any whose weight is 0."""
    is_weighted: bool
    base: Floats
    outputs: Floats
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

    def without_background(self) -> Self:
        return replace(self, source=Rows.of(self.table, self.table.codes))

    def first(self, count: int) -> Self:
        """Return the same for only the first rows."""
        by_row = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        fewer: dict[str, Any] = {name: each[:count] for name, each in by_row.items()}
        return replace(
            self,
            source=self.source[np.arange(len(self.source)) % len(self.values) < count],
            **fewer,
        )


@dataclass(frozen=True, eq=False)
class ExactValues:
    """The steps of `explain_rows` that give the values alone, where they come from trees."""

    coding: Coding
    solver: InterventionalShap
    target: int | None
    """None for each row's own class."""

    @classmethod
    def prepare(
        cls, prepared: PreparedModel, target: Any, settings: ExplainSettings
    ) -> Self | None:
        """Work out the leaf tables, if the default method reads them even for a single row."""
        method, coding = (
            _method(None, prepared.checked.user.outputs, settings),
            prepared.by_threshold,
        )
        if coding is None:
            return None
        case, output = coding.case(with_log_odds=_has_output(method)), method.traits.output
        assert output is not None
        if not affords_structure(case.of_rows(case.training[:1], np.zeros(1, np.int64)), output):
            return None
        return cls(coding, prepare_exact(case, output), _target(coding.given.user.outputs, target))

    def of(self, columns: ByColumn) -> Floats | None:
        """Return the rows' values, or None if one of them has a value that has no code."""
        if (rows := self.coding.discretizer.encode(columns)) is None:
            return None
        codes = rows.codes
        for notice in self.coding.notices.about_rows(codes):
            notify(notice)
        targets = (
            self.coding.classes(codes) if self.target is None else np.full(len(codes), self.target)
        )
        return self.solver.solve(codes, targets, ParallelConfig(core_count()))[0]


def explain_rows(
    request: Request,
    method: Any,
    target: Any,
    settings: ExplainSettings,
    progress: Callable[[int, int], None] | None = None,
) -> Explained:
    """Explain the rows with a method, which is by default `shapley`."""
    user, players, seed = request.prepared.checked.user, settings.players, settings.seed
    explainer, position = _method(method, user.outputs, settings), _target(user.outputs, target)
    by_threshold = players == "attribute" and _needs_no_values(explainer)
    coding, rows, real, predicted = request.code(by_threshold=by_threshold)
    if (
        explainer.traits.output == "logit"
        and user.outputs.score_is_probability
        and not 0 <= real.min() <= real.max() <= 1
    ):
        _require_unit(replace(user.outputs, score_is_probability=False), "logit")
    is_own = position is None or explainer.traits.finds_flips
    targets = predicted if is_own else np.full(len(rows), position)
    parallel = ParallelConfig(settings.jobs or core_count(), progress)
    case = coding.case(with_log_odds=_has_output(explainer))
    case, label = (
        case.anew(rows.codes, targets, seed_for(seed, "background"), parallel),
        explainer.label,
    )
    notices = list(coding.notices.about(rows.codes))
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
    becomes = None
    if explainer.traits.finds_flips:
        changed = Rows.of(coding.given.user.table, smallest_changes(case, found.values))
        rows, becomes = (
            rows.followed_by([changed.codes], [changed.numbers]),
            coding.given.predict(changed.codes)[1],
        )
    return Explained(
        rows,
        user.outputs,
        class_names=tuple(class_name(user, n) for n in range(len(user.outputs.classes))),
        method=label,
        unit=unit,
        measure=measure,
        is_mirrored=measure not in ("", RAW_SCORE) and are_mirrored(real),
        values=found.values,
        pairs=found.pairs,
        errors=found.errors,
        pair_errors=found.pair_errors,
        exact=found.exact,
        exact_output=None if found.exact or players == "column" else exact_output(explainer, case),
        unread=case.model.unread,
        summary=(found.background.kind, len(found.background.rows)) if found.background else None,
        background_rows=len(case.training),
        is_weighted=coding.given.weights is not None,
        base=np.full(len(targets), np.nan) if found.base is None else found.base,
        outputs=outputs,
        targets=targets,
        is_target_named=target is not None,
        predicted=predicted,
        becomes=becomes,
        are_smallest=not found.note,
        impossible_share=cost.get("impossible_share"),
        notices=tuple(notices),
    )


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


def _has_output(explainer: AttributionMethod) -> bool:
    """Tell whether an output was asked for. By default, each class has its own logit."""
    return "output" in getattr(explainer, "model_fields_set", ())


def _require_additive(
    explainer: AttributionMethod, found: Attributions, case: Case, real: Floats
) -> None:
    """Refuse Shapley values that miss the real model's output, since they cannot be right."""
    if additivity_miss(explainer, found, case, real):
        raise InputError(
            f"the values of `{explainer.label}` do not add up to the model's output, so the model "
            "gave a row different outputs in different calls. Make it repeatable."
        )


def _logits_called(case: Case, real: Floats, outputs: Floats) -> str:
    """Name the logits: log-odds, unless they are other numbers, such as those before a softmax."""
    some = slice(_ROWS_COMPARED)
    logits = case.shared(row_logits)[some].copy()
    # A library's explainer may have read other logits than the model gives.
    logits[np.arange(len(logits)), case.targets[some]] = outputs[some]
    name = score_name(logits, case.model.outputs, real[some])
    if (
        name == LOG_ODDS
        and not case.model.as_sum("logit")
        and (_is_capped(outputs) or _has_capped_rows(case))
    ):
        return f"{LOG_ODDS} (capped at ±{LARGEST_LOG_ODDS:.1f})"
    return name


@of_outputs
def _has_capped_rows(case: Case) -> bool:
    return _is_capped(
        case.model.predict(case.training[:: len(case.training) // _ROWS_FOR_CAP + 1], "logit")
    )


def _is_capped(logits: Floats) -> bool:
    return bool(np.isclose(abs(logits), LARGEST_LOG_ODDS, rtol=1e-9).any())


def _target(outputs: Outputs, target: Any) -> int | None:
    """Return the position of the class to explain, or None for each row's own."""
    if target is None or (not outputs.has_classes and str(target) == "1"):
        return 1 if len(outputs.classes) == 2 else None
    position = find_class(outputs, target, "the target")
    return position if isinstance(position, int) else None


def _method(method: Any, outputs: Outputs, settings: ExplainSettings) -> AttributionMethod:
    explainers = [Shapley()] if method is None else resolve_explainers([method], own_model=True)
    if len(explainers) > 1:
        raise InputError(f"name one method, not {len(explainers)}. `audit` compares several.")
    explainer = _with_pairs(explainers[0]) if settings.interactions else explainers[0]
    if settings.output:
        _require_unit(outputs, settings.output)
        return _measuring_in(settings.output, explainer)
    return explainer


def _with_pairs(explainer: AttributionMethod) -> AttributionMethod:
    """The explainer that gives this one's values, and pairs. A user's own may return some."""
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


def _require_unit(outputs: Outputs, output: Output) -> None:
    if output == "logit" and outputs.unit(output) != "logit":
        gives = f"a {outputs.kind}" if outputs.has_classes else "a quantity"
        raise InputError(
            f"the model gives {gives}, not a probability, so it has no log-odds. "
            "Leave the output out, to explain it in its own units."
        )


def _measuring_in(output: Output, explainer: AttributionMethod) -> AttributionMethod:
    """The explainer with its `output` setting changed to this one."""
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
