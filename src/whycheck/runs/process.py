"""A worker process that exchanges messages with its parent, and never outlives it.

This module is imported before NumPy and pandas, so it must not import them itself.
"""

import gc
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from whycheck._errors import RunError

_POLL_SECONDS = 0.1
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = (
    "import pickle, sys; sys.path[:], sys.argv[:], function = pickle.load(sys.stdin.buffer); "
    "from whycheck.runs.process import run_as_worker; run_as_worker(function)"
)
_GREETING = b"whycheck's messages follow\n"
_GUARD = "import os, sys; os.read(0, 1); getattr(os, 'killpg', os.kill)(int(sys.argv[1]), 9)"
"""Kills a worker and its children once standard input has a byte, or closes with the parent.

It is a process, since no thread of the worker can run while compiled code holds the GIL.
"""


class Worker:
    """A new interpreter that calls `function(receive, send)`, named as `module:name`.

    Unlike a process of `multiprocessing`, it does not run the user's script again, a Dask worker
    may start it, and the user's code may start processes in it.
    """

    def __init__(self, function: str, import_path: Sequence[str]) -> None:
        try:
            # With -P, a file in the current folder cannot shadow `pickle`.
            self._process = _start_python(
                "-P", "-c", _START, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD
            )
            self._guard = _start_python(
                "-IS", "-c", _GUARD, str(self._process.pid), stderr=subprocess.DEVNULL
            )
        except OSError as error:
            if hasattr(self, "_process"):
                self._process.kill()
            raise RunError(f"cannot start a worker process: {error.strerror}.") from error
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self.send((list(import_path), sys.argv, function))

    def send(self, request: object) -> None:
        # If the process has died, `receive` says so.
        with suppress(OSError):
            pickle.dump(request, self._requests)
            self._requests.flush()

    def receive(self) -> tuple[str, Any]:
        """Give the next message; or `silent` after a short wait; or `died` and the exit status."""
        try:
            message: tuple[str, Any] = pickle.loads(self._replies.get(timeout=_POLL_SECONDS))
        except Empty:
            if self._process.poll() is not None:
                # A forked child keeps the pipe open, so the listener waits until it is killed.
                self.end()
            return "silent", None
        return message

    def end(self) -> None:
        """Kill the process, and whatever the user's code started in it."""
        self._process.kill()
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        self._listener.join(1)
        with suppress(OSError):
            self._requests.close()

    def _listen(self) -> None:
        replies = cast(IO[bytes], self._process.stdout)
        with replies, suppress(EOFError, OSError, pickle.UnpicklingError):
            # A `sitecustomize` may have printed something first.
            any(line.endswith(_GREETING) for line in replies)
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(pickle.dumps(("died", self._process.wait())))


def _start_python(*arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Start Python in a process group of its own, which Ctrl-C does not reach."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **options,
    )


def run_as_worker(function: str) -> None:
    """Call the function in this process. Each message that it sends is a kind and its content."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # The user's code finds standard input empty, and prints to standard error.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def send(kind: str, content: object) -> None:
        # As bytes, so that an object that cannot be loaded raises in `receive`, not in its thread.
        pickle.dump(pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL), replies)
        replies.flush()

    import_for_good(function.partition(":")[0])
    try:
        replies.write(_GREETING)
        pkgutil.resolve_name(function)(lambda: pickle.load(requests), send)
    finally:
        os._exit(1)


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
