"""Runs tasks in worker processes, and replaces a process that dies or hangs.

The command line imports this module before NumPy and pandas, so it must not import them itself.
"""

from __future__ import annotations

import gc
import hashlib
import math
import multiprocessing
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module, invalidate_caches
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import cloudpickle

from whycheck._errors import InputError, RunError

if TYPE_CHECKING:
    from whycheck.runs.task import Finished, Part, Task

Work = tuple["Task", list[str]]
"""A task, and the names of its parts that are still wanted."""
SharedObjects = Mapping[str, bytes]
"""The large objects of a run, such as its data sets, pickled and keyed by their hash."""

_LARGE_BYTES = 1_024
_POLL_SECONDS = 0.1
_MOST_SPARES = 4
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SIGNALS: dict[int | None, str] = {-each.value: each.name for each in signal.Signals}
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")

_starting = threading.Lock()
_spares: deque[_Worker] = deque()
"""Workers that `import_ahead` has started, and that have run no user's code."""


@dataclass(frozen=True)
class PackedTask:
    """A task in a form that can be sent to another process."""

    name: str
    wanted: list[str]
    kind: str
    """The task's class, as `module:name`."""
    fields: dict[str, bytes | str]
    """Each field's pickle, or its key among the shared objects."""

    def unpack(self, shared: SharedObjects) -> Task:
        """Build the task from new copies, so that no task sees what another did to an object."""
        fields = {
            name: pickle.loads(shared[field] if isinstance(field, str) else field)
            for name, field in self.fields.items()
        }
        task: Task = pkgutil.resolve_name(self.kind)(**fields)
        return task


def pack(work: Sequence[Work]) -> tuple[list[PackedTask], SharedObjects]:
    """Pickle the tasks, keeping one copy of each large object that they share."""
    shared: dict[str, bytes] = {}
    by_identity: dict[int, bytes | str] = {}

    def packed(value: object) -> bytes | str:
        if id(value) not in by_identity:
            content = by_identity[id(value)] = cloudpickle.dumps(value)
            if len(content) > _LARGE_BYTES:
                key = by_identity[id(value)] = hashlib.sha256(content).hexdigest()
                shared[key] = content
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
    tasks[0].unpack(shared)
    return tasks, shared


def import_ahead(module: str, jobs: int | None) -> None:
    """Start workers now, so that they import `module` while this process makes its own imports.

    Only a few are started, since the number of tasks is not known yet.
    """
    if (cores := _loky().cpu_count()) > 1:
        with suppress(RunError):
            while len(_spares) < min(jobs or cores, cores, _MOST_SPARES):
                _spares.append(_Worker(module))


def import_for_good(module: str) -> None:
    """Import a module, and keep the garbage collector off all that exists by then.

    It would take a fifth of the time of importing the numeric libraries, and find nothing. This is
    only for processes that are whycheck's own.
    """
    if module not in sys.modules:
        gc.disable()
        try:
            import_module(module)
        finally:
            gc.freeze()
            gc.enable()


def end_spares(keep: int = 0) -> None:
    """End the workers that were started ahead and that this run has no use for."""
    with suppress(IndexError):
        while len(_spares) > keep:
            _spares.pop().end()


@contextmanager
def on_cores(
    tasks: Sequence[PackedTask], shared: SharedObjects, workers: int, timeout: float | None
) -> Iterator[Iterator[Finished]]:
    """Run the tasks on this machine, and give their parts as they finish.

    Work starts on entering the context, and stops on leaving it.
    """
    backlog, stopped = deque(tasks), threading.Event()
    arrivals: SimpleQueue[Finished | BaseException] = SimpleQueue()

    def next_task() -> PackedTask | None:
        with suppress(IndexError):
            return backlog.popleft()
        return None

    def supervise() -> None:
        try:
            # New processes for each run: reused ones would keep an old import of a user's module.
            with closing(Supervisor(shared, timeout, list(map(str, sys.path)))) as supervisor:
                while not stopped.is_set() and (task := next_task()):
                    for part in supervisor.run(task, lambda: not stopped.is_set()):
                        arrivals.put((task.name, part))
        except BaseException as error:
            arrivals.put(error)

    def finished() -> Iterator[Finished]:
        for _ in range(sum(len(task.wanted) for task in tasks)):
            if isinstance(arrival := arrivals.get(), BaseException):
                raise arrival
            yield arrival

    end_spares(keep=workers)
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

    shared: SharedObjects
    timeout: float | None
    import_path: Sequence[str]
    _worker: _Worker | None = None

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
        if not self._worker:
            try:
                self._worker = _spares.popleft()
            except IndexError:
                self._worker = _Worker(task.kind.partition(":")[0])
            # These may have changed since a spare was started.
            self._worker.send((Path.cwd(), self.import_path, os.environ | _ONE_THREAD))
        cell, deadline, left = None, math.inf, len(task.wanted)
        while left and is_wanted():
            match self._worker.receive():
                case "ready", _:
                    self._worker.send_task(task, self.shared)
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


def _describe_exit(status: int | None) -> str:
    if (name := _SIGNALS.get(status)) == "SIGKILL":
        return "its process was ended by SIGKILL, perhaps for lack of memory"
    if name:
        return f"its process was ended by {name}"
    return f"its process exited with status {'unknown' if status is None else status}"


@cache
def _loky() -> Any:
    """Import loky, without disturbing the copy of it inside joblib.

    Both register with multiprocessing under one name. If this one replaced joblib's, the user's
    own `joblib.Parallel` would print tracebacks and leak its temporary files.
    """
    contexts = vars(multiprocessing.context)["_concrete_contexts"]
    before = dict(contexts)
    loky = import_module("loky")
    contexts.update(before)
    return loky


@contextmanager
def _without_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back, here and in a process started meanwhile, until that can ignore it."""
    if sys.platform == "win32":
        yield
        return
    # loky needs these, and starting one later would let Ctrl-C through again.
    for tracker in ("loky.backend.resource_tracker", "multiprocessing.resource_tracker"):
        import_module(tracker).ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Worker:
    """One loky process, which is a new interpreter that does not run the user's script again.

    It is not in an executor, which reports a crash only as text, restarts a process that grows by
    300 MB, and prints warnings about its semaphores after `kill -9`.
    """

    def __init__(self, module: str) -> None:
        self._keys_sent: set[str] = set()
        try:
            self._connection, its_connection = multiprocessing.Pipe()
            its_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
            self._process = _loky().backend.process.LokyProcess(
                target=_serve,
                args=(module, its_connection, its_lifeline),
                daemon=True,
                # A file in the current folder must not shadow a module that loky imports.
                env=_ONE_THREAD | {"PYTHONSAFEPATH": "1"},
            )
            with its_connection, its_lifeline, _starting, _without_interrupts():
                # A Dask worker is daemonic, which forbids children lest they outlive it.
                parent = multiprocessing.current_process()
                was_daemon, parent.daemon = parent.daemon, False
                try:
                    self._process.start()
                finally:
                    parent.daemon = was_daemon
        except OSError as error:
            raise RunError(f"cannot start a worker process: {error.strerror}.") from error
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def send(self, request: object) -> None:
        # If the process has died, `receive` says so.
        with suppress(OSError):
            self._connection.send(request)

    def send_task(self, task: PackedTask, shared: SharedObjects) -> None:
        """Send a task, with those of its shared objects that the process does not have yet."""
        keys = {field for field in task.fields.values() if isinstance(field, str)}
        self.send((task, {key: shared[key] for key in keys - self._keys_sent}))
        self._keys_sent |= keys

    def receive(self) -> tuple[str, Any]:
        """Give the next message; or `silent` after a short wait; or `died` and the exit status."""
        try:
            if not self._connection.poll(_POLL_SECONDS):
                return "silent", None
            message: tuple[str, Any] = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self._reaper.join()
            # Starting another process also collects exit statuses, so wait until that is done.
            with _starting:
                return "died", self._process.exitcode
        return message

    def end(self) -> None:
        if sys.platform == "win32":
            self._process.terminate()
        elif self._reaper.is_alive():
            with suppress(OSError):
                os.kill(self._process.pid, signal.SIGKILL)
        self._reaper.join(1)
        self._connection.close()
        self._lifeline.close()

    def _reap(self) -> None:
        """Wait for the process to end, then kill whatever the user's code started in it."""
        self._process.join()
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)


def _serve(module: str, connection: Connection, lifeline: Connection) -> None:
    """Run tasks in a worker process. Each message that it sends is a kind and its content."""
    _isolate(connection, lifeline)
    import_for_good(module)
    from whycheck.runs.task import SUPERVISOR, parts_of

    def send(kind: str, content: object) -> None:
        connection.send_bytes(pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL))

    SUPERVISOR.set(send)
    shared: dict[str, bytes] = {}
    try:
        folder, sys.path[:], variables = connection.recv()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        invalidate_caches()
        while True:
            send("ready", None)
            task, more = connection.recv()
            shared |= more
            try:
                for part in parts_of(_load(task, shared), task.wanted):
                    send("part", part)
            except Exception as error:
                send("error", _sendable(error))
    finally:
        os._exit(1)


def _isolate(connection: Connection, lifeline: Connection) -> None:
    """Detach a worker from the terminal, and make it end when its parent does.

    Nothing is written to the lifeline. It closes when the parent ends, however that happens.
    """
    if sys.platform != "win32":
        os.setsid()  # So that the user's children can be killed as one.
    # Ctrl-C is left to the parent. This also drops one that came while the worker started.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.set_inheritable(connection.fileno(), False)
    if sys.platform == "linux":
        import fcntl

        # The kernel kills the whole group, even while compiled code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def exit_with_parent() -> None:
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    # The user's code finds standard input empty, and prints to standard error.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # It may also use multiprocessing, as it could in a script of its own.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)


def _load(task: PackedTask, shared: SharedObjects) -> Task:
    from whycheck.plugins.calls import describe_failure

    try:
        return task.unpack(shared)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"a worker cannot load your code: {describe_failure(error)}. Install the packages that "
            "it imports, and the files that it opens, wherever workers run; or use --jobs 1."
        ) from error


def _sendable(error: Exception) -> Exception:
    """Give a copy of the error that can be pickled, with its traceback as a note."""
    from whycheck.plugins.calls import describe_failure

    details = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(describe_failure(error))
    error.add_note(f"In a worker process:\n{details}")
    return error
