"""Chooses how to search a model, and has the real model confirm what the search found."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from whycheck._errors import NotSupported
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.additive import Additive
from whycheck.models.decision import DecisionRule
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.joint import JointSum
from whycheck.models.parts import TreesAndTerms
from whycheck.models.sums import SumModel
from whycheck.parsing.decision import STRAYS, checked_rule
from whycheck.proofs.black_box import BlackBoxProver
from whycheck.proofs.composite import CompositeProver
from whycheck.proofs.joint import JointProver
from whycheck.proofs.linear import LinearProver
from whycheck.proofs.oracle import Prover, SumProver
from whycheck.proofs.trees import TreeProver

Found = TypeVar("Found")
UNCONFIRMED = "it did not confirm a change that was found in its structure"


def proved(case: Case, work: Callable[[Prover], Found], **limits: Any) -> tuple[Found, Prover]:
    """Return what `work` finds with the best prover whose witnesses the real model confirms."""
    prover = choose_prover(case, **limits)
    found = work(prover)
    if prover.confirms_claims():
        return found, prover
    prover = unread(prover)
    return work(prover), prover


def unread(prover: Prover) -> Prover:
    """Return the prover to fall back on, once the real model has refuted one of its witnesses."""
    return BlackBoxProver(
        case=_asking_predict(prover.case),
        obstacle=UNCONFIRMED,
        budget=prover.budget,
        max_states=prover.max_states,
    )


def choose_prover(case: Case, *, is_strict: bool = False, **limits: Any) -> Prover:
    """Return the best prover for the case's model.

    A proven no has no witness. So if `is_strict`, a black box itself is asked about every row,
    and not the last step of its Pipeline.
    """
    model, obstacle = case.model, case.model.unread
    if not model.outputs.has_classes:
        raise NotSupported("the model gives a number, not a class; `threshold` makes it a decision")
    try:
        rule = checked_rule(model, case.user)
        if rule:
            return _prover_of(rule, case=case, **limits)
    except NotSupported as reason:
        obstacle, is_strict = str(reason), True
    # A network that was parsed is known to be the model, and is far quicker to ask.
    if is_strict and (obstacle or not model.network):
        case = _asking_predict(case)
    used = None if obstacle == STRAYS else model.used
    return BlackBoxProver(case=case, obstacle=obstacle, used=used, **limits)


def quantity_prover(case: Case, **limits: Any) -> Prover:
    """Return a prover for a model without classes. Only its levels and its sums are of use."""
    obstacle = case.model.unread
    if isinstance(case.model, SumModel):
        parts = case.model.parts
        try:
            rule = DecisionRule.above(parts, np.ones(parts.outputs), 0, 0)
            return _prover_of(rule, case, **limits)
        except NotSupported as reason:
            obstacle = str(reason)
    return BlackBoxProver(case=case, obstacle=obstacle, used=case.model.used, **limits)


def _prover_of(rule: DecisionRule, case: Case, **limits: Any) -> SumProver:
    if isinstance(rule.parts, JointSum):
        return JointProver.around(_prover_of, rule, case, **limits)
    parts, limits = rule.parts, {"case": case, "rule": rule, **limits}
    if isinstance(parts, TreesAndTerms):
        return CompositeProver(ensemble=parts.trees, terms=parts.terms, **limits)
    if isinstance(parts, Additive):
        if rule.formula is None:
            return LinearProver(terms=parts, **limits)
        no_trees = TreeEnsemble.of_nothing(case.queries.sizes, parts.outputs)
        return CompositeProver(ensemble=no_trees, terms=parts, **limits)
    if rule.formula is None:
        return TreeProver(ensemble=parts, **limits)
    return CompositeProver(ensemble=parts, terms=None, **limits)


def _asking_predict(case: Case) -> Case:
    real = case.user or case.model.deciding
    return replace(case, queries=Queries(real, case.queries.log))
