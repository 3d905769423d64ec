"""Which explainers are ranked, and how reports mark the one that computes the truth itself."""

from collections.abc import Iterable

import pandas as pd

from whycheck.explainers.occlusion import MinimalFlips
from whycheck.explainers.registry import CONTROLS
from whycheck.plugins.specs import name_of
from whycheck.report.document import Cell, Starred

_WHY = (
    "computes the same concept as the truth, so its score shows nothing about its merit, and it "
    "is not ranked."
)


def is_the_truth(label: str) -> bool:
    return name_of(label) == MinimalFlips.name


def is_contender(label: str) -> bool:
    """Tell whether an explainer is ranked: it neither computes the truth nor is a control."""
    return not is_the_truth(label) and name_of(label) not in CONTROLS


def of_contenders(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["explainer"].map(is_contender).astype(bool)]


def marked(label: str, aside: str = "") -> Cell:
    """Write an explainer's name for a table."""
    if is_the_truth(label):
        return Starred(label, f"It {_WHY}", aside)
    return f"{label} ({aside})" if aside else label


def star_notes(labels: Iterable[str]) -> list[str]:
    """Give the footnote for that mark, if one of these explainers has it."""
    return [f"{MinimalFlips.name} (*) {_WHY}"] if any(map(is_the_truth, labels)) else []
