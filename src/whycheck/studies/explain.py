"""Explains some rows of a user's model, and checks the answer against the model itself."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, NotSupported, listed, suggestion
from whycheck.explainers.applying import apply_explainer, background_of, base_values, output_of
from whycheck.explainers.case import Case, Explainer
from whycheck.explainers.columns import Players
from whycheck.explainers.exact_shapley import ExactShapley, is_cheap
from whycheck.explainers.flips import smallest_changes
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.explainers.minimal_flips import MinimalFlips
from whycheck.explainers.registry import resolve_explainers
from whycheck.explainers.subject import Subject
from whycheck.metrics.local_fidelity import additivity_error
from whycheck.metrics.ranking import require_finite
from whycheck.models.own.native import Native
from whycheck.plugins.calls import contained, describe_failure
from whycheck.runs.seeds import rng_for, seed_for
from whycheck.studies.settings import Settings, Texts
from whycheck.tables.table import Table

_ADDITIVITY_TOLERANCE = 1e-3
_FAIR_SHARE = 0.02


class ModelDetails(Settings):
    """What a user's frame and model do not say for themselves."""

    groups: dict[str, Texts] = Field(default_factory=dict)
    numeric: Texts | None = None
    threshold: float | None = Field(default=None, allow_inf_nan=False)
    players: Players = "attribute"

    def details(self) -> dict[str, Any]:
        return self.model_dump(include={"groups", "numeric", "threshold"})


class ExplainSettings(ModelDetails):
    study: ClassVar[str] = "explain"
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True, eq=False)
class Explained:
    native: Native
    rows: Codes
    method: str
    unit: str
    """What the values are measured in, or empty."""
    values: Floats
    errors: Floats | None
    base: Floats
    outputs: Floats
    targets: Indices
    predicted: Indices
    changed: Codes | None
    """Each row after a smallest change that alters its class."""
    impossible_share: float | None
    notices: tuple[str, ...]


def seeded_case(subject: Subject, rows: Codes, targets: Indices, seed: int) -> Case:
    return subject.case(rows, targets, seed_for(seed, "background"))


def explain_rows(
    subject: Subject, method: Any, target: Any, players: Players, seed: int
) -> Explained:
    native, rows = subject.native, subject.rows
    real, predicted = subject.predict(rows)
    targets = _targets(native, predicted, target)
    case = seeded_case(subject, rows, targets, seed)
    case.detailed = True
    explainer = _explainer(method, case, players)
    label = explainer.name if method is None else explainer.label
    if isinstance(explainer, MinimalFlips):
        targets = case.targets = predicted
    notices = list(subject.notices(rows))
    try:
        with contained(seed):
            found, cost = apply_explainer(explainer, case, players, rng_for(seed, explainer.name))
        require_finite(found.values)
    except NotSupported as reason:
        raise NotSupported(f"`{label}` does not apply here: {reason}.") from None
    except Exception as error:
        raise InputError(f"`{label}` failed: {describe_failure(error)}") from error
    output, base = output_of(explainer, found), base_values(explainer, found, case)
    base = np.full(len(rows), np.nan) if base is None else base
    outputs = (case.queries.at(rows, output) if output == "logit" else real)[
        np.arange(len(rows)), targets
    ]
    # A library's logits may have an offset or scale of their own, and its adapter has checked them.
    if found.output == "logit":
        outputs = base + found.values.sum(axis=1)
    gap = additivity_error(found.values, base, outputs).max()
    if explainer.additive and gap > _ADDITIVITY_TOLERANCE * max(1, np.abs(outputs).max()):
        notices.append(
            f"The base value and attributions miss the model's output by up to {gap:.3g}, though "
            f"those of {label} should add up to it. Do not rely on them."
        )
    if players == "attribute" and (blind := _lost_in_summary(explainer, case)):
        notices.append(
            f"The background is summarised by cluster centres that all have {listed(blind, 5)}, so "
            "those levels get 0 whatever the model makes of the rarer ones. For more centres, "
            f"use method={explainer.name}(background=200)."
        )
    if found.note:
        notices.append(f"{label}: {found.note}.")
    if players == "column" and (share := cost.get("impossible_share")):
        notices.append(f"{share:.0%} of the rows that the model was asked about are impossible.")
    kind = native.call.kind
    return Explained(
        native,
        rows,
        label,
        unit="" if output is None else output if kind == "probability" else kind,
        values=found.values,
        errors=found.errors,
        base=base,
        outputs=outputs,
        targets=targets,
        predicted=predicted,
        changed=smallest_changes(case, found.values)
        if isinstance(explainer, MinimalFlips)
        else None,
        impossible_share=cost.get("impossible_share"),
        notices=tuple(notices),
    )


def _lost_in_summary(explainer: Explainer, case: Case) -> list[str]:
    """Levels that every centre has, though a fair share of the background does not."""
    background, table = background_of(explainer, case), Table(case.attributes, case.training)
    if background is None:
        return []
    first = background.rows[0]
    lost = (background.rows == first).all(axis=0) & (
        (case.training != first).mean(axis=0) >= _FAIR_SHARE
    )
    levels = table.to_names(first[None])[0]
    return [f"{table.names[n]}={levels[n]}" for n in np.flatnonzero(lost)]


def _targets(native: Native, predicted: Indices, target: Any) -> Indices:
    if target is None:
        # A score is explained as it is, and a higher one speaks for class 1.
        return np.ones_like(predicted) if native.call.kind == "score" else predicted
    for position, name in enumerate(native.call.classes):
        if name == target or str(name) == str(target):
            return np.full_like(predicted, position)
    raise InputError(f"`{target}` is not a class. {suggestion(str(target), native.call.classes)}")


def _explainer(method: Any, case: Case, players: Players) -> Explainer:
    if method is None:
        is_exact = players == "attribute" and is_cheap(case)
        # The budget is for all rows together, and their number must not change the method.
        return ExactShapley(budget=2**62) if is_exact else KernelShap()
    explainers = resolve_explainers([method], own_model=True)
    if len(explainers) > 1:
        raise InputError(f"name one method, not {len(explainers)}. `audit` compares several.")
    return explainers[0]
