"""The conversation with one worker process."""

import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from whycheck._errors import RunError
from whycheck.runs.forking import CAN_FORK, Forked
from whycheck.runs.parcels import Cargo, Parcel
from whycheck.runs.spawning import ONE_THREAD, Spawned


class Process:
    def __init__(self, first: Parcel, import_path: Sequence[str]) -> None:
        try:
            self._child = Forked(first.kind.partition(":")[0]) if CAN_FORK else Spawned()
        except OSError as error:
            raise RunError(f"cannot start a worker process: {error.strerror}.") from error
        self._answers: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._has: set[str] = set()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._write((Path.cwd(), list(import_path), os.environ | ONE_THREAD))

    def send(self, parcel: Parcel, cargo: Cargo) -> None:
        self._write((parcel, {key: cargo[key] for key in parcel.keys - self._has}))
        self._has |= parcel.keys

    def receive(self, seconds: float) -> tuple[str, Any]:
        """The next answer; `silent` if none comes in time; or `died`, with the exit status."""
        try:
            return self._answers.get(timeout=seconds)
        except Empty:
            return "silent", None

    def end(self) -> None:
        self._child.kill()
        with suppress(OSError):
            self._child.requests.close()
        self._listener.join(1)

    def _write(self, request: object) -> None:
        # If it has died, `receive` says so.
        with suppress(OSError):
            pickle.dump(request, self._child.requests, pickle.HIGHEST_PROTOCOL)
            self._child.requests.flush()

    def _listen(self) -> None:
        status = None
        try:
            with suppress(Exception), self._child.answers() as source:
                while True:
                    self._answers.put(pickle.load(source))
            status = self._child.status()
        finally:
            self._answers.put(("died", status))
