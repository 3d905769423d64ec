"""A run: its plan, and its finished parts."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._errors import InputError
from whycheck.runs.store import Manifest, Store, installed_versions
from whycheck.runs.task import DATA_PART, Part, Row, Task
from whycheck.tables.stored import Arrays

MAX_TASKS = 50_000


@dataclass(frozen=True)
class Plan:
    """What a study hands over to be run."""

    manifest: Manifest
    references: Sequence[Task]
    """Quick tasks that describe the data. They run first, and do not count as progress."""
    tasks: Sequence[Task]
    unit: str
    """What progress calls a task, such as `fold`."""
    redact: Callable[[str], str] = str
    """Takes the table's values out of each notice and note, before it is kept."""

    @classmethod
    def of(
        cls,
        references: Sequence[Task],
        tasks: Sequence[Task],
        unit: str = "task",
        redact: Callable[[str], str] = str,
        **manifest: Any,
    ) -> Self:
        """Plan these tasks. `manifest` has the fields that only the study knows."""
        parts = {task.name: task.parts for task in (*references, *tasks)}
        described = Manifest(**manifest, versions=installed_versions(), tasks=parts)
        return cls(described, references, tasks, unit, redact)

    @property
    def has_foreign_explainers(self) -> bool:
        """Whether any explainer is a third party's, as those alone are fingerprinted."""
        return bool(self.manifest.fingerprints.get("explainer"))

    @property
    def stored_manifest(self) -> Manifest:
        notices = [self.redact(notice) for notice in self.manifest.notices]
        return self.manifest.model_copy(update={"notices": notices})

    def stored_part(self, part: Part) -> Part:
        return replace(part, rows=[replace(row, note=self.redact(row.note)) for row in part.rows])

    def started_by(self, command: str) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update={"command": command}))


def require_few_tasks(factors: Mapping[str, int]) -> None:
    """Refuses a run with too many tasks, before any is made.

    There is one for each combination, such as of repeat and fold.
    """
    if (count := math.prod(factors.values())) > MAX_TASKS:
        product = " x ".join(f"{size:,} {name}" for name, size in factors.items() if size > 1)
        raise InputError(
            f"{product} make {count:,} tasks, and the limit is {MAX_TASKS:,}. "
            "Ask for fewer, or divide them among several runs."
        )


class Run:
    """The finished parts of a run. Each is read or written once, and then held for the report."""

    shows_rows = False
    """Whether its reports and tables may show a row's values."""

    def __init__(
        self,
        manifest: Manifest,
        store: Store | None = None,
        holds: Callable[[Row, str], bool] | None = None,
    ) -> None:
        """Without a store, nothing is written. `holds` says which arrays to keep in memory."""
        self.manifest, self._store, self._holds = manifest, store, holds
        self._planned = [(task, name) for task, names in manifest.tasks.items() for name in names]
        self._parts: dict[tuple[str, str], Part] = {}
        for task, name in self._planned:
            if store and (part := store.read_part(task, name)):
                self._hold(task, part)

    @property
    def folder(self) -> Path | None:
        return self._store.folder if self._store else None

    @property
    def parts(self) -> list[Part]:
        return [self._parts[key] for key in self._planned if key in self._parts]

    @property
    def missing(self) -> int:
        """The number of planned parts that are not finished."""
        return len(self._planned) - len(self._parts)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every row of every part."""
        rows = [vars(row) for part in self.parts for row in part.rows]
        table = pd.DataFrame(rows, columns=[column.name for column in fields(Row)])
        return table.astype({"repeat": "Int64", "fold": "Int64", "value": "float64"})

    def showing_rows(self) -> Self:
        run = copy(self)
        run.shows_rows = True
        return run

    def data(self) -> dict[str, Arrays]:
        """The arrays that describe each table, by its name."""
        return {part.rows[0].dataset: part.arrays for part in self.parts if part.name == DATA_PART}

    def wanted(self, task: Task) -> list[str]:
        """The task's parts that are missing, or that failed, since the cause may have passed."""
        held = ((name, self._parts.get((task.name, name))) for name in task.parts)
        return [
            name
            for name, part in held
            if part is None or any(row.status == "failed" for row in part.rows)
        ]

    def add(self, task: str, part: Part) -> None:
        if self._store:
            self._store.write_part(task, part)
        self._hold(task, part)
        vars(self).pop("table", None)

    def _hold(self, task: str, part: Part) -> None:
        # Copies, since a view would keep all of its task's array alive.
        arrays = {
            name: np.array(array)
            for name, array in part.arrays.items()
            if self._holds is None or self._holds(part.rows[0], name)
        }
        self._parts[task, part.name] = Part(part.name, part.rows, arrays)
