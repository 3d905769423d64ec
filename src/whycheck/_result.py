"""What a study gives back."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._errors import InputError, notify, suggestion
from whycheck.plugins.calls import describe_failure
from whycheck.report.audit_text import AUDIT_VIEW
from whycheck.report.bench_text import BENCH_VIEW
from whycheck.report.encodings_text import ENCODINGS_VIEW
from whycheck.report.terminal import as_text
from whycheck.runs.run import Run
from whycheck.tables.export import csv_bytes

_VIEWS = {
    "audit": AUDIT_VIEW,
    "bench": BENCH_VIEW,
    "encodings": ENCODINGS_VIEW,
}


class Result:
    """A finished or partial run of a study. Print it for a readable summary."""

    def __init__(self, run: Run, folder: Path | None) -> None:
        if run.manifest.study not in _VIEWS:
            raise InputError(
                f"{folder} holds a run of `{run.manifest.study}`, which this whycheck does not "
                "know. Upgrade whycheck."
            )
        self._run, self._view = run, _VIEWS[run.manifest.study]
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
        """What the study found, in plain words."""
        return ("" if self.complete else "This run is partial. ") + self._view.verdict(self._run)

    def summary(self) -> pd.DataFrame:
        """Each score's mean and 95% interval, as in `summary.csv`."""
        return self._view.summary(self._run)

    def details(self, name: str) -> pd.DataFrame:
        """One of the study's further tables, as in `<name>.csv`."""
        if name not in self._view.details:
            raise InputError(
                f"a run of `{self._run.manifest.study}` has no table `{name}`. "
                + suggestion(name, self._view.details)
            )
        return self._view.details[name](self._run)

    def failures(self) -> pd.DataFrame:
        """How often each explainer misses the exact match on each pattern of the rule's inputs."""
        return self.details("failures")

    def report(
        self, path: str | PathLike[str], *, export: str | Iterable[str] = (), force: bool = False
    ) -> Path:
        """Write the HTML report to an `.html` file or into a folder, and give its path.

        `export` names formats in which to write its figures (svg, pdf, png) and tables (csv, md,
        tex) beside it. Without `force`, nothing is replaced but an earlier report.
        """
        return report_files([self], Path(path), export, force=force)[0]

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        return self._view.blocks(self._run, options.max_width)

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        from whycheck.report.pages.html import fragment
        from whycheck.report.pages.studies import page_of

        return fragment(page_of(self._run))


def report_files(
    results: Sequence[Result], out: Path, export: str | Iterable[str], *, force: bool
) -> list[Path]:
    """Write the report of one run, or the comparison of several."""
    from whycheck.report.pages.comparison import Entry, comparison_page
    from whycheck.report.pages.studies import page_of
    from whycheck.report.pages.writing import write_report

    out, (first, *others) = out.expanduser(), results
    folder = out.parent if out.name == "report.html" else out
    is_own = not others and first.folder and first.folder.resolve() == folder.resolve()
    if (folder / "run.json").exists() and not is_own:
        raise InputError(f"{folder} holds a run, which has its own report. Choose another place.")
    entries = [
        Entry(f"run {number}", str(each.folder), each._run, each._view)
        for number, each in enumerate(results, start=1)
    ]
    page = comparison_page(entries) if others else page_of(first._run)
    return write_report(page, out, export, force=force)


def stored_files(result: Result) -> Iterator[tuple[str, bytes]]:
    """What a run folder holds for people, by file name."""
    yield "results.csv", csv_bytes(result.table)
    yield "summary.csv", csv_bytes(result.summary())
    for name in result._view.details:
        yield f"{name}.csv", csv_bytes(result.details(name))
    if report := _stored_report(result):
        yield "report.html", report


def _stored_report(result: Result) -> bytes | None:
    try:
        from whycheck.report.pages.html import document
        from whycheck.report.pages.studies import page_of

        return document(page_of(result._run)).encode()
    except Exception as error:
        notify(
            f"The results are stored, but drawing their report failed: {describe_failure(error)}"
        )
        return None
