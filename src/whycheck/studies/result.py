"""Runs a study, and what it gives back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._errors import InputError, RunError, notify, suggestion
from whycheck._progress import Report, count_tasks, show_progress
from whycheck.plugins.calls import describe_failure
from whycheck.plugins.host import preserve_global_state
from whycheck.report.comparison import Entry, comparison
from whycheck.report.document import Document, Verdict
from whycheck.report.terminal import as_text, document_blocks
from whycheck.rules.rule import Rule
from whycheck.runs.executor import Resources, execute
from whycheck.runs.run import Plan, Run
from whycheck.runs.store import Store
from whycheck.studies import STUDIES
from whycheck.studies.settings import StudySettings
from whycheck.studies.study import study_named
from whycheck.tables.export import csv_bytes

_DATA = ("data", "table", "since", "rows", "background", "weights", "attributions")
"""The arguments that may hold rows, or a number for each."""


class Result:
    """A finished or partial run of a study. Print it for a readable summary.

    In a notebook, it shows the whole report.

    Attributes:
        folder: Where the run is stored, or None.

    Example:
        >>> result = wc.bench("and", explainers=["saliency", "lrp"], repeats=1, folds=2)
        >>> result.complete, result.folder
        (True, None)
    """

    def __init__(self, run: Run, folder: Path | None) -> None:
        self._run, self._study = run, study_named(run.manifest.study)
        self.folder = folder

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every measurement, one to a row, as in `results.csv`.

        The columns are `dataset`, `truth`, `model`, `encoding`, `players`, `explainer`, `repeat`,
        `fold`, `metric`, `value`, `status` and `note`.
        """
        return self._run.table.copy()

    @property
    def complete(self) -> bool:
        """Whether every planned cell has been scored, skipped or failed."""
        return not self._run.missing

    @property
    def passed(self) -> bool | None:
        """Whether every check of `verify` passed, or every requirement of `review`; else None."""
        return self._study.passed(self._results) if self._study.passed else None

    @property
    def notices(self) -> tuple[str, ...]:
        """What was warned about when the run started."""
        return tuple(self._run.manifest.notices)

    @property
    def verdict(self) -> str:
        """What the study found, in plain words."""
        return ("" if self.complete else "This run is partial. ") + str(self._verdict)

    @show_progress("Summarising")
    def summary(self) -> pd.DataFrame:
        """Give each score's mean and 95% interval, as in `summary.csv`.

        Returns:
            A DataFrame with each `metric`, its `mean`, `low` and `high`, and the numbers `skipped`
            and `failed`. In a sweep, `curve`, `swept_value` and `queries_per_row` let you draw your
            own figure.

        Example:
            >>> result = wc.bench("and", explainers=["saliency", "lrp"], repeats=1, folds=2)
            >>> sorted(result.summary().query("metric == 'exact_match'")["explainer"])
            ['lrp', 'saliency']
        """
        return self._study.summary(self._results).copy()

    @show_progress("Summarising")
    def details(self, name: str, *, show_rows: bool = False) -> pd.DataFrame:
        """Give one of the study's further tables, as in `<name>.csv`.

        Args:
            name: The table. The docstring of each study's function lists them.
            show_rows: Whether a table of single rows holds their values too. By default, not.

        Returns:
            The table, as a DataFrame.

        Example:
            >>> result = wc.bench("and", explainers=["saliency", "lrp"], repeats=1, folds=2)
            >>> "holm_p_value" in result.details("comparisons")
            True
        """
        if name not in self._study.details:
            raise InputError(
                f"a run of `{self._run.manifest.study}` has no table `{name}`. "
                + suggestion(name, self._study.details)
            )
        return self._study.details[name](self._showing(show_rows)._results).copy()

    def failures(self) -> pd.DataFrame:
        """Count how often each explainer of `bench` misses the exact match, by the rule's inputs.

        Returns:
            A DataFrame with the rows `explained` and `wrong`, and the `failure_rate`, for each
            explainer and `pattern`.

        Example:
            >>> result = wc.bench("and", explainers=["saliency", "lrp"], repeats=1, folds=2)
            >>> result.failures()["pattern"].nunique()
            4
        """
        return self.details("failures")

    def report(
        self,
        path: str | PathLike[str],
        *,
        export: str | Iterable[str] = (),
        force: bool = False,
        show_rows: bool = False,
    ) -> Path:
        """Write the HTML report, which is one file that opens offline.

        Args:
            path: An `.html` file, or a folder to write `report.html` into.
            export: Formats in which to write its figures (`svg`, `pdf`, `png`) and tables (`csv`,
                `md`, `tex`), into `figures` and `tables` beside it. By default, none. Numbers are
                rounded as in the report, and LaTeX tables need `booktabs`.
            force: Whether to replace other files. By default, only an earlier report is replaced.
            show_rows: Whether to show the values of the rows that it names. By default, not.

        Returns:
            The path of the report.

        Example:
            >>> result = wc.bench("and", explainers=["saliency", "lrp"], repeats=1, folds=2)
            >>> result.report("first").name
            'report.html'
        """
        return report_files([self], Path(path), export, force=force, show_rows=show_rows)[0]

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        return document_blocks(self._document, options.max_width)

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        from whycheck.report.html import html_fragment

        return html_fragment(self._document)

    def _showing(self, rows: bool) -> "Result":
        return Result(self._run.showing_rows(), self.folder) if rows else self

    @cached_property
    def _results(self) -> Any:
        return self._study.arrange(self._run)

    @cached_property
    @show_progress("Summarising")
    def _verdict(self) -> Verdict:
        return self._study.verdict(self._results)

    @cached_property
    @show_progress("Summarising")
    def _document(self) -> Document:
        return self._study.document(self._results, self._verdict)


@preserve_global_state
@show_progress("Drawing")
def report_files(
    results: Sequence[Result],
    out: Path,
    export: str | Iterable[str],
    *,
    force: bool,
    show_rows: bool = False,
) -> list[Path]:
    """Write the report of one run, or the comparison of several."""
    from whycheck.report.export import write_report

    out, (first, *others) = out.expanduser(), results
    folder = out.parent if out.name == "report.html" else out
    is_own = not others and first.folder and first.folder.resolve() == folder.resolve()
    if (folder / "run.json").exists() and not is_own:
        raise InputError(f"{folder} holds a run, which has its own report. Choose another place.")
    if not others:
        return write_report(first._showing(show_rows)._document, out, export, force=force)
    entries = [
        Entry(f"run {n}", r.folder, r._run, r.summary(), r._verdict, r._study.compared)
        for n, r in enumerate(results, start=1)
    ]
    return write_report(comparison(entries), out, export, force=force)


@show_progress("Loading")
def load(folder: str | PathLike[str]) -> Result:
    """Open a stored run, finished or not.

    Args:
        folder: The run folder, as it was given in `out`.

    Returns:
        The run's `Result`.

    Example:
        >>> result = wc.bench("and", explainers="saliency", repeats=1, folds=2, out="stored")
        >>> wc.load("stored").verdict == result.verdict
        True
    """
    store = Store(Path(folder).expanduser())
    manifest = store.read_manifest()
    if manifest.study not in STUDIES:
        raise InputError(
            f"{store.folder} holds a run of `{manifest.study}`, which this whycheck does not "
            "know. Upgrade whycheck."
        )
    return Result(Run(manifest, store, study_named(manifest.study).holds), store.folder)


@preserve_global_state
def run_call(function: str, kind: type[StudySettings], arguments: Mapping[str, Any]) -> Result:
    """Run a study for its public function, given that function's name and arguments."""
    given = {name: value for name, value in arguments.items() if name != "progress"}
    settings, progress = kind.of(given), arguments["progress"]
    with show_progress("Preparing", progress is True):
        plan = study_named(kind.study).plan(settings).started_by(_written_call(function, given))
        with count_tasks(plan.unit, progress) as report:
            return run_plan(plan, settings, settings.out, report)


def run_plan(
    plan: Plan, settings: StudySettings, folder: Path | None, progress: Report | None
) -> Result:
    """Run the tasks that the folder lacks, and store them. With no folder, nothing is kept."""
    timeout = getattr(settings, "timeout", None)
    resources = Resources(settings.jobs, settings.checked_scheduler(), timeout)
    holds, show_rows = study_named(settings.study).holds, getattr(settings, "show_rows", False)
    for notice in plan.manifest.notices:
        notify(notice)
    if folder is None:
        execute(plan, run := Run(plan.stored_manifest, None, holds), resources, progress)
        return Result(run, None)._showing(show_rows)
    store = Store(folder.absolute())
    with store.claim(plan.stored_manifest) as manifest:
        run = Run(manifest, store, holds)
        try:
            execute(plan, run, resources, progress)
        except BaseException:
            with suppress(RunError):
                store.write_file("results.csv", csv_bytes(run.table))
            raise
        result = Result(run, folder)._showing(show_rows)
        for name, content in _stored_files(result):
            store.write_file(name, content)
    return result


def _stored_files(result: Result) -> Iterator[tuple[str, bytes]]:
    """Yield what a run folder holds for people, by file name."""
    yield "results.csv", csv_bytes(result.table)
    yield "summary.csv", csv_bytes(result.summary())
    for name in result._study.details:
        yield f"{name}.csv", csv_bytes(result.details(name))
    try:
        from whycheck.report.html import html_page

        report = html_page(result._document).encode()
    except Exception as error:
        notify(
            f"The results are stored, but drawing their report failed: {describe_failure(error)}"
        )
    else:
        yield "report.html", report


def _written_call(function: str, given: Mapping[str, Any]) -> str:
    """Write the call as Python. Data, and an object that cannot be written out, go by a name."""

    def written(value: Any, name: str) -> str:
        if name in _DATA and isinstance(value, list | tuple | dict):
            return name
        if isinstance(value, str | PathLike | Rule):
            return repr(str(value))
        if isinstance(value, list | tuple):
            if any(isinstance(each, list | np.ndarray) for each in value):
                return name
            return f"[{', '.join(written(each, type(each).__name__) for each in value)}]"
        if isinstance(value, bool | int | float | dict):
            return repr(value)
        own = getattr(value, "__name__", None)
        return own if isinstance(own, str) and own.isidentifier() else name

    arguments = [f"{name}={written(v, name)}" for name, v in given.items() if v is not None]
    return f"wc.{function}({', '.join(arguments)})"
