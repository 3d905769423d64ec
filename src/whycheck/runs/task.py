"""A study is a list of independent tasks. A task yields parts, and a part holds tidy rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import digest
from whycheck._errors import NotSupported, shortened
from whycheck.explainers.base import AttributionMethod
from whycheck.plugins.calls import describe_failure
from whycheck.plugins.host import one_thread

DATA_PART, MODEL_PART = "data", "model"
"""The parts that describe a table, and a model fitted to it."""
_LONGEST_NOTE = 500
Status = Literal["ok", "skipped", "failed"]

SUPERVISOR: ContextVar[Callable[[str, object], None]] = ContextVar(
    "supervisor", default=lambda kind, content: None
)
"""In a worker process, sends a message to whoever watches it."""


@dataclass(frozen=True, kw_only=True)
class Row:
    """One row of the results. Its fields are the columns, in order."""

    dataset: str
    truth: str
    model: str = ""
    encoding: str = ""
    players: str = ""
    explainer: str = ""
    repeat: int | None = None
    fold: int | None = None
    metric: str = ""
    value: float | None = None
    status: Status = "ok"
    note: str = ""


@dataclass(frozen=True, eq=False)
class Part:
    """What is saved in one go."""

    name: str
    rows: list[Row]
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)


Finished = tuple[str, Part]
"""A part, after the name of its task."""


class Task(Protocol):
    """A dataclass, so that it can be sent to another process field by field."""

    @property
    def name(self) -> str: ...

    @property
    def parts(self) -> list[str]:
        """The names of the parts that make the task complete."""

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        """Yield each wanted part as soon as it is ready."""


@dataclass(frozen=True, eq=False)
class DataTask:
    """The task that describes a table. It runs in the calling process, while workers start."""

    name: str
    describe: Callable[[], Part]
    parts: list[str] = field(default_factory=lambda: [DATA_PART])

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        yield self.describe()


def parts_of(task: Task, wanted: Collection[str]) -> Iterator[Part]:
    # Threads would change the order of sums, and with it the last digits of the results.
    with one_thread():
        yield from task.run(wanted)


def file_name(text: str) -> str:
    """A name that is safe on any file system, and differs for different texts."""
    return f"{re.sub('[^a-z0-9]+', '_', text.lower())[:40].strip('_')}-{digest(text)[:8]}"


def measured(blank: Row, facts: Mapping[str, float], note: str = "") -> list[Row]:
    """A row like `blank` for each fact."""
    note = shortened(note, _LONGEST_NOTE)
    return [replace(blank, metric=name, value=float(v), note=note) for name, v in facts.items()]


def unmeasured(blank: Row, metrics: Iterable[str], status: Status, reason: str) -> list[Row]:
    note = shortened(reason, _LONGEST_NOTE)
    return [replace(blank, metric=name, status=status, note=note) for name in metrics]


def seed_for(*identity: str | int) -> int:
    return int(digest(*map(str, identity))[:8], 16)


def rng_for(*identity: str | int) -> np.random.Generator:
    return np.random.default_rng(int(digest(*map(str, identity)), 16))


def begin_cell(name: str, rows: list[Row]) -> None:
    """Should the process die before the part is ready, these rows stand for it, as failed."""
    SUPERVISOR.get()("cell", Part(name, rows))


def guarded(name: str, blank: Row, metrics: Iterable[str], make: Callable[[], Part]) -> Part:
    """Runs one cell. Where users' code declines or raises, the part says so for these metrics."""
    metrics = list(metrics)
    begin_cell(name, unmeasured(blank, metrics, "failed", ""))
    try:
        return make()
    except (Exception, SystemExit) as error:
        return Part(name, unmeasured(blank, metrics, *setback(error)))


def setback(error: BaseException) -> tuple[Status, str]:
    """The status and the note of a cell that this error stopped."""
    if isinstance(error, NotSupported):
        return "skipped", str(error)
    return "failed", describe_failure(error)


@contextmanager
def timed(explainer: AttributionMethod) -> Iterator[None]:
    """Within a cell, hold one call of a third party's explainer to the run's time-out."""
    if explainer.traits.built_in:
        yield
        return
    if explainer.traits.package:
        # Off the clock: a slow import would otherwise time out in every new process.
        import_module(explainer.traits.package)
    SUPERVISOR.get()("clock", True)
    try:
        yield
    finally:
        SUPERVISOR.get()("clock", False)
