"""On Linux, workers are forked from a server that has made the imports, so they start at once.

The server has one job and never runs users' code, which is what makes forking it safe.
"""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import IO

from whycheck.runs.spawning import spawn

CAN_FORK = sys.platform == "linux"
_IDLE_SECONDS = 120
_lock = threading.Lock()
_servers: list[socket.socket] = []
"""The line to this process's server, once there is one."""


class Forked:
    def __init__(self, module: str) -> None:
        """The server imports `module` first, once for all workers."""
        (its_input, requests), (self._answers, its_output) = os.pipe(), os.pipe()
        self.requests: IO[bytes] = os.fdopen(requests, "wb")
        self._keeper, its_line = socket.socketpair()
        # Whatever default time-out the user's program has set.
        self._keeper.setblocking(True)
        its_line.setblocking(True)
        try:
            _ask_server(module, [its_input, its_output, 2, its_line.fileno()])
        finally:
            os.close(its_input)
            os.close(its_output)
            its_line.close()

    def answers(self) -> IO[bytes]:
        return os.fdopen(self._answers, "rb")

    def status(self) -> int | None:
        """Waits for the end."""
        with self._keeper:
            told = self._keeper.recv(16)
        return int(told) if told else None

    def kill(self) -> None:
        with suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)


def import_ahead(module: str) -> None:
    """Start the server now, so that it makes its imports while this process makes its own."""
    if CAN_FORK and (os.cpu_count() or 1) > 1:
        with suppress(OSError):
            _ask_server(module, [])


def _ask_server(module: str, files: list[int]) -> None:
    with _lock:
        if _servers:
            try:
                socket.send_fds(_servers[0], [module.encode()], files)
                return
            except OSError:
                _servers.pop().close()
        ours, its = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with its:
            server = spawn(f"{__name__}:serve_forks", stdin=its, stdout=subprocess.DEVNULL)
        threading.Thread(target=server.wait, daemon=True).start()
        atexit.register(server.kill)
        _servers.append(ours)
        socket.send_fds(ours, [module.encode()], files)


def serve_forks(unused: IO[bytes]) -> None:
    """Ends with the process that started it, or when it has long been idle."""
    line = socket.socket(fileno=os.dup(0))
    line.settimeout(_IDLE_SECONDS)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    serve = import_module("whycheck.runs.worker").serve
    with suppress(TimeoutError):
        while (request := socket.recv_fds(line, 1_024, 4))[0]:
            module, files = request[:2]
            import_module(module.decode())
            if files:
                _fork(partial(_keep, serve, files, line))
            for file in files:
                os.close(file)
    os._exit(0)


def _keep(serve: Callable[[IO[bytes]], None], files: list[int], server: socket.socket) -> None:
    """The worker's parent: tells how it ended, and ends it when the supervisor's line closes.

    That holds even if the supervisor is killed while compiled code hangs with the GIL.
    """
    requests, answers, errors, line = files
    server.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def work() -> None:
        os.setsid()
        os.close(line)
        os.set_inheritable(answers, False)
        for file, standard in ((requests, 0), (errors, 1), (errors, 2)):
            os.dup2(file, standard)
        serve(os.fdopen(answers, "wb"))

    def kill_when_told() -> None:
        with suppress(OSError):
            os.read(line, 1)
        os.kill(worker, signal.SIGKILL)

    worker = _fork(work)
    os.close(requests)
    os.close(answers)
    threading.Thread(target=kill_when_told, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)  # Whatever the user's code started.
    os.write(line, str(status).encode())


def _fork(job: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    try:
        job()
    finally:
        os._exit(1)
