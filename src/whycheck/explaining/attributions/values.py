"""Explains some rows of a user's model, and checks the answer against the model itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import joblib
import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, NotSupported, suggestion
from whycheck._parallel import ParallelConfig
from whycheck.explainers.base import (
    AttributionMethod,
    Attributions,
    Method,
    apply_explainer,
    output_of,
)
from whycheck.explainers.exact_interactions import ExactInteractions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.registry import resolve_explainers
from whycheck.explainers.shapley import Shapley, exact_output
from whycheck.explainers.shapley_interactions import ShapleyWithPairs
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.coded_model import (
    ModelAndRows,
    _outputs,
    additivity_miss,
    are_log_odds,
    cautions,
    class_name,
    output_name,
)
from whycheck.explaining.labels import table_of
from whycheck.games.case import Case
from whycheck.metrics.ranking import require_finite
from whycheck.models.model import LARGEST_LOG_ODDS, Output, Outputs
from whycheck.parsing.user_model import UserModel
from whycheck.plugins.calls import describe_failure
from whycheck.proofs.changes import smallest_changes
from whycheck.runs.task import rng_for
from whycheck.tables.table import Table

_ROWS_COMPARED, _ROWS_FOR_CAP = 100, 1_000
PREDICTED = "predicted"


@dataclass(frozen=True, eq=False)
class Explained:
    """Attributions, with what it takes to show them. It holds no model and no background."""

    table: Table
    """Only the levels of `rows` and `changed`."""
    model_outputs: Outputs
    class_names: tuple[str, ...]
    """The classes as people are told them."""
    rows: Codes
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
    changed: Codes | None
    """Each row after a smallest change that alters its class."""
    becomes: Indices | None
    """The real model's class for each of those."""
    are_smallest: bool
    """Whether the search for those changes was complete."""
    impossible_share: float | None
    notices: tuple[str, ...]

    def first(self, count: int) -> Self:
        """The same for only the first rows."""
        by_row = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        fewer: dict[str, Any] = {name: each[:count] for name, each in by_row.items()}
        return replace(self, **fewer)


def explain_rows(
    given: ModelAndRows,
    method: Any,
    target: Any,
    settings: ExplainSettings,
    progress: Callable[[int, int], None] | None = None,
) -> Explained:
    user, rows, players, seed = given.user, given.rows, settings.players, settings.seed
    explainer = _explainer(method)
    if settings.interactions:
        explainer = _with_pairs(explainer)
    if settings.output:
        _require_unit(user.outputs, settings.output)
        explainer = _measuring_in(settings.output, explainer)
    real, predicted = given.predict(rows)
    model = given.model.confirmed(rows, real)
    # Methods that measure in logits by default keep each class's own, as their papers do.
    is_asked = "output" in getattr(explainer, "model_fields_set", ())
    given = replace(given, model=model.with_log_odds() if is_asked else model)
    targets = _targets(user, predicted, target)
    if explainer.traits.finds_flips:
        targets = predicted
    parallel = ParallelConfig(settings.jobs or joblib.cpu_count(), progress)
    case, label = replace(given.case(rows, targets, seed), parallel=parallel), explainer.label
    notices = list(given.notices(rows, real))
    try:
        found, cost = apply_explainer(explainer, case, players, rng_for(seed, explainer.name))
        require_finite(found.values)
        if found.pairs is not None:
            require_finite(found.pairs)
        elif settings.interactions:
            raise NotSupported("it returned no values for pairs")
    except NotSupported as reason:
        if settings.interactions:
            raise InputError(f"`{label}` cannot give interactions here: {reason}.") from None
        raise NotSupported(f"`{label}` does not apply here: {reason}.") from None
    except Exception as error:
        raise InputError(f"`{label}` failed: {describe_failure(error)}") from error
    if found.exact or isinstance(explainer, Shapley):
        _require_additive(explainer, found, case, real)
    notices += [
        f"{label}: {each}." for each in cautions(explainer, found, case, real, cost, players)
    ]
    output = output_of(explainer, found)
    unit = "" if output is None else user.outputs.unit(output)
    outputs = _outputs(explainer, found, case, real)
    if unit == "logit":
        measure = _logits_called(given, real, outputs, targets)
    else:
        measure = unit and output_name(user)
    changed = smallest_changes(case, found.values) if explainer.traits.finds_flips else None
    table = table_of(user.table, rows if changed is None else np.vstack([rows, changed]))
    return Explained(
        table,
        user.outputs,
        class_names=tuple(class_name(user, n) for n in range(len(user.outputs.classes))),
        rows=table.codes[: len(rows)],
        method=label,
        unit=unit,
        measure=measure,
        is_mirrored=measure not in ("", "raw score") and _are_mirrored(real),
        values=found.values,
        pairs=found.pairs,
        errors=found.errors,
        pair_errors=found.pair_errors,
        exact=found.exact,
        exact_output=None if found.exact or players == "column" else exact_output(explainer, case),
        unread=given.model.unread,
        summary=(found.background.kind, len(found.background.rows)) if found.background else None,
        background_rows=len(given.training),
        is_weighted=given.weights is not None,
        base=np.full(len(rows), np.nan) if found.base is None else found.base,
        outputs=outputs,
        targets=targets,
        is_target_named=target is not None,
        predicted=predicted,
        changed=None if changed is None else table.codes[len(rows) :],
        becomes=None if changed is None else given.predict(changed)[1],
        are_smallest=not found.note,
        impossible_share=cost.get("impossible_share"),
        notices=tuple(notices),
    )


def _require_additive(
    explainer: AttributionMethod, found: Attributions, case: Case, real: Floats
) -> None:
    """Refuse Shapley values that miss the real model's output, since they cannot be right."""
    if additivity_miss(explainer, found, case, real):
        raise InputError(
            f"the values of `{explainer.label}` do not add up to the model's output, so the model "
            "gave a row different outputs in different calls. Make it repeatable."
        )


def _logits_called(given: ModelAndRows, real: Floats, outputs: Floats, targets: Indices) -> str:
    """`log-odds`, unless the logits are other numbers, such as those that go into a softmax."""
    some = slice(_ROWS_COMPARED)
    logits = given.model.predict(given.rows[some], "logit").copy()
    # A library's explainer may have read other logits than the model gives.
    logits[np.arange(len(logits)), targets[some]] = outputs[some]
    if not are_log_odds(logits, given.user.outputs, real[some]):
        return "raw score"
    of_background = given.model.predict(
        given.training[:: len(given.training) // _ROWS_FOR_CAP + 1], "logit"
    )
    sizes = np.abs(np.append(outputs, of_background))
    is_capped = np.isclose(sizes, LARGEST_LOG_ODDS, rtol=1e-9).any()
    return f"log-odds (capped at ±{LARGEST_LOG_ODDS:.1f})" if is_capped else "log-odds"


def _are_mirrored(real: Floats) -> bool:
    """Whether there are two outputs, and one falls as much as the other rises."""
    return real.shape[1] == 2 and bool(np.ptp(real.sum(axis=1)) <= 1e-3 * np.abs(real).max())


def _targets(user: UserModel, predicted: Indices, target: Any) -> Indices:
    if not user.outputs.has_classes and str(target) not in ("None", "1"):
        raise InputError(
            f"the model gives a number, so there is no class `{target}`. "
            "Leave the target out, or give a `threshold`."
        )
    if target is None:
        return np.ones_like(predicted) if len(user.outputs.classes) == 2 else predicted
    for position, name in enumerate(user.outputs.classes):
        if name == target or str(name) == str(target):
            return np.full_like(predicted, position)
    # After the classes, since one that has this name could not be asked for in any other way.
    if str(target) == PREDICTED:
        return predicted
    choices = (*user.outputs.classes, PREDICTED)
    raise InputError(f"`{target}` is not a class. {suggestion(str(target), choices)}")


def _explainer(method: Any) -> AttributionMethod:
    explainers = resolve_explainers([Shapley.name if method is None else method], own_model=True)
    if len(explainers) > 1:
        raise InputError(f"name one method, not {len(explainers)}. `audit` compares several.")
    return explainers[0]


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
