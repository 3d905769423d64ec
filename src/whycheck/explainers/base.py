"""What an explainer is, and how one is run: with its cost, its base values and its cautions."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import NotSupported, listed
from whycheck._settings import Players
from whycheck.games.background import Background
from whycheck.games.case import Case, column_case, of_outputs
from whycheck.games.game import differing
from whycheck.models.model import Output
from whycheck.plugins.specs import labelled
from whycheck.shapley.pairs import sum_by_attribute_pair
from whycheck.tables.table import Table, sum_by_attribute

_FAIR_SHARE = 0.02
_DRAWS_IN_TAIL, _DRAWS_IF_BALANCED = 26, 600
_UNCONTROLLED = 0.25


@dataclass(frozen=True, eq=False)
class Attributions:
    values: Floats
    """Rows x attributes, signed toward each row's target."""
    note: str = ""
    base: Floats | None = None
    """What each row's values start from, where it is not the background's or zero's output."""
    output: Output | None = None
    """What they add up to, where only the case decides it."""
    errors: Floats | None = None
    """Standard errors against the method's values for the whole background, where known."""
    background: Background | None = None
    """What absent attributes were taken from; where rows have their own samples, one of those."""
    exact: bool = False
    """Whether these are the exact Shapley values for the whole background."""
    magnitudes: bool = False
    """Whether each is a sum of its columns' absolute values."""
    pairs: Floats | None = None
    """Rows x pairs of attributes, in the order of `np.triu_indices`: how much each interacts."""
    pair_errors: Floats | None = None
    """As `errors`, for the pairs."""
    sets: Mask | None = None
    """Rows x attributes: the set that explains each row, such as an anchor."""
    has_values: bool = True
    """False if there are only pairs or sets, and `values` means nothing."""

    def by_attribute(self, owners: Indices) -> Self:
        """Add up what was found for columns. Those of an attribute need not be adjacent."""
        adjacent = np.argsort(owners, kind="stable")

        def total(by_column: Floats) -> Floats:
            return sum_by_attribute(by_column[:, adjacent], owners[adjacent])

        pairs = None if self.pairs is None else sum_by_attribute_pair(self.pairs, owners)
        sets = None if self.sets is None else total(self.sets.astype(np.float64)) > 0
        summed = replace(self, values=total(self.values), pairs=pairs, sets=sets)
        return replace(summed, errors=None, pair_errors=None, exact=False)


@dataclass(frozen=True)
class Traits:
    """What an explainer declares about itself, so that nobody need test its class."""

    built_in: bool = False
    """Whether it is whycheck's own. Any other is fingerprinted, and held to a run's time-out."""
    perturbs: bool = True
    """Whether it matters if the players are attributes or columns."""
    additive: bool = False
    """Whether a row's base value and attributions should add up to its output."""
    from_zero: bool = False
    """Whether it measures inputs against a baseline of zeros."""
    output: Output | None = None
    """What its attributions are measured in, where that is known beforehand."""
    stated_output: Output | None = None
    """What a user's function says that it explains, by a parameter `output` of its own."""
    finds_flips: bool = False
    """Whether its values are the model's minimal-flip scores."""
    package: str = ""
    """The library that it runs, which is imported before the clock starts."""
    nameable: bool = True
    """Whether its label would find it again, which that of a function passed as such does not."""


class AttributionMethod(Protocol):
    @property
    def name(self) -> str:
        """Seeds the explainer, so two settings of one method draw the same random numbers."""

    @property
    def label(self) -> str:
        """The name in results, with any changed settings."""

    @property
    def traits(self) -> Traits: ...

    def fingerprint(self) -> str:
        """Changes when the explainer does, so that a run is not resumed with another."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions: ...


class Method(BaseModel):
    """A built-in explainer. Its fields are its settings, and its docstring is shown by `list`.

    Whatever it draws at random must serve every row, or come from `Case.row_seeds`, so that a
    row's attributions do not depend on which other rows are explained with it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
    name: ClassVar[str]
    perturbs: ClassVar[bool] = False
    additive: ClassVar[bool] = False
    finds_flips: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return labelled(self.name, self.model_dump(exclude_defaults=True))

    @property
    def traits(self) -> Traits:
        from_zero = getattr(self, "baseline", None) == "zero"
        usual: Output | None = "logit" if from_zero else None
        return Traits(
            built_in=True,
            perturbs=self.perturbs,
            additive=self.additive,
            from_zero=from_zero,
            output=getattr(self, "output", usual),
            finds_flips=self.finds_flips,
        )

    def fingerprint(self) -> str:
        return self.model_dump_json()

    @abstractmethod
    def explain(self, case: Case, rng: np.random.Generator) -> Attributions: ...


def known_exactly(values: Floats, whole: Background, pairs: Floats | None = None) -> Attributions:
    """Return Shapley values, and any pairs, that are exact for the whole background."""
    exact = Attributions(values, errors=np.zeros(values.shape), background=whole, exact=True)
    if pairs is None:
        return exact
    return replace(exact, pairs=pairs, pair_errors=np.zeros(pairs.shape))


def estimated(
    case: Case,
    background: Background,
    output: Output,
    values: Floats,
    variances: Floats,
    *,
    adds_up: bool,
    draws: int = 0,
    controlled: Mask | None = None,
) -> Attributions:
    """Estimates of values for the whole background, with their standard errors.

    `draws` counts what was sampled, if not the background's rows. With control variates,
    `controlled` marks the values whose draws moved the model's own output.

    Only a user's model has been asked about the whole background, which both steps here need.
    Cluster centres are no sample of it, so nothing can be said of their error.
    """
    if not case.sampler.predict or background.kind == "centres":
        return Attributions(values, background=background)
    own, in_play = case.queries.at(case.rows, output), _in_play(case)
    rises = _rises(case, own, output)
    if adds_up and background.kind == "sample":
        # The sample's mean output misses the base by a little, most likely where it is least sure.
        doubts = (variances + np.finfo(float).tiny) * in_play
        shares = doubts / np.where(in_play.any(axis=1), doubts.sum(axis=1), 1)[:, None]
        values = values + shares * (rises - values.sum(axis=1, keepdims=True))
    errors = _standard_errors(case, background, output, own, variances, draws, controlled)
    return Attributions(values, errors=errors * in_play, background=background)


def pair_errors(
    case: Case, background: Background, output: Output, variances: Floats
) -> Floats | None:
    """The standard errors of estimates for pairs, where `estimated` has them for attributes."""
    if not case.sampler.predict or background.kind == "centres":
        return None
    own, in_play = case.queries.at(case.rows, output), _in_play(case)
    first, second = np.triu_indices(case.rows.shape[1], 1)
    errors = _standard_errors(case, background, output, own, variances)
    return np.asarray(errors * (in_play[:, first] & in_play[:, second]))


def _in_play(case: Case) -> Mask:
    """Rows x attributes: those whose values are not known to be 0."""
    return differing(case, (case.thinned_from or case).whole) & case.used


def _rises(case: Case, own: Floats, output: Output) -> Floats:
    """As a column: how far each row's own output lies above the background's mean."""
    return (own - case.mean_output(output))[np.arange(len(own)), case.targets][:, None]


def _standard_errors(
    case: Case,
    background: Background,
    output: Output,
    own: Floats,
    variances: Floats,
    draws: int = 0,
    controlled: Mask | None = None,
) -> Floats:
    each, rises = np.arange(len(own)), _rises(case, own, output)
    lowest, highest, spread = _ranges(case, output)
    # Draws that all agree do not show that the rest would: one more might have moved the output.
    errors, moves = np.sqrt(variances), np.sqrt(rises**2 + spread[case.targets, None])
    if background.kind == "sample":
        # A missed row might have moved it across its whole range. A long tail's range would swamp
        # every value, so there it counts only where the draws showed nothing.
        spans = np.maximum(own, highest) - np.minimum(own, lowest)
        span = spans[each, case.targets, None]
        is_bounded = lowest.min() >= 0 and highest.max() <= 1
        # Control variates have met every row, so they leave only a part of its effect to be missed.
        usual = span if is_bounded else moves
        if controlled is not None:
            needed = draws_for_tail(case, output)
            lacking = 1 - len(background.rows) / needed if needed > _DRAWS_IF_BALANCED else 0
            # A surrogate's own noise must not pass for something that the draws showed.
            usual = np.where(controlled, np.maximum(moves * _UNCONTROLLED, usual * lacking), span)
        moves = np.where(errors <= 1e-9 * span, span, usual)
    least = np.where(moves > 0, moves, 1) / (draws or len(background.rows))
    return np.asarray(np.maximum(errors, least))


def draws_for_tail(case: Case, output: Output) -> int:
    """Count the draws that meet enough of the rows with far outputs, such as a rare class's.

    About variance / range^2 of the rows are those, and a sum says little about their steps.
    """
    lowest, highest, spread = _ranges(case, output)
    return int(_DRAWS_IN_TAIL * ((highest - lowest) ** 2 / np.where(spread, spread, 1)).max())


@of_outputs
def _ranges(case: Case, output: Output) -> tuple[Floats, Floats, Floats]:
    """The least and the most of each class's output in the background, and its variance."""
    outputs = case.training_outputs(output)
    return outputs.min(axis=0), outputs.max(axis=0), outputs.var(axis=0)


def apply_explainer(
    explainer: AttributionMethod,
    case: Case,
    players: Players,
    rng: np.random.Generator,
    *,
    any_kind: bool = False,
) -> tuple[Attributions, dict[str, float]]:
    """Runs an explainer on a case, and gives its attributions and its cost.

    Under column players, each attribute gets the sum of its columns' signed values. Without
    `any_kind`, an explainer that gives only pairs or sets is declined.
    """
    by_column = players == "column" and explainer.traits.perturbs
    played = case.shared(column_case) if by_column else case
    log = case.queries.log
    log.clear()
    started = time.perf_counter()
    found = explainer.explain(played, rng)
    seconds = time.perf_counter() - started
    if not (found.has_values or any_kind):
        kind = "values for pairs" if found.sets is None else "sets of attributes"
        raise NotSupported(f"it returns {kind} and no attributions, which only `bench` scores")
    cost = {
        "queries": log.count,
        # In a benchmark's fold this would depend on which explainers had run before.
        "model_calls": log.evaluated if case.user else None,
        "impossible_share": log.impossible_share(case.queries.encoding),
        "seconds": seconds,
    }
    notes = [found.note, *_blind_spots(explainer, found, case, by_column)]
    found = replace(found, note="; ".join(filter(None, notes)))
    if case.user:
        found = replace(found, base=_base_values(explainer, found, played))
    if by_column:
        found = found.by_attribute(case.queries.encoding.owners)
    return found, {name: value for name, value in cost.items() if value is not None}


def output_of(explainer: AttributionMethod, found: Attributions) -> Output | None:
    """What the attributions are measured in, where that is known."""
    return found.output or explainer.traits.output


def _base_values(explainer: AttributionMethod, found: Attributions, case: Case) -> Floats | None:
    """For each row, its target's output when no attribute is its own."""
    output, background = output_of(explainer, found), found.background
    if found.base is not None or output is None:
        return found.base
    if explainer.traits.from_zero:
        return case.queries.at_inputs(np.zeros_like(case.inputs[:1]), output).take(case.targets)
    means: Floats
    if background and background.kind == "centres":
        means = background.weights @ case.queries.at(background.rows, output)
    else:
        means = case.mean_output(output)
    return means[case.targets]


def _blind_spots(
    explainer: AttributionMethod, found: Attributions, case: Case, by_column: bool
) -> Iterator[str]:
    if explainer.traits.from_zero and _has_levels_at_zero(case):
        yield "some levels enter the model as 0, and a zero baseline can never credit those"
    widths = np.bincount(case.queries.encoding.owners)
    if found.magnitudes and widths.max() >= 2 * widths.min():
        widest = case.attributes[widths.argmax()].name
        yield (
            "it sums the magnitudes of an attribute's columns, which favours wide attributes "
            f"such as {listed([widest])} ({widths.max():,} columns), whatever their effect"
        )
    centres = found.background
    if case.user and not by_column and centres and centres.kind == "centres":
        first, table = centres.rows[0], Table(case.attributes, case.training)
        is_lost = (centres.rows == first).all(axis=0) & (
            (case.unweighted != first).mean(axis=0) >= _FAIR_SHARE
        )
        levels = table.to_names(first[None])[0]
        if lost := [f"{table.names[n]}={levels[n]}" for n in np.flatnonzero(is_lost)]:
            yield (
                f"its cluster centres all have {listed(lost, 5)}, so those levels get 0 whatever "
                "the model makes of the rarer ones; leave `summary` out to use real rows"
            )


def _has_levels_at_zero(case: Case) -> bool:
    by_attribute = zip(case.attributes, case.queries.encoding.blocks, case.rows.T, strict=True)
    return any(
        not attribute.numeric and len(block) > 1 and not block[codes].any(axis=1).all()
        for attribute, block, codes in by_attribute
    )
