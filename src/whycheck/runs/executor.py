"""Runs the unfinished tasks of a study, in this process or on several cores."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from itertools import islice

import cloudpickle
import joblib
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from whycheck._errors import RunError, notify
from whycheck.runs.store import Store
from whycheck.runs.tasks import Task

Progress = Callable[[int, int], None]
"""Called with the number of tasks done and their total: once at the start, then after each."""

_Work = tuple[Task, list[str]]
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def execute(
    tasks: Sequence[Task], store: Store, jobs: int | None, progress: Progress | None = None
) -> None:
    work = [(task, wanted) for task in tasks if (wanted := _unfinished(task, store))]
    report = progress or (lambda done, total: None)
    done = len(tasks) - len(work)
    report(done, len(tasks))
    workers = min(jobs or joblib.cpu_count(), len(work))

    def advance() -> None:
        nonlocal done
        done += 1
        report(done, len(tasks))

    if workers > 1 and _can_be_sent(work[0]):
        _run_in_workers(work, store, workers, advance)
    else:
        for task, wanted in work:
            _run(task, wanted, store)
            advance()


def _unfinished(task: Task, store: Store) -> list[str]:
    """A failed part is tried again, since its cause may have passed."""
    stored = ((name, store.read_part(task.name, name)) for name in task.parts)
    return [
        name
        for name, part in stored
        if part is None or any(row.status == "failed" for row in part.rows)
    ]


def _run(task: Task, wanted: list[str], store: Store) -> None:
    # Threads would change the order of sums, and with it the last digits of the results.
    with threadpool_limits(1):
        for part in task.run(wanted):
            store.write_part(task.name, part)


def _can_be_sent(work: _Work) -> bool:
    try:
        cloudpickle.loads(cloudpickle.dumps(work))
    except Exception as error:
        notify(f"Running on one core: your code cannot be sent to other processes ({error}).")
        return False
    return True


def _run_in_workers(
    work: list[_Work], store: Store, workers: int, advance: Callable[[], None]
) -> None:
    # A new pool for each run: reused workers would keep an old import of a user's module.
    pool = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    # Only as many tasks as workers are handed over: loky cannot be stopped cleanly with a backlog.
    backlog = (pool.submit(_run, *each, store) for each in work)
    running: set[Future[None]] = set()
    try:
        with _deaf_to_interrupts():
            running.update(islice(backlog, workers))
        while running:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                future.result()
                running.update(islice(backlog, 1))
                advance()
    except BrokenExecutor as error:
        raise RunError(
            "a worker process died, perhaps out of memory or in an explainer's own code."
        ) from error
    finally:
        while not all(future.running() or future.done() for future in running):
            time.sleep(0.01)
        pool.shutdown(kill_workers=True)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C reaches every process. Workers started here ignore it, and leave it to the parent."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if in_main_thread else None
    if handler is not None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)


def _start_worker(parent: int) -> None:
    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # On Windows a virtual environment's launcher stands between the two processes.
    if os.name == "posix":
        threading.Thread(target=leave_with_parent, daemon=True).start()
