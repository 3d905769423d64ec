"""Runs tasks on a Dask cluster, whose workers share no disk with this process.

The threads of a Dask worker share the global generators, standard output and the BLAS limits, and
none can be stopped. So each thread only supervises a process of its own, as on the user's machine.
"""

import logging
import pickle
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Client, KilledWorker, as_completed, get_worker

from whycheck._errors import InputError, RunError, notify, shortened
from whycheck.plugins.fingerprint import is_users_file
from whycheck.runs.store import installed_versions
from whycheck.runs.task import Finished, Part
from whycheck.runs.workers import PackedTask, Supervisor

SECONDS_TO_CONNECT = 10
SECONDS_OF_SILENCE = 30
SECONDS_WITHOUT_WORKERS = 600
_IDLE_SECONDS = 10


@contextmanager
def on_cluster(
    tasks: Sequence[PackedTask], scheduler: str | Client, timeout: float | None
) -> Iterator[Iterator[Finished]]:
    """Run the tasks on Dask, and give their parts as each task finishes.

    Work starts on entering the context, and is cancelled on leaving it.
    """
    # The tasks share most of their bytes, so each Dask worker gets them all, once.
    run, bundle = uuid.uuid4().hex, pickle.dumps((tasks, _own_modules(), timeout))
    with _connected(scheduler) as client:
        check_health = _watch(client)
        check_health()
        with warnings.catch_warnings():
            # Dask suggests scattering, but scattered data is lost with the workers that hold it.
            warnings.filterwarnings("ignore", "Sending large graph")
            on_workers = client.submit(bytes, bundle, key=f"whycheck-data-{run}")
            keys = [(f"whycheck-{run}", number) for number in range(len(tasks))]
            futures = client.map(_entry_point(run), range(len(tasks)), key=keys, bundle=on_workers)
        arrivals: SimpleQueue[Any] = SimpleQueue()

        def collect() -> None:
            try:
                for future in as_completed(futures, loop=client.loop):
                    arrivals.put(future.result())
                    future.release()
            except BaseException as error:
                arrivals.put(error)

        # In a thread, since Dask waits for ever on a scheduler that has fallen silent.
        threading.Thread(target=collect, daemon=True).start()
        try:
            yield _finished(arrivals, len(tasks), check_health)
        finally:
            with suppress(Exception):
                client.sync(
                    lambda: client.cancel([on_workers], asynchronous=True), callback_timeout=2
                )


def _watch(client: Client) -> Callable[[], None]:
    """Give a check that raises if the scheduler is gone, or has long had no worker."""
    name, empty_since = f"the Dask scheduler at {client.scheduler.address}", None

    def check() -> None:
        nonlocal empty_since
        workers = None
        with suppress(Exception):
            if client.status == "running":
                workers = client.sync(client.scheduler.ncores, callback_timeout=SECONDS_OF_SILENCE)
        if workers is None:
            raise RunError(f"lost {name}.")
        if workers:
            empty_since = None
        elif empty_since is None:
            empty_since = time.monotonic()
            notify(f"Waiting for a worker to join {name}. Start one with `dask worker`.")
        elif time.monotonic() - empty_since > SECONDS_WITHOUT_WORKERS:
            raise RunError(f"{name} has had no worker for {SECONDS_WITHOUT_WORKERS} s.")

    return check


def _entry_point(run: str) -> Callable[..., bytes | str]:
    """Make the function that Dask workers call. It returns a text if the worker must not be used.

    A local function is sent as code, so it also runs where whycheck is another version or absent.
    For that, it must not refer to any global of this module that comes from whycheck.
    """

    def comparable(versions: dict[str, str]) -> dict[str, str]:
        return versions | {"python": versions["python"].rpartition(".")[0]}

    ours = comparable(installed_versions())

    def whycheck(number: int, bundle: bytes) -> bytes | str:
        worker = f"the Dask worker {get_worker().address}"
        try:
            from whycheck.runs.store import installed_versions
        except ImportError as error:
            return f"{worker} cannot import whycheck ({error})"
        theirs = comparable(installed_versions())
        if other := [
            f"{k} {theirs.get(k)}, not {v}" for k, v in ours.items() if theirs.get(k) != v
        ]:
            return f"{worker} has {'; '.join(other)}"
        from whycheck.runs.dask import run_task

        return run_task(run, bundle, number)

    return whycheck


def _own_modules() -> dict[str, bytes]:
    """Read the source of each module imported from the current folder, or from the script's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    roots = {Path.cwd().resolve(), Path(script or "any").resolve().parent}
    sources = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name != "__main__" and is_users_file(file):
            stem, path = name.replace(".", "/"), Path(file).resolve()
            for relative in (f"{stem}.py", f"{stem}/__init__.py"):
                if any((root / relative).resolve() == path for root in roots) and path.is_file():
                    sources[relative] = path.read_bytes()
    return sources


def _finished(
    arrivals: SimpleQueue[Any], count: int, check: Callable[[], None]
) -> Iterator[Finished]:
    while count:
        try:
            arrival = arrivals.get(timeout=1)
        except Empty:
            check()
            continue
        if isinstance(arrival, KilledWorker):
            raise RunError("Dask workers keep dying, perhaps for lack of memory.") from arrival
        if isinstance(arrival, BaseException):
            check()
            raise RunError(f"Dask could not run a task: {arrival!r}.") from arrival
        if isinstance(arrival, str):
            raise InputError(
                f"{arrival}. Install the same whycheck and packages as here on every worker, "
                "and restart them."
            )
        task, parts, error = pickle.loads(arrival)
        yield from ((task, part) for part in parts)
        if error:
            raise error
        count -= 1


@contextmanager
def _connected(scheduler: str | Client) -> Iterator[Client]:
    """Give a client of the scheduler, and close it afterwards unless it is the user's own."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise InputError("`scheduler` must be a client that is open, and not asynchronous.")
        yield scheduler
        return
    with ExitStack() as stack:
        # Dask logs tracebacks about a lost connection, for which there is one message here.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
        try:
            client = Client(scheduler, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except Exception as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {shortened(scheduler)} "
                f"({shortened(str(error), 200)}). Start one with `dask scheduler`, and give the "
                "address that it prints, such as tcp://10.0.0.5:8786."
            ) from None
        try:
            yield client
        finally:
            with suppress(Exception):
                client.close(timeout=2)


class _Slot:
    """One worker process and its copy of the user's modules, kept between the tasks of a run."""

    def __init__(self, bundle: bytes) -> None:
        self.tasks, modules, timeout = pickle.loads(bundle)
        self._folder = TemporaryDirectory(prefix="whycheck-", dir=get_worker().local_directory)
        for name, source in modules.items():
            path = Path(self._folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
        self.supervisor = Supervisor(timeout, [self._folder.name, *sys.path])

    def close(self) -> None:
        self.supervisor.close()
        self._folder.cleanup()


_idle: dict[tuple[str, int], tuple[_Slot, threading.Timer]] = {}


def run_task(run: str, bundle: bytes, number: int) -> bytes:
    """Run a task on a Dask worker. Give its finished parts, and any error that stopped it."""
    worker, place = get_worker(), (run, threading.get_ident())
    state = worker.state.tasks[worker.get_current_task()]
    slot = _take(place) or _Slot(bundle)
    task, parts = slot.tasks[number], list[Part]()
    try:
        # Dask cancels the tasks of a client that leaves, but cannot stop one that has begun.
        for part in slot.supervisor.run(task, lambda: state.state != "cancelled"):
            parts.append(part)
    except Exception as error:
        slot.close()
        return pickle.dumps((task.name, parts, error))
    # A timer ends the process, since a client that is killed never says that its run is over.
    timer = threading.Timer(_IDLE_SECONDS, _dismiss, [place])
    timer.daemon = True
    _idle[place] = slot, timer
    timer.start()
    return pickle.dumps((task.name, parts, None))


def _dismiss(place: tuple[str, int]) -> None:
    if slot := _take(place):
        slot.close()


def _take(place: tuple[str, int]) -> _Slot | None:
    if found := _idle.pop(place, None):
        found[1].cancel()
        return found[0]
    return None
