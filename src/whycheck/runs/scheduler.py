"""Connects to a Dask scheduler, and notices when it is lost."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distributed import Client

from whycheck._errors import InputError, RunError, notify, shortened

SECONDS_TO_CONNECT = 10
SECONDS_OF_SILENCE = 30
SECONDS_WITHOUT_WORKERS = 600


@contextmanager
def connected(scheduler: str | Client) -> Iterator[Client]:
    """A user's own client is left open."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise InputError("`scheduler` must be a client that is open, and not asynchronous.")
        yield scheduler
        return
    with _without_logs():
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


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs tracebacks about a lost connection, for which there is one message here."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)


class Pulse:
    def __init__(self, client: Client) -> None:
        self._client, self._name = client, f"the Dask scheduler at {client.scheduler.address}"
        self._empty_since: float | None = None

    def check(self) -> None:
        """Raise if the scheduler is gone, or has long had no worker."""
        if self._workers():
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            notify(f"Waiting for a worker to join {self._name}. Start one with `dask worker`.")
        elif time.monotonic() - self._empty_since > SECONDS_WITHOUT_WORKERS:
            raise RunError(f"{self._name} has had no worker for {SECONDS_WITHOUT_WORKERS} s.")

    def _workers(self) -> int:
        client = self._client
        with suppress(Exception):
            if client.status == "running":
                return len(
                    client.sync(client.scheduler.ncores, callback_timeout=SECONDS_OF_SILENCE)
                )
        raise RunError(f"lost {self._name}.")
