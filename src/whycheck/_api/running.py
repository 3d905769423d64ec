"""Runs a study's plan, and opens a stored run."""

from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from whycheck._result import Result, stored_tables
from whycheck.runs.executor import Progress, execute
from whycheck.runs.plan import Plan
from whycheck.runs.run import read_run, running
from whycheck.runs.store import Store


def load(folder: str | PathLike[str]) -> Result:
    """Open a stored run, finished or not."""
    path = Path(folder).expanduser()
    return Result(read_run(Store(path)), path)


def run_plan(
    plan: Plan, folder: Path | None, jobs: int | None, progress: Progress | None
) -> Result:
    """Without a folder, nothing is kept."""
    if folder is None:
        with TemporaryDirectory(prefix="whycheck-", ignore_cleanup_errors=True) as scratch:
            result = run_plan(plan, Path(scratch), jobs, progress)
        result.folder = None
        return result
    store = Store(folder.absolute())
    with running(store, plan.manifest):
        execute(plan.references, store, jobs=1)
        execute(plan.tasks, store, jobs, progress)
        result = load(folder)
        for name, table in stored_tables(result).items():
            store.write_table(name, table)
    return result
