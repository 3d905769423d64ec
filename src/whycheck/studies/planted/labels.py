"""How reports mark the explainer that computes the truth itself."""

from collections.abc import Iterable

from whycheck.explainers.occlusion import MinimalFlips
from whycheck.plugins.specs import name_of
from whycheck.report.document import Cell, Starred

_WHY = (
    "computes the same concept as the truth, so its score shows nothing about its merit, and it "
    "is not ranked."
)


def is_the_truth(label: str) -> bool:
    return name_of(label) == MinimalFlips.name


def marked(label: str, aside: str = "") -> Cell:
    """An explainer's name in a table."""
    if is_the_truth(label):
        return Starred(label, f"It {_WHY}", aside)
    return f"{label} ({aside})" if aside else label


def star_notes(labels: Iterable[str]) -> list[str]:
    return [f"{MinimalFlips.name} (*) {_WHY}"] if any(map(is_the_truth, labels)) else []
