"""Runs tasks in worker processes, and replaces a process that dies or hangs.

An explainer that times out or crashes fails only its own cell. A worker that is killed from outside
is replaced; twice in one cell fails that cell, and twice outside any cell stops the run.
"""

import math
import pickle
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

import cloudpickle

from whycheck._errors import InputError, RunError
from whycheck.plugins.calls import describe_failure
from whycheck.runs.process import Worker
from whycheck.runs.task import SUPERVISOR, Finished, Part, Task, parts_of

Work = tuple[Task, list[str]]
"""A task, and the names of its parts that are still wanted."""

_SIGNALS = {-number.value: number.name for number in signal.Signals}
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")


@dataclass(frozen=True)
class PackedTask:
    """A task in a form that can be sent to another process."""

    name: str
    wanted: list[str]
    kind: str
    """The task's class, as `module:name`."""
    fields: dict[str, bytes]
    """Each field's pickle. Tasks share the equal ones, also when they are pickled together."""

    def unpack(self) -> Task:
        """Build the task from new copies, so that no task sees what another did to an object."""
        fields = {name: pickle.loads(content) for name, content in self.fields.items()}
        task: Task = pkgutil.resolve_name(self.kind)(**fields)
        return task


def pack(work: Sequence[Work]) -> list[PackedTask]:
    """Pickle the tasks, keeping one copy of each object that they share, such as a data set."""
    by_identity: dict[int, bytes] = {}
    distinct: dict[bytes, bytes] = {}

    def packed(value: object) -> bytes:
        if id(value) not in by_identity:
            content = cloudpickle.dumps(value)
            by_identity[id(value)] = distinct.setdefault(content, content)
        return by_identity[id(value)]

    tasks = [
        PackedTask(
            task.name,
            wanted,
            f"{type(task).__module__}:{type(task).__qualname__}",
            {name: packed(value) for name, value in vars(task).items()},
        )
        for task, wanted in work
    ]
    # Some objects can be written but not read back.
    tasks[0].unpack()
    return tasks


@contextmanager
def on_cores(
    tasks: Sequence[PackedTask], workers: int, timeout: float | None
) -> Iterator[Iterator[Finished]]:
    """Run the tasks on this machine, and give their parts as they finish.

    Work starts on entering the context, and stops on leaving it.
    """
    # Each thread ends when it takes a None.
    backlog, stopped = deque([*tasks, *[None] * workers]), threading.Event()
    arrivals: SimpleQueue[Finished | BaseException] = SimpleQueue()

    def supervise() -> None:
        try:
            # New processes for each run: reused ones would keep an old import of a user's module.
            with closing(Supervisor(timeout, list(map(str, sys.path)))) as supervisor:
                while task := backlog.popleft():
                    for part in supervisor.run(task, lambda: not stopped.is_set()):
                        arrivals.put((task.name, part))
        except BaseException as error:
            arrivals.put(error)

    def finished() -> Iterator[Finished]:
        for _ in range(sum(len(task.wanted) for task in tasks)):
            if isinstance(arrival := arrivals.get(), BaseException):
                raise arrival
            yield arrival

    threads = [threading.Thread(target=supervise, daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        yield finished()
    finally:
        stopped.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


@dataclass(eq=False)
class _WorkerLost(Exception):
    """A worker died or ran out of time."""

    cell: Part | None
    """The rows that stand for the cell that it was computing, if any."""
    reason: str
    is_certain: bool
    """Whether the cell itself must be the cause."""


@dataclass(eq=False)
class Supervisor:
    """Runs tasks one after another in one worker, and replaces that worker when it is lost."""

    timeout: float | None
    import_path: Sequence[str]
    _worker: Worker | None = None

    def run(self, task: PackedTask, is_wanted: Callable[[], bool]) -> Iterator[Part]:
        """Yield every wanted part of the task, unless `is_wanted` turns false first.

        A new worker repeats the task's training, which gives the same model from the same seed.
        """
        left, losses = list(task.wanted), Counter[str]()
        while left and is_wanted():
            try:
                for part in self._attempt(replace(task, wanted=list(left)), is_wanted):
                    left.remove(part.name)
                    yield part
            except _WorkerLost as loss:
                self.close()
                cell = loss.cell
                place = cell.name if cell else ""
                losses[place] += 1
                if cell and (loss.is_certain or losses[place] > 1):
                    left.remove(cell.name)
                    yield replace(cell, rows=[replace(row, note=loss.reason) for row in cell.rows])
                elif losses[place] > 1:
                    raise RunError(
                        f"a worker process died twice in task {task.name}: {loss.reason}."
                    ) from None

    def close(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = None

    def _attempt(self, task: PackedTask, is_wanted: Callable[[], bool]) -> Iterator[Part]:
        self._worker = self._worker or Worker(f"{__name__}:serve", self.import_path)
        cell, deadline, left = None, math.inf, len(task.wanted)
        while left and is_wanted():
            match self._worker.receive():
                case "ready", _:
                    self._worker.send(task)
                case "cell", started:
                    cell = started
                case "clock", is_running if self.timeout:
                    deadline = time.monotonic() + self.timeout if is_running else math.inf
                case "part", part:
                    cell, left = None, left - 1
                    yield part
                case "error", error:
                    raise error
                case "died", status:
                    is_certain = _SIGNALS.get(status) not in _FROM_OUTSIDE
                    raise _WorkerLost(cell, _describe_exit(status), is_certain)
                case "silent", _ if time.monotonic() > deadline:
                    raise _WorkerLost(cell, f"timed out after {self.timeout:g} s", True)
        if left:
            self.close()


def _describe_exit(status: int) -> str:
    if (name := _SIGNALS.get(status)) == "SIGKILL":
        return "its process was ended by SIGKILL, perhaps for lack of memory"
    if name:
        return f"its process was ended by {name}"
    return f"its process exited with status {status}"


def serve(receive: Callable[[], Any], send: Callable[[str, object], None]) -> None:
    """Run the tasks that a supervisor sends to this worker process."""
    SUPERVISOR.set(send)
    while True:
        send("ready", None)
        task = receive()
        try:
            for part in parts_of(_load(task), task.wanted):
                send("part", part)
        except Exception as error:
            send("error", _sendable(error))


def _load(task: PackedTask) -> Task:
    try:
        return task.unpack()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"a worker cannot load your code: {describe_failure(error)}. Install the packages that "
            "it imports, and the files that it opens, wherever workers run; or use --jobs 1."
        ) from error


def _sendable(error: Exception) -> Exception:
    """Give a copy of the error that can be pickled, with its traceback as a note."""
    details = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(describe_failure(error))
    error.add_note(f"In a worker process:\n{details}")
    return error
