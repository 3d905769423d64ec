"""A table whose labels and relevant attributes are known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import digest
from whycheck._errors import InputError, counted, listed, shortened
from whycheck.explainers.background import Background
from whycheck.metrics.ranking import scorable
from whycheck.rules.inputs import Inputs
from whycheck.rules.rule import Rule
from whycheck.rules.synthetic import MAX_ENUMERATED_FEATURES
from whycheck.tables.gold import Gold

MAX_CLASSES = 100


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    truth: str
    """Where the gold comes from: `rule`, `flips` or `file`."""
    gold: Gold
    inputs: Inputs
    rule: Rule | None = None
    synthetic: bool = False
    """Independent Boolean features, made for the rule."""
    papers: bool = True
    """One of the sets of Tritscher et al., or in their format: its flags are -1/1."""

    @cached_property
    def identity(self) -> str:
        """Seeds the tasks, so the same rows get the same networks under any name."""
        return digest(self.gold.table.codes, self.gold.labels)

    def fingerprint(self) -> str:
        return digest(self.gold.table.fingerprint(), self.gold.labels, self.gold.relevant)


def require_scorable(dataset: Dataset, folds: int) -> None:
    gold, name = dataset.gold, f"`{shortened(dataset.name)}`"
    if dataset.synthetic and len(gold.table.attributes) > MAX_ENUMERATED_FEATURES:
        name = f"the {len(gold.labels):,} rows sampled for {name}"
    counts = np.bincount(gold.labels)
    if np.count_nonzero(counts) < 2:
        only = gold.classes[gold.labels[0]]
        raise InputError(f"every row of {name} has the label {only}, so there is nothing to learn.")
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"{name} has {len(counts):,} different labels, and the limit is {MAX_CLASSES}. "
            "`y` must be a class, not a measurement."
        )
    if counts.min() < folds:
        raise InputError(
            f"{name}: only {counted(counts.min(), 'row')} with the label "
            f"{gold.classes[counts.argmin()]}, too few for {folds} folds. "
            "Every fold needs a row of each class."
        )
    if not scorable(gold.relevant).any():
        remedy = " Add noise features with --features." if dataset.synthetic else ""
        raise InputError(
            f"in each row of {name}, all attributes are relevant or none is, "
            f"so no explainer can be wrong.{remedy}"
        )


def one_sided_background(dataset: Dataset, background: Background | None) -> str:
    """A note, if no background row lies on the other side of one of the rule's tests."""
    if background is None or background.kind == "whole" or dataset.rule is None:
        return ""
    states, names = dataset.inputs.states(background.rows), dataset.gold.table.names
    blind = [names[n] for n in dataset.inputs.positions[np.ptp(states, axis=0) == 0]]
    summary = "cluster centres" if background.kind == "centres" else "sampled rows"
    note = (
        f"the background's {summary} miss the rare levels of {listed(blind)} that the rule "
        "turns on, so the common ones get no credit; a larger `background` may help"
    )
    return note if blind else ""
