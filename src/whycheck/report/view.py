"""What every study's results can be asked for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from rich.console import RenderableType

from whycheck.runs.run import Run


@dataclass(frozen=True)
class Sheet:
    """A table of text, with what a reader needs to understand it."""

    title: str
    caption: str
    header: Sequence[str]
    sections: Sequence[Sequence[Sequence[str]]]
    text_columns: int = 1
    """The first columns hold text, and the others numbers."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What each header means."""
    shades: Sequence[Sequence[float]] = ()
    """For a heat map: from -1 to 1, or NaN, for each number of the first rows."""


@dataclass(frozen=True)
class View:
    summary: Callable[[Run], pd.DataFrame]
    verdict: Callable[[Run], str]
    blocks: Callable[[Run, int], Iterator[RenderableType]]
    """The terminal summary, for a width."""
    details: Mapping[str, Callable[[Run], pd.DataFrame]] = field(default_factory=dict)
    """Further tables by name. Each is stored as `<name>.csv`."""
