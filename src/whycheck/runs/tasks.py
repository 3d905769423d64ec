"""A study is a list of independent tasks. A task yields parts, and a part holds tidy rows."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from whycheck._arrays import digest
from whycheck._errors import shortened

_LONGEST_NOTE = 500

Status = Literal["ok", "skipped", "failed"]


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


def parts_of(task: Task, wanted: Collection[str]) -> Iterator[Part]:
    # Threads would change the order of sums, and with it the last digits of the results.
    with threadpool_limits(1):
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
