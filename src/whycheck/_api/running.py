"""Runs a study's plan, and opens a stored run."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from whycheck._result import Result, stored_files
from whycheck.rules.rule import Rule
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
        for name, content in stored_files(result):
            store.write_file(name, content)
    return result


def written_call(function: str, given: Mapping[str, Any]) -> str:
    """The call as Python. An object that cannot be written out goes by a name."""

    def written(value: Any, name: str) -> str:
        if isinstance(value, str | PathLike | Rule):
            return repr(str(value))
        if isinstance(value, list | tuple):
            return f"[{', '.join(written(each, type(each).__name__) for each in value)}]"
        if isinstance(value, bool | int | float | dict):
            return repr(value)
        own = getattr(value, "__name__", None)
        return own if isinstance(own, str) and own.isidentifier() else name

    arguments = [f"{name}={written(v, name)}" for name, v in given.items() if v is not None]
    return f"wc.{function}({', '.join(arguments)})"
