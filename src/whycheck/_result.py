"""What a study gives back."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck.report.bench_text import bench_blocks
from whycheck.report.terminal import as_text
from whycheck.runs.run import Run
from whycheck.studies.bench.summary import failures_by_pattern, summarise
from whycheck.studies.bench.verdict import state_verdict


class Result:
    """A finished or partial run, from `bench` or `load`. Print it for a readable summary."""

    def __init__(self, run: Run, folder: Path | None) -> None:
        self._run = run
        self.folder = folder
        """Where the run is stored, if it is."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every measurement, one to a row, as in `results.csv`."""
        return self._run.table.copy()

    @property
    def complete(self) -> bool:
        """Whether every planned cell has an outcome: scored, skipped or failed."""
        return not self._run.missing

    @property
    def notices(self) -> tuple[str, ...]:
        """What was warned about when the run started."""
        return tuple(self._run.manifest.notices)

    @property
    def verdict(self) -> str:
        """Which explainers did best, in plain words."""
        return ("" if self.complete else "This run is partial. ") + state_verdict(self._run.table)

    def summary(self) -> pd.DataFrame:
        """Each score's mean and 95% interval over networks, for each data set and explainer."""
        return summarise(self._run.table)

    def failures(self) -> pd.DataFrame:
        """How often each explainer misses the exact match on each pattern of the rule's inputs."""
        return failures_by_pattern(self._run.parts)

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        return bench_blocks(self._run, self.failures(), options.max_width)

    def __repr__(self) -> str:
        return as_text([self])
