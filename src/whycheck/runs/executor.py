"""Runs the unfinished tasks of a study: in this process, on several cores or on a cluster."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import joblib

from whycheck._errors import InputError, notify
from whycheck._progress import Report
from whycheck.runs.run import Plan, Run
from whycheck.runs.task import Finished, Task, parts_of
from whycheck.runs.workers import Work, on_cores, pack


@dataclass(frozen=True)
class Resources:
    """Where tasks run, and how long a third party's explainer may take."""

    jobs: int | None = None
    scheduler: Any = None
    timeout: float | None = None


def execute(plan: Plan, run: Run, resources: Resources, progress: Report | None) -> None:
    """Run the unfinished tasks of a plan, and store each part as it arrives."""
    work, total = _unfinished(plan.tasks, run), len(plan.tasks)
    left = {task.name: len(wanted) for task, wanted in work}
    report = progress or (lambda done, total: None)
    with _interrupts() as stop_if_interrupted, _started(work, plan, resources) as finished:
        # The references are computed here while the workers start.
        with _here(_unfinished(plan.references, run)) as references:
            for task, part in references:
                stop_if_interrupted()
                run.add(task, plan.stored_part(part))
        report(total - len(left), total)
        for task, part in finished:
            stop_if_interrupted()
            run.add(task, plan.stored_part(part))
            left[task] -= 1
            if not left[task]:
                del left[task]
                report(total - len(left), total)


def _unfinished(tasks: Sequence[Task], run: Run) -> list[Work]:
    return [(task, wanted) for task in tasks if (wanted := run.wanted(task))]


def _started(
    work: list[Work], plan: Plan, resources: Resources
) -> AbstractContextManager[Iterator[Finished]]:
    """Choose where the tasks run, and give a context that yields their parts."""
    if not work:
        return _here(work)
    jobs, scheduler, foreign = resources.jobs, resources.scheduler, plan.has_foreign_explainers
    timeout = resources.timeout if foreign else None
    workers = min(jobs or joblib.cpu_count(), len(work))
    needed_by = "--scheduler" if scheduler is not None else "--timeout" if timeout else ""
    if not needed_by and (jobs == 1 or (workers == 1 and not foreign)):
        return _here(work)
    try:
        tasks = pack(work)
    except Exception as error:
        problem = f"your code cannot be sent to other processes ({error})"
        if needed_by:
            raise InputError(
                f"{problem}, which {needed_by} needs. Define it in a module that can be imported."
            ) from error
        notify(f"Running on one core: {problem}.")
        return _here(work)
    if scheduler is None:
        return on_cores(tasks, workers, timeout)
    from whycheck.runs.dask import on_cluster

    return on_cluster(tasks, scheduler, timeout)


def _here(work: list[Work]) -> AbstractContextManager[Iterator[Finished]]:
    """Run the tasks in this process, as their parts are asked for."""
    return closing((task.name, part) for task, wanted in work for part in parts_of(task, wanted))


@contextmanager
def _interrupts() -> Iterator[Callable[[], None]]:
    """Give a check that raises once Ctrl-C has been pressed.

    Libraries swallow it: scikit-learn's network stops training and carries on as if it were done.
    What was being made at that moment must not be stored.
    """
    pressed = threading.Event()

    def check() -> None:
        if pressed.is_set():
            raise KeyboardInterrupt

    def handle(*details: object) -> None:
        pressed.set()
        check()

    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours:
        signal.signal(signal.SIGINT, handle)
    try:
        yield check
    except Exception:
        check()
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
