"""Starts a worker process, talks to it, and ends it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from whycheck._errors import RunError
from whycheck.runs.parcels import Cargo, Parcel

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_GREETING = b"whycheck worker\n"
# Not through multiprocessing, which runs the user's script again and is barred in Dask's workers.
# Before any import, standard output is kept for answers, and what is printed goes to the errors.
_START = f"""
import os, sys
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
answers.write({_GREETING!r})
sys.path[:] = sys.argv[1:]
from whycheck.runs.worker import serve
serve(answers)
"""


class Process:
    def __init__(self, import_path: Sequence[str]) -> None:
        try:
            # In a session of its own, so that Ctrl-C is left to the parent.
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, *import_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise RunError(f"cannot start a worker process: {error.strerror}.") from error
        self._requests = cast("IO[bytes]", self._child.stdin)
        self._answers: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._has: set[str] = set()
        threading.Thread(target=self._listen, args=(self._child.stdout,), daemon=True).start()

    def send(self, parcel: Parcel, cargo: Cargo) -> None:
        new = {key: cargo[key] for key in parcel.keys - self._has}
        self._has |= parcel.keys
        # If it has died, `receive` says so.
        with suppress(OSError):
            pickle.dump((parcel, new), self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self, seconds: float) -> tuple[str, Any]:
        """The next answer; `silent` if none comes in time; or `died`, with the exit status."""
        try:
            return self._answers.get(timeout=seconds)
        except Empty:
            if self._child.poll() is not None:
                # A process that it started may still hold the pipe open.
                self._kill()
            return "silent", None

    def end(self) -> None:
        self._kill()
        self._child.wait()
        with suppress(OSError):
            self._requests.close()

    def _kill(self) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()

    def _listen(self, source: IO[bytes]) -> None:
        with source, suppress(Exception):
            # A site's own start-up code may have printed something first.
            next(line for line in source if line.endswith(_GREETING))
            while True:
                self._answers.put(pickle.load(source))
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self._answers.put(("died", self._child.returncode))
