"""Holds all that is worked out once for a model and its background, and codes new rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, NotSupported
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.games.case import Case
from whycheck.models.decision import DecisionRule
from whycheck.models.parsed import MISREAD
from whycheck.models.sums import SumModel
from whycheck.parsing.build import asking_the_model, one_value_a_cell
from whycheck.parsing.decision import checked_rule, predict_by_array
from whycheck.parsing.frames import with_levels_of
from whycheck.parsing.guard import require_own_outputs, require_same_background, tolerance_of
from whycheck.parsing.notices import Notices
from whycheck.parsing.routes import Route
from whycheck.parsing.structure import Earlier, Structure, parse_model
from whycheck.parsing.thresholds import Binned, discretize, find_routes
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.unwrapping import quietly
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.oracle import Prover
from whycheck.proofs.plausible import AttributeLinks
from whycheck.proofs.provers import choose_prover, quantity_prover
from whycheck.tables.discretizer import Discretizer, Rows
from whycheck.tables.schema import Schema
from whycheck.tables.table import Table, recode


@dataclass(frozen=True, eq=False)
class Coding:
    """The model and its background over one table of levels, with what is learned about them."""

    given: ModelAndRows
    discretizer: Discretizer
    binned: Binned | None = None
    """What the levels stand for, if they come from the model's own thresholds."""
    before: "Coding | None" = None
    """The same with fewer levels, whose summaries of the background still hold."""
    unbinned: ModelAndRows | None = None
    """The same over the background's own values, if it is binned."""
    _cases: dict[bool, Case] = field(default_factory=dict)

    def case(self, *, with_log_odds: bool = False) -> Case:
        """Return a case of no rows. Every case that is made of it shares its summaries."""
        if with_log_odds not in self._cases:
            model = self.given.model.with_log_odds() if with_log_odds else self.given.model
            case = replace(self.given, model=model).case(self.given.rows, np.zeros(0, np.int64), 0)
            if self.before and type(self.before.given.model) is type(self.given.model):
                case = case.summarised_as(self.before.case(with_log_odds=with_log_odds))
            self._cases[with_log_odds] = case
        return self._cases[with_log_odds]

    @cached_property
    def whole(self) -> list[int]:
        """The attributes whose levels stand for intervals of whole numbers."""
        return [n for n, found in self.discretizer.intervals.items() if found.dtype.kind != "f"]

    @cached_property
    def notices(self) -> Notices:
        given = self.given
        return Notices(
            given.user, given.training, given.predict_quickly, self.discretizer.intervals
        )

    @cached_property
    def prover(self) -> Prover:
        """The prover of no rows, over every level that the model tells apart."""
        case = self.case()
        added = self.binned.added if self.binned else []
        domain = [
            np.union1d(*pair).astype(np.int32) for pair in zip(case.seen, added, strict=False)
        ]
        if not case.model.outputs.has_classes:
            return quantity_prover(case, domain=domain or None)
        return choose_prover(case, is_strict=True, domain=domain or None)

    @cached_property
    def ladders(self) -> Ladders:
        no_rows = Rows.of(self.discretizer.table, self.given.training[:0])
        return Ladders(self.prover, no_rows, self.discretizer.intervals)

    @cached_property
    def has_gaps(self) -> list[bool]:
        """For each attribute, whether proofs range over a missing value of it."""
        pairs = zip(self.ladders.members, self.prover.levels, strict=True)
        return [any(member.is_missing[levels].any() for member in own) for own, levels in pairs]

    @cached_property
    def links(self) -> AttributeLinks:
        given, recoded = self.unbinned or self.given, self.binned.recoded if self.binned else ()
        return AttributeLinks.of(given.user.table, given.training, recoded)

    def classes(self, codes: Codes) -> Indices:
        """Return the class of each row, asking the model only where its trees leave doubt."""
        if self.binned is None:
            return self.given.user.own_classes(codes)
        if self._rule is None:
            return self.given.model.decide(codes)
        classes, leads = self._rule.decide(codes)
        if (is_close := leads <= self._rule.slack).any():
            classes[is_close] = self.given.user.own_classes(codes[is_close])
        return classes

    @cached_property
    def _rule(self) -> DecisionRule | None:
        """Where `predict` changes class, if the largest output does not say."""
        if getattr(self.given.model, "by_predict", False):
            with suppress(NotSupported):
                return checked_rule(self.given.model, self.given.user)
        return None


class CodedRows(NamedTuple):
    """Some rows in a coding, with what the model makes of them."""

    coding: Coding
    rows: Rows
    outputs: Floats
    predicted: Indices


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A checked and parsed model with its background. It changes only by filling its caches."""

    checked: ModelAndRows
    """The model as a black box, over the background's own values."""
    structure: Structure
    schema: Schema
    asks_model: bool = True
    """Whether a model whose trees were read is also asked about each row, as a further guard."""
    before: "PreparedModel | None" = None
    """That to which this one adds some rows' levels."""
    recoded: Sequence[Codes] = ()
    """For each attribute, the codes here of the levels there."""
    last_derived: dict[object, Any] = field(default_factory=dict, init=False)
    """What was last worked out for one set of reason codes, which the next call may well have."""

    @classmethod
    def of(cls, checked: ModelAndRows, *, asks_model: bool = True) -> "PreparedModel":
        schema = Schema.of(checked.user.frame(checked.training[:0]))
        return cls(checked, parse_model(checked.user), schema, asks_model)

    @cached_property
    def by_threshold(self) -> Coding | None:
        """The coding by the model's own thresholds, if it is made of trees that pass the checks."""
        parsed, checked = self.structure.parsed, self.checked
        if not (parsed and isinstance(parsed.sums, ParsedTrees)):
            return None
        # Whatever goes wrong here, the coding by value remains right, and its answers say so.
        with suppress(Exception):
            binned: Binned = quietly(partial(discretize, checked.user, parsed), checked.training)
            user = checked.user.over(binned.discretizer.table)
            training = recode(checked.training, binned.recoded)
            model = self.structure.over(user, checked.rows, with_columns=False)
            edges = binned.edges(training)
            outputs = user.over(edges.exact).predict(edges.exact.codes)
            if isinstance(model.confirmed(edges.codes, outputs), SumModel):
                given = replace(checked, user=user, model=model, training=training)
                return Coding(given, binned.discretizer, binned, unbinned=checked)
        return None

    @cached_property
    def by_value(self) -> Coding:
        """The coding in which each value is a level, as black boxes and most methods need."""
        # A coding that nobody has needed yet would cost more to make than it saves.
        before = vars(self.before).get("by_value") if self.before else None
        earlier = Earlier(before.given.model, self.recoded) if before else None
        model = self.structure.over(self.checked.user, self.checked.rows, earlier=earlier)
        return Coding(replace(self.checked, model=model), self.values, before=before)

    @property
    def for_values(self) -> Coding:
        """The coding for Shapley values, which is by threshold wherever that lasts."""
        # Nearly every row brings a ratio new values, and the thresholds would be found again.
        return (not self.structure.has_joint_columns and self.by_threshold) or self.by_value

    @cached_property
    def predict_by_array(self) -> Callable[[Rows], Indices] | None:
        """A quick way to the real classes of rows that are coded `by_threshold`, if it pays."""
        coding, parsed = self.by_threshold, self.structure.parsed
        if self.asks_model or not (coding and parsed and isinstance(parsed.sums, ParsedTrees)):
            return None
        return predict_by_array(coding.given.user, parsed.sums)

    @cached_property
    def values(self) -> Discretizer:
        """Codes the background's own values, and no others."""
        return Discretizer(self.checked.user.table)

    @cached_property
    def routes(self) -> dict[int, Route]:
        """What is known of the steps that each attribute of one column goes through."""
        with suppress(Exception):
            parsed = self.structure.parsed
            return find_routes(self.checked.user, parsed.members) if parsed else {}
        return {}

    def with_fractions(self) -> "PreparedModel | None":
        """Return the same with floats for whole numbers, wherever that changes no arithmetic."""
        user, coding = self.checked.user, self.by_threshold
        row, names = user.frame(self.checked.training[:1]), set()
        for n in coding.whole if coding else ():
            # Steps may compute on small integers in less than double precision.
            if user.table.attributes[n].arrays[0].dtype.itemsize >= 4 or not self.routes[n].steps:
                names.add(user.table.attributes[n].columns[0])
        for label in (label for label in row if str(label) in names):
            row[label] = row[label].astype(float).fillna(0) + 0.5
        with suppress(InputError):
            return self.with_levels_of(row) if names else None
        return None

    def with_levels_of(self, frame: pd.DataFrame, *, is_probe: bool = False) -> "PreparedModel":
        """Return the same over a table that also has the frame's values, and its rows as `rows`.

        Unless the frame `is_probe`, it is refused if it alters the background's outputs.
        """
        checked, user = self.checked, self.checked.user
        known = self.values.known_codes(self.schema.columns_of(frame))
        with one_value_a_cell():
            added, recoded = with_levels_of(user.table, self.schema.named(frame), known)
        training = recode(checked.training, recoded)
        table = Table(added.attributes, np.vstack([training, added.codes]))
        user = user.over(table).with_encoding()
        if not is_probe:
            with asking_the_model():
                require_same_background(checked.user, user, (checked.training, training))
        checked = replace(checked, user=user, model=user, training=training, rows=added.codes)
        return replace(self, checked=checked, asks_model=True, before=self, recoded=recoded)


class Request(NamedTuple):
    """Some rows, and the model that they are put to."""

    prepared: PreparedModel
    frame: pd.DataFrame
    is_typed: bool = False
    """Whether the frame has the user's own dtypes, as a dict's or a file's does not."""

    def code(self, *, by_threshold: bool) -> CodedRows:
        """Code the rows, and check them against the model wherever that is called for."""
        prepared, frame, is_typed = self
        columns = prepared.schema.columns_of(frame)
        binned = prepared.by_threshold if by_threshold else None
        if rows := (binned.discretizer if binned else prepared.values).encode(columns):
            coding = binned or prepared.by_value
        else:
            prepared = prepared.with_levels_of(frame)
            coding = (binned and prepared.by_threshold) or prepared.by_value
            rows = Rows.of(prepared.checked.user.table, prepared.checked.rows)
            rows = coding.binned.recode_rows(rows) if coding.binned else rows

        model = coding.given.model
        is_retyped = is_typed and not prepared.schema.has_dtypes_of(columns)
        if coding.binned and not (prepared.asks_model or is_retyped):
            return CodedRows(coding, rows, model.predict(rows.codes), coding.classes(rows.codes))
        user = coding.given.user.over(rows.exact)
        with asking_the_model():
            outputs = user.predict(rows.exact.codes)
            predicted = user.own_classes(rows.exact.codes, outputs)
            if is_retyped or (is_typed and not isinstance(model, SumModel)):
                tolerance = max(user.tolerance, tolerance_of(outputs))
                require_own_outputs(user, frame, outputs, tolerance, "those to explain")
        if model.confirmed(rows.codes, outputs) is model:
            return CodedRows(coding, rows, outputs, predicted)
        return self.unread(MISREAD).code(by_threshold=False)

    def unread(self, reason: str) -> "Request":
        """Put the rows to the model as a black box, since it has just refuted its structure."""
        return self._replace(
            prepared=replace(self.prepared, structure=Structure(unread=reason), before=None)
        )
