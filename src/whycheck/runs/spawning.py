"""Starts a fresh Python process that runs one of whycheck's functions.

Not through multiprocessing, which runs the user's script again and is barred in Dask's workers.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, cast

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_GREETING = b"whycheck\n"
# Before any import, standard output is kept for answers, and what is printed goes to the errors.
_START = f"""
import os, pkgutil, sys
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
answers.write({_GREETING!r})
sys.path[:] = sys.argv[2:]
pkgutil.resolve_name(sys.argv[1])(answers)
"""


def spawn(function: str, **streams: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C is left to the parent."""
    return subprocess.Popen(
        [sys.executable, "-c", _START, function, *map(str, sys.path)],
        env=os.environ | ONE_THREAD,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


class Spawned:
    """A worker that imports everything for itself, which takes seconds."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self._child = spawn("whycheck.runs.worker:serve", stdin=pipe, stdout=pipe)
        self.requests = cast("IO[bytes]", self._child.stdin)

    def answers(self) -> IO[bytes]:
        source = cast("IO[bytes]", self._child.stdout)
        # A site's own start-up code may have printed something first.
        next((line for line in source if line.endswith(_GREETING)), None)
        return source

    def status(self) -> int | None:
        """Waits for the end."""
        return self._child.wait()

    def kill(self) -> None:
        if sys.platform != "win32" and self._child.poll() is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
